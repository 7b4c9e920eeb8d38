//! Asks the kernel whether a range of this process is mapped, and with which rights.

#![allow(unsafe_code)]

use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::ops::Range;
use std::ptr;

use kernel_abi::Errno;
use once_cell::race::OnceBool;
use rustix::fs::{Mode, OFlags};
use rustix::ioctl::{Updater, ioctl, opcode};
use rustix::mm::{Advice, MsyncFlags, madvise, msync};

/// Up to here, faulting the pages in is quicker than opening the list of mappings.
const SMALL_RANGE: u64 = 64 << 10;

struct Mapping {
    range: Range<u64>,
    readable: bool,
    writable: bool,
}

/// Fails with `EFAULT` unless every byte can be read, and written if `writable`.
pub fn check(range: Range<u64>, writable: bool) -> Result<(), Errno> {
    if range.is_empty() || range.end - range.start <= SMALL_RANGE && populates(&range, writable) {
        return Ok(());
    }
    let allowed = match first_gap(&range, writable) {
        Ok(gap) => gap.is_none(),
        // No /proc, or no free descriptor.
        Err(_) if can_populate() => populates(&range, writable),
        Err(_) => is_mapped(&range),
    };
    if allowed {
        return Ok(());
    }
    let rights = if writable { "writing" } else { "reading" };
    Err(refused!(
        FAULT,
        "memory from {:#x} to {:#x} is not all mapped for {rights}",
        range.start,
        range.end
    ))
}

/// Faults the pages in, where the kernel can.
pub fn prefetch(range: Range<u64>, writable: bool) -> Result<(), Errno> {
    if populates(&range, writable) { Ok(()) } else { check(range, writable) }
}

fn pages_of(range: &Range<u64>) -> (*mut std::ffi::c_void, usize) {
    let start = range.start as usize & !(rustix::param::page_size() - 1);
    (ptr::without_provenance_mut(start), range.end as usize - start)
}

/// Kernels before 5.14 refuse the advice, and emulators accept it without looking.
fn can_populate() -> bool {
    static ANSWER: OnceBool = OnceBool::new();
    ANSWER.get_or_init(|| populate(&(0..1), false) == Err(Errno::NOMEM))
}

fn populates(range: &Range<u64>, writable: bool) -> bool {
    can_populate() && populate(range, writable).is_ok()
}

fn populate(range: &Range<u64>, writable: bool) -> rustix::io::Result<()> {
    let advice = if writable { Advice::LinuxPopulateWrite } else { Advice::LinuxPopulateRead };
    let (start, len) = pages_of(range);
    // SAFETY: populating changes the content of no memory.
    unsafe { madvise(start, len, advice) }
}

fn is_mapped(range: &Range<u64>) -> bool {
    let (start, len) = pages_of(range);
    // SAFETY: with this flag the kernel does no more than look for holes.
    unsafe { msync(start, len, MsyncFlags::ASYNC) }.is_ok()
}

/// The first address of the range that lacks the rights.
fn first_gap(range: &Range<u64>, writable: bool) -> io::Result<Option<u64>> {
    // Unlike /proc/self, this still works after the main thread has exited.
    let flags = OFlags::RDONLY | OFlags::CLOEXEC;
    let maps = File::from(rustix::fs::open(c"/proc/thread-self/maps", flags, Mode::empty())?);
    walk(range, writable, |address| query(&maps, address)).or_else(|_| {
        let mut text = BufReader::new(&maps);
        walk(range, writable, |address| scan(&mut text, address))
    })
}

/// `next` gives the first mapping that ends after an address.
fn walk(
    range: &Range<u64>,
    writable: bool,
    mut next: impl FnMut(u64) -> io::Result<Option<Mapping>>,
) -> io::Result<Option<u64>> {
    let mut address = range.start;
    while address < range.end {
        match next(address)? {
            Some(mapping)
                if mapping.range.contains(&address)
                    && (mapping.writable || mapping.readable && !writable) =>
            {
                address = mapping.range.end;
            }
            _ => return Ok(Some(address)),
        }
    }
    Ok(None)
}

/// `PROCMAP_QUERY`, from Linux 6.11: its cost does not grow with the number of mappings.
fn query(maps: &File, address: u64) -> io::Result<Option<Mapping>> {
    #[derive(Default)]
    #[repr(C)]
    struct Query {
        size: u64,
        flags: u64,
        address: u64,
        start: u64,
        end: u64,
        rights: u64,
        file_and_buffers: [u64; 7],
    }
    const PROCMAP_QUERY: rustix::ioctl::Opcode = opcode::read_write::<Query>(b'f', 17);

    let mut query = Query { size: size_of::<Query>() as u64, address, ..Query::default() };
    // SAFETY: `Query` is the kernel's `procmap_query`, and names no buffer for it to fill.
    match unsafe { ioctl(maps, Updater::<PROCMAP_QUERY, _>::new(&mut query)) } {
        Ok(()) => Ok(Some(Mapping {
            range: query.start..query.end,
            readable: query.rights & 1 != 0,
            writable: query.rights & 2 != 0,
        })),
        Err(rustix::io::Errno::NOENT) => Ok(None),
        Err(error) => Err(error.into()),
    }
}

fn scan(text: &mut impl BufRead, address: u64) -> io::Result<Option<Mapping>> {
    let mut line = Vec::new();
    while text.read_until(b'\n', &mut line)? > 0 {
        if let Some(mapping) = parse(&line).filter(|mapping| mapping.range.end > address) {
            return Ok(Some(mapping));
        }
        line.clear();
    }
    Ok(None)
}

/// Reads the start of a line such as `7f00-7f80 rw-p`. The file name need not be UTF-8.
fn parse(line: &[u8]) -> Option<Mapping> {
    let mut fields = line.split(|&byte| byte == b' ');
    let (start, end) = str::from_utf8(fields.next()?).ok()?.split_once('-')?;
    let rights = fields.next()?;
    Some(Mapping {
        range: u64::from_str_radix(start, 16).ok()?..u64::from_str_radix(end, 16).ok()?,
        readable: rights.contains(&b'r'),
        writable: rights.contains(&b'w'),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_text_of_old_kernels_shows_holes_and_rights() {
        let gap = |range, writable| {
            let mut text = &b"1000-3000 rw-p 0 /\xff\n3000-4000 r--p 0\n5000-6000 rw-p 0\n"[..];
            walk(&range, writable, |address| scan(&mut text, address)).unwrap()
        };
        assert_eq!(gap(0x1800..0x4000, false), None);
        assert_eq!(gap(0x1800..0x4000, true), Some(0x3000));
        assert_eq!(gap(0x3000..0x5001, false), Some(0x4000));
        assert_eq!(gap(0x5000..0x6001, true), Some(0x6000));
        assert_eq!(gap(0x0fff..0x1001, false), Some(0x0fff));
    }
}
