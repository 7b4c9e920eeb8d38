//! The library's own descriptors, which the program does not know that it has.

#![allow(unsafe_code)]

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, IntoRawFd, OwnedFd, RawFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicI32, Ordering::Relaxed};

use once_cell::race::OnceBox;
use rustix::io::{FdFlags, fcntl_dupfd_cloexec, fcntl_setfd};
use rustix::process::{Resource, getrlimit};

use super::fd_table::{Entries, FdTable, guard_across_fork};

/// What a forked child's descriptors become: every call on it gives `EBADF`.
const CLOSED: RawFd = RawFd::MAX;

static PRIVATE: FdTable<Arc<AtomicI32>> = FdTable::new();
static BARRIER: OnceBox<fn()> = OnceBox::new();

/// A descriptor that survives the program's `close` and `dup2`, and is closed by `exec` and in a
/// forked child. Its number can change, so ask [`AsFd::as_fd`] at each use.
#[derive(Debug)]
pub struct Descriptor(Arc<AtomicI32>);

impl Descriptor {
    pub fn new(fd: impl Into<OwnedFd>) -> io::Result<Self> {
        guard_across_fork!(PRIVATE, close_all);
        let original = fd.into();
        let mut entries = PRIVATE.lock();
        let (fd, spare) = match fcntl_dupfd_cloexec(&original, parking_floor()) {
            Ok(parked) => (parked, Some(original)),
            Err(_) => (original, None),
        };
        let number = Arc::new(AtomicI32::new(fd.as_raw_fd()));
        if spare.is_none() {
            fcntl_setfd(&fd, FdFlags::CLOEXEC)?;
        }
        entries.insert(fd.as_raw_fd(), number.clone())?;
        let _ = fd.into_raw_fd();
        if let Some(spare) = spare {
            // SAFETY: it was ours alone. libc's `close` could cancel the thread, lock and all.
            unsafe { rustix::io::close(spare.into_raw_fd()) };
        }
        Ok(Self(number))
    }
}

impl AsFd for Descriptor {
    #[inline]
    fn as_fd(&self) -> BorrowedFd<'_> {
        // SAFETY: the number stays open while `self` lives, or until the barrier after a move.
        unsafe { BorrowedFd::borrow_raw(self.0.load(Relaxed)) }
    }
}

impl Drop for Descriptor {
    fn drop(&mut self) {
        let mut entries = PRIVATE.lock();
        let fd = self.0.load(Relaxed);
        if entries.remove(fd).is_some() {
            // SAFETY: the table held it for this `Descriptor` alone.
            unsafe { rustix::io::close(fd) };
        }
    }
}

/// Beyond the range of `select` where the limit allows, else in the top quarter.
fn parking_floor() -> RawFd {
    let limit = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    (limit / 4 * 3).min(libc::FD_SETSIZE as u64) as RawFd
}

fn close_all(mut entries: Entries<'_, Arc<AtomicI32>>) {
    while let Some(fd) = entries.map.keys().next().copied() {
        entries.remove(fd).inspect(|number| number.store(CLOSED, Relaxed));
        // SAFETY: its `Descriptor` no longer names it.
        unsafe { rustix::io::close(fd) };
    }
}

/// Whether the program must not be allowed to close `fd`. Async-signal-safe.
#[inline]
pub fn is_private(fd: RawFd) -> bool {
    PRIVATE.contains(fd) && PRIVATE.describes_this_process()
}

/// The private descriptors from `first` to `last`, in order. Async-signal-safe.
pub fn private_within(first: u32, last: u32) -> impl Iterator<Item = RawFd> {
    PRIVATE.within(first, last).filter(|_| PRIVATE.describes_this_process())
}

/// Sets a function that returns once no thread uses a number that it read before the call.
pub fn set_move_barrier(barrier: fn()) {
    let _ = BARRIER.set(Box::new(barrier));
}

/// Moves a private descriptor away from `fd`, which the program wants. The old number stays open,
/// so that nobody else takes it, and is the caller's to replace or close.
pub fn vacate(fd: RawFd) -> io::Result<()> {
    let mut entries = PRIVATE.lock();
    let Some(number) = entries.map.get(&fd).cloned() else { return Ok(()) };
    // SAFETY: the table's descriptors are open while its lock is held.
    let old = unsafe { BorrowedFd::borrow_raw(fd) };
    let new = fcntl_dupfd_cloexec(old, parking_floor()).or_else(|_| fcntl_dupfd_cloexec(old, 3))?;
    entries.insert(new.as_raw_fd(), number.clone())?;
    number.store(new.into_raw_fd(), Relaxed);
    entries.remove(fd);
    drop(entries);
    BARRIER.get().inspect(|barrier| barrier());
    Ok(())
}

#[test]
fn a_descriptor_keeps_its_file_when_it_moves() {
    use std::os::fd::FromRawFd;
    let event = rustix::event::eventfd(7, rustix::event::EventfdFlags::empty()).unwrap();
    let descriptor = Descriptor::new(event).unwrap();
    let old = descriptor.as_fd().as_raw_fd();
    assert!(is_private(old) && old >= parking_floor());

    vacate(old).unwrap();
    assert!(!is_private(old) && is_private(descriptor.as_fd().as_raw_fd()));
    // SAFETY: `vacate` left it to us.
    drop(unsafe { OwnedFd::from_raw_fd(old) });
    let mut count = [0; 8];
    rustix::io::read(&descriptor, &mut count).unwrap();
    assert_eq!(u64::from_ne_bytes(count), 7);
}
