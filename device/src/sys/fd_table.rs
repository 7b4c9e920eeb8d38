//! A table by descriptor number that the libc hooks can consult from anywhere.

#![allow(unsafe_code)]

use std::cell::UnsafeCell;
use std::collections::BTreeMap;
use std::io;
use std::os::fd::RawFd;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicU64};

/// The kernel's default ceiling. Pages of the bitmap are touched only when used.
const CAPACITY: usize = 1 << 20;

/// Membership is a load from a bitmap, safe in a signal handler or after `vfork`.
pub(super) struct FdTable<T> {
    members: [AtomicU64; CAPACITY / 64],
    end: AtomicI32,
    owner: AtomicI32,
    locked: AtomicBool,
    entries: UnsafeCell<BTreeMap<RawFd, T>>,
}

// SAFETY: `entries` is reached only while `locked` is held.
unsafe impl<T: Send> Sync for FdTable<T> {}

pub(super) struct Entries<'a, T> {
    table: &'a FdTable<T>,
    pub map: &'a mut BTreeMap<RawFd, T>,
}

impl<T> FdTable<T> {
    pub const fn new() -> Self {
        Self {
            members: [const { AtomicU64::new(0) }; CAPACITY / 64],
            end: AtomicI32::new(0),
            owner: AtomicI32::new(0),
            locked: AtomicBool::new(false),
            entries: UnsafeCell::new(BTreeMap::new()),
        }
    }

    #[inline]
    pub fn contains(&self, fd: RawFd) -> bool {
        let word = self.members.get(fd as usize / 64);
        word.is_some_and(|word| word.load(Acquire) >> (fd % 64) & 1 != 0)
    }

    /// The members from `first` to `last`, in order. Takes no lock.
    pub fn within(&self, first: u32, last: u32) -> impl Iterator<Item = RawFd> {
        let end = last.saturating_add(1).min(self.end.load(Acquire) as u32);
        (first..end).map(|fd| fd as RawFd).filter(|&fd| self.contains(fd))
    }

    /// False after `vfork`, which shares this memory but not the descriptors that it describes.
    pub fn describes_this_process(&self) -> bool {
        self.owner.load(Relaxed) == process_id()
    }

    pub fn lock(&self) -> Entries<'_, T> {
        self.acquire();
        // SAFETY: the lock is ours until `Entries` is dropped.
        Entries { table: self, map: unsafe { &mut *self.entries.get() } }
    }

    /// Holds the lock across `fork`, so that the child finds the table whole.
    pub fn acquire(&self) {
        while self.locked.swap(true, Acquire) {
            // Unlike libc's, this sleep is not a cancellation point.
            let _ = rustix::thread::nanosleep(&rustix::fs::Timespec { tv_sec: 0, tv_nsec: 1000 });
        }
    }

    /// # Safety
    /// It must answer an [`Self::acquire`].
    pub unsafe fn release(&self) {
        self.locked.store(false, Release);
    }
}

impl<T> Entries<'_, T> {
    pub fn insert(&mut self, fd: RawFd, entry: T) -> io::Result<Option<T>> {
        let word = self.table.members.get(fd as usize / 64).ok_or(rustix::io::Errno::MFILE)?;
        self.adopt();
        self.table.end.fetch_max(fd + 1, Release);
        word.fetch_or(1 << (fd % 64), Release);
        Ok(self.map.insert(fd, entry))
    }

    pub fn remove(&mut self, fd: RawFd) -> Option<T> {
        let entry = self.map.remove(&fd)?;
        self.table.members[fd as usize / 64].fetch_and(!(1 << (fd % 64)), Release);
        Some(entry)
    }

    pub fn adopt(&mut self) {
        self.table.owner.store(process_id(), Relaxed);
    }
}

impl<T> Drop for Entries<'_, T> {
    fn drop(&mut self) {
        // SAFETY: `lock` acquired it.
        unsafe { self.table.release() }
    }
}

fn process_id() -> i32 {
    rustix::process::getpid().as_raw_nonzero().get()
}

/// Keeps the static `$table` whole across `fork`, and calls `$in_child` with its entries.
macro_rules! guard_across_fork {
    ($table:ident, $in_child:expr) => {{
        use std::sync::atomic::{AtomicBool, AtomicI32, Ordering};

        // glibc starts an unfinished `pthread_once` afresh in a child, which may have the handlers.
        static ONCE: AtomicI32 = AtomicI32::new(libc::PTHREAD_ONCE_INIT);
        static HAS_HANDLERS: AtomicBool = AtomicBool::new(false);

        extern "C" fn before() {
            HAS_HANDLERS.store(true, Ordering::Relaxed);
            $table.acquire();
        }
        extern "C" fn in_parent() {
            // SAFETY: `before` acquired it.
            unsafe { $table.release() }
        }
        extern "C" fn in_child() {
            in_parent();
            $in_child($table.lock());
        }
        extern "C" fn register() {
            if !HAS_HANDLERS.load(Ordering::Relaxed) {
                // SAFETY: the handlers are functions of a library that is never unloaded.
                unsafe { libc::pthread_atfork(Some(before), Some(in_parent), Some(in_child)) };
            }
        }
        // SAFETY: nothing else touches `ONCE`.
        unsafe { libc::pthread_once(ONCE.as_ptr(), register) };
    }};
}
pub(super) use guard_across_fork;
