//! Memory that several processes map, seen as a structure of atomics.

#![allow(unsafe_code)]

use std::io;
use std::marker::PhantomData;
use std::ops::Deref;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};

use memmap2::{MmapOptions, MmapRaw};
use rustix::fs::{self, MemfdFlags, SealFlags};

/// A type that another process may overwrite at any moment.
///
/// # Safety
/// Every bit pattern, all zeros included, must be valid, every byte must lie in an atomic or an
/// `UnsafeCell`, or be padding, and the alignment must not exceed a page.
pub unsafe trait Shareable {}

/// A mapping of a memfd that holds one `T`. Pages are touched only when used.
pub struct Shared<T> {
    mapping: MmapRaw,
    contents: PhantomData<T>,
}

impl<T: Shareable> Shared<T> {
    /// Makes a zeroed `T`, and the descriptor by which others map it.
    pub fn create(name: &str) -> io::Result<(Self, OwnedFd)> {
        let file = fs::memfd_create(name, MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?;
        fs::ftruncate(&file, size_of::<T>() as u64)?;
        fs::fcntl_add_seals(&file, SealFlags::SHRINK | SealFlags::GROW | SealFlags::SEAL)?;
        Ok((Self::open(std::os::fd::AsFd::as_fd(&file))?, file))
    }

    /// Maps what another process created. A file that could shrink under us is refused.
    pub fn open(file: BorrowedFd<'_>) -> io::Result<Self> {
        let sealed = fs::fcntl_get_seals(file)?.contains(SealFlags::SHRINK);
        if !sealed || fs::fstat(file)?.st_size as u64 != size_of::<T>() as u64 {
            return Err(io::Error::new(
                io::ErrorKind::InvalidData,
                "shared memory of a wrong size",
            ));
        }
        let mapping = MmapOptions::new().len(size_of::<T>()).map_raw(file.as_raw_fd())?;
        // A forked child abandons its parent's device, and must not keep this memory alive.
        mapping.advise(memmap2::Advice::DontFork)?;
        Ok(Self { mapping, contents: PhantomData })
    }
}

impl<T: Shareable> Deref for Shared<T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        // SAFETY: the mapping is page-aligned, as long as a `T`, sealed against shrinking and lives
        // as long as `self`; `Shareable` allows any content and any concurrent change.
        unsafe { &*self.mapping.as_ptr().cast() }
    }
}
