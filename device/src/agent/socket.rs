//! Messages and descriptors over a sequenced-packet socket.
//!
//! A packet is a tag and a postcard value. A value too long for a packet travels in a memfd.

use std::fs::File;
use std::io::{self, IoSlice, IoSliceMut, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::FileExt;

use rustix::fs::{MemfdFlags, fcntl_get_seals, fstat, memfd_create};
use rustix::io::{Errno, retry_on_intr};
use rustix::net::{
    AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, ReturnFlags,
    SendAncillaryBuffer, SendAncillaryMessage, SendFlags, SocketAddrUnix, SocketFlags, SocketType,
    recvmsg, sendmsg, socket_with,
};
use rustix::process::geteuid;
use serde::Serialize;
use serde::de::DeserializeOwned;

const INLINE: u8 = 0;
const SPILLED: u8 = 1;
const MAX_PACKET: usize = 2048;
const MAX_SPILLED: u64 = 64 << 20;
const MAX_DESCRIPTORS: usize = 4;

/// The abstract name whose owner is this user's agent.
pub fn name() -> String {
    format!("ferroce/{}", geteuid().as_raw())
}

pub fn address() -> io::Result<SocketAddrUnix> {
    Ok(SocketAddrUnix::new_abstract_name(name().as_bytes())?)
}

pub fn open() -> rustix::io::Result<OwnedFd> {
    socket_with(AddressFamily::UNIX, SocketType::SEQPACKET, SocketFlags::CLOEXEC, None)
}

/// Returns the peer's pid, which is zero from another pid namespace, if it is our own user.
#[allow(unsafe_code)]
pub fn check_peer(socket: BorrowedFd<'_>) -> io::Result<u32> {
    use std::os::fd::AsRawFd;
    // rustix's credentials cannot hold a pid of zero.
    let mut peer = libc::ucred { pid: 0, uid: 0, gid: 0 };
    let mut length = size_of_val(&peer) as libc::socklen_t;
    let (fd, value) = (socket.as_raw_fd(), (&raw mut peer).cast());
    // SAFETY: `value` has room for `length` bytes.
    if unsafe { libc::getsockopt(fd, libc::SOL_SOCKET, libc::SO_PEERCRED, value, &mut length) } < 0
    {
        return Err(io::Error::last_os_error());
    }
    if peer.uid != geteuid().as_raw() {
        let problem = format!("the socket @{} is held by another user (uid {})", name(), peer.uid);
        return Err(io::Error::new(io::ErrorKind::PermissionDenied, problem));
    }
    Ok(peer.pid as u32)
}

/// An encoded message.
pub struct Packet {
    bytes: Vec<u8>,
    spill: Option<File>,
}

impl Packet {
    pub fn new(message: &impl Serialize) -> io::Result<Self> {
        let mut bytes = vec![INLINE];
        postcard::to_extend(message, &mut bytes).map_err(io::Error::other)?;
        if bytes.len() <= MAX_PACKET {
            return Ok(Self { bytes, spill: None });
        }
        let mut spill = File::from(memfd_create("ferroce-message", MemfdFlags::CLOEXEC)?);
        spill.write_all(&bytes[1..])?;
        Ok(Self { bytes: vec![SPILLED], spill: Some(spill) })
    }

    pub fn send(&self, socket: BorrowedFd<'_>, descriptors: &[BorrowedFd<'_>]) -> io::Result<()> {
        let all: Vec<_> =
            descriptors.iter().copied().chain(self.spill.as_ref().map(File::as_fd)).collect();
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS))];
        let mut control = SendAncillaryBuffer::new(&mut space);
        if !all.is_empty() && !control.push(SendAncillaryMessage::ScmRights(&all)) {
            return Err(Errno::TOOBIG.into());
        }
        let bytes = [IoSlice::new(&self.bytes)];
        retry_on_intr(|| sendmsg(socket, &bytes, &mut control, SendFlags::NOSIGNAL))?;
        Ok(())
    }
}

/// Takes one message. `EMFILE` means that it came, but its descriptors found no room.
pub fn receive<T: DeserializeOwned>(
    socket: BorrowedFd<'_>,
    flags: RecvFlags,
) -> io::Result<(T, Vec<OwnedFd>)> {
    let mut packet = [0; MAX_PACKET];
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let flags = flags | RecvFlags::CMSG_CLOEXEC;
    let received = retry_on_intr(|| {
        recvmsg(socket, &mut [IoSliceMut::new(&mut packet)], &mut control, flags)
    })?;
    let mut descriptors = Vec::new();
    for message in control.drain() {
        if let RecvAncillaryMessage::ScmRights(rights) = message {
            descriptors.extend(rights);
        }
    }
    if received.flags.contains(ReturnFlags::TRUNC) {
        return Err(malformed());
    }
    if received.flags.contains(ReturnFlags::CTRUNC) {
        return Err(Errno::MFILE.into());
    }
    let message = match &packet[..received.bytes] {
        [] => return Err(Errno::CONNRESET.into()),
        [INLINE, value @ ..] => decode(value),
        [SPILLED] => decode(&read_spill(descriptors.pop().ok_or_else(malformed)?)?),
        _ => Err(malformed()),
    }?;
    Ok((message, descriptors))
}

fn read_spill(spill: OwnedFd) -> io::Result<Vec<u8>> {
    // Only memory files have seals, and reading one never waits.
    fcntl_get_seals(&spill)?;
    let length = Some(fstat(&spill)?.st_size as u64).filter(|&length| length <= MAX_SPILLED);
    let mut bytes = vec![0; length.ok_or_else(malformed)? as usize];
    File::from(spill).read_exact_at(&mut bytes, 0)?;
    Ok(bytes)
}

fn decode<T: DeserializeOwned>(bytes: &[u8]) -> io::Result<T> {
    match postcard::take_from_bytes(bytes) {
        Ok((value, [])) => Ok(value),
        _ => Err(malformed()),
    }
}

/// The descriptors of a message that must have exactly `N`.
pub fn exactly<const N: usize>(descriptors: Vec<OwnedFd>) -> io::Result<[OwnedFd; N]> {
    descriptors.try_into().map_err(|_| malformed())
}

fn malformed() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, "a malformed message on the agent's socket")
}

pub fn is_errno(error: &io::Error, errno: Errno) -> bool {
    Errno::from_io_error(error) == Some(errno)
}

#[test]
fn messages_of_any_length_keep_their_descriptors() {
    let (near, far) = std::os::unix::net::UnixDatagram::pair().unwrap();
    for length in [0, MAX_PACKET - 3, MAX_PACKET - 2, 5 << 20] {
        let text = "x".repeat(length);
        Packet::new(&text).unwrap().send(near.as_fd(), &[near.as_fd()]).unwrap();
        let (got, descriptors) = receive::<String>(far.as_fd(), RecvFlags::empty()).unwrap();
        assert!(got == text);
        let [descriptor] = exactly(descriptors).unwrap();
        assert_eq!(fstat(descriptor).unwrap().st_ino, fstat(&near).unwrap().st_ino);
    }
}
