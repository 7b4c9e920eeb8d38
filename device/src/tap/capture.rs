//! A pcap file that every process of a launch appends to.
//!
//! Each packet is one unbuffered `write` in append mode, so processes do not tear each other's
//! records, and a crash loses none.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::{Mutex, PoisonError};
use std::time::{SystemTime, UNIX_EPOCH};

use rustix::fs::{self, FileType, FlockOperation, Mode, OFlags};
use wire::{Envelope, Header, ICRC_LEN, Icrc, Path, packet_len};

use crate::sys::Descriptor;

const MAGIC_NANOSECONDS: u32 = 0xa1b2_3c4d;
const VERSION: [u16; 2] = [2, 4];
const SNAPSHOT_LEN: u32 = 0x4_0000;
const LINKTYPE_RAW_IP: u32 = 101;
/// Shared memory can carry more in a packet than IP's length field can say.
const LONGEST_PAYLOAD: usize = (0xffff - Envelope::MAX_LEN - Header::MAX_LEN - ICRC_LEN) & !3;

pub struct Capture {
    file: Descriptor,
    /// Room for one record; `None` once the file has refused one.
    record: Mutex<Option<Vec<u8>>>,
}

impl Capture {
    /// Starts a capture with no packets, replacing any earlier one.
    pub fn create(path: &std::path::Path) -> io::Result<()> {
        open_file(path, OFlags::TRUNC).map(drop)
    }

    /// Joins a capture, starting it if the file is missing or empty.
    pub fn open(path: &std::path::Path) -> io::Result<Self> {
        let file = Descriptor::new(open_file(path, OFlags::empty())?)?;
        Ok(Self { file, record: Mutex::new(Some(Vec::new())) })
    }

    /// Appends a packet inside the IP and UDP headers that it has, or would have, on the wire.
    pub fn record(&self, path: &Path, header: &Header, payload: &[u8]) {
        let mut guard = self.record.lock().unwrap_or_else(PoisonError::into_inner);
        let Some(record) = guard.as_mut() else { return };
        encode_record(path, header, &payload[..payload.len().min(LONGEST_PAYLOAD)], record);
        if let Err(error) = append(&self.file, record) {
            tracing::warn!("the capture stops here: {error}");
            *guard = None;
        }
    }
}

fn open_file(path: &std::path::Path, more: OFlags) -> io::Result<OwnedFd> {
    // NONBLOCK keeps a FIFO from hanging the open. Payloads and keys are private to the user.
    let flags = OFlags::RDWR | OFlags::CREATE | OFlags::APPEND | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let file = fs::open(path, flags | more, Mode::RUSR | Mode::WUSR)?;
    if FileType::from_raw_mode(fs::fstat(&file)?.st_mode) != FileType::RegularFile {
        return Err(io::Error::new(io::ErrorKind::InvalidInput, "not a regular file"));
    }
    let header = file_header();
    let mut found = vec![0; header.len()];
    rustix::io::retry_on_intr(|| fs::flock(&file, FlockOperation::LockExclusive))?;
    if rustix::io::pread(&file, &mut found[..], 0)? == 0 {
        append(&file, &header)?;
    } else if found != header {
        return Err(io::Error::new(io::ErrorKind::InvalidData, "not a capture made by ferroce"));
    }
    fs::flock(&file, FlockOperation::Unlock)?;
    Ok(file)
}

fn file_header() -> Vec<u8> {
    let version = VERSION.map(u16::to_le_bytes);
    let rest = [0, 0, SNAPSHOT_LEN, LINKTYPE_RAW_IP].map(u32::to_le_bytes);
    [&MAGIC_NANOSECONDS.to_le_bytes(), version.as_flattened(), rest.as_flattened()].concat()
}

fn encode_record(path: &Path, header: &Header, payload: &[u8], record: &mut Vec<u8>) {
    let source_port = 0xc000 | header.destination_qpn as u16;
    let packet_len = packet_len(header.opcode, payload.len());
    let envelope = Envelope { path: *path, source_port, packet_len };
    let mut outer = [0; Envelope::MAX_LEN];
    let outer_len = envelope.encode(&mut outer);
    let length = (outer_len + packet_len) as u32;
    let time = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
    let stamp = [time.as_secs() as u32, time.subsec_nanos(), length, length].map(u32::to_le_bytes);

    record.clear();
    record.extend_from_slice(stamp.as_flattened());
    record.extend_from_slice(&outer[..outer_len]);
    let start = record.len();
    record.resize(start + packet_len, 0);
    let packet = &mut record[start..];
    let header_len = header.encode(payload.len(), packet);
    packet[header_len..][..payload.len()].copy_from_slice(payload);
    Icrc::new(&envelope).seal(packet, 0);
}

/// Writes all of `bytes` or, when the disk fills, none.
fn append(file: impl AsFd, bytes: &[u8]) -> io::Result<()> {
    let written = rustix::io::retry_on_intr(|| rustix::io::write(&file, bytes))?;
    if written < bytes.len() {
        fs::ftruncate(&file, fs::tell(&file)?.saturating_sub(written as u64))?;
        return Err(io::ErrorKind::StorageFull.into());
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::net::Ipv6Addr;

    use wire::{Opcode, Operation, Psn, Service};

    use super::*;

    #[test]
    fn writers_share_a_file_and_another_file_is_left_alone() {
        let file = std::env::temp_dir().join(format!("ferroce-capture-{}", std::process::id()));
        std::fs::write(&file, "notes").unwrap();
        assert_eq!(Capture::open(&file).err().unwrap().kind(), io::ErrorKind::InvalidData);
        assert_eq!(std::fs::read(&file).unwrap(), b"notes");

        Capture::create(&file).unwrap();
        let path = Path::new(Ipv6Addr::LOCALHOST, Ipv6Addr::LOCALHOST);
        let header = Header::new(Opcode::only(Service::Rc, Operation::Send), 1, 2, Psn::new(3));
        let writers = [(); 2].map(|()| Capture::open(&file).unwrap());
        writers[0].record(&path, &header, b"first");
        writers[1].record(&path, &header, &[7; 0x1_0000]);
        let bytes = std::fs::read(&file).unwrap();
        std::fs::remove_file(&file).unwrap();

        let mut rest = bytes.strip_prefix(&file_header()[..]).unwrap();
        for payload in [&b"first"[..], &[7; LONGEST_PAYLOAD]] {
            let length = u32::from_le_bytes(rest[8..12].try_into().unwrap()) as usize;
            let packet = &rest[16..][Envelope::MAX_LEN..length - ICRC_LEN];
            assert_eq!(Header::parse(packet), Ok((header, payload)));
            rest = &rest[16 + length..];
        }
        assert!(rest.is_empty());
    }
}
