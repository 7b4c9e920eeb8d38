//! The view's files and directories, and the descriptors that stand in for them.

use std::io;
use std::num::NonZeroU32;
use std::os::fd::{BorrowedFd, OwnedFd, RawFd};

use once_cell::race::OnceBox;
use rustix::fs::{self, MemfdFlags, SealFlags, Timespec, Timestamps};
use rustix::io::Errno;

use super::contents::{self, Content};
use crate::hooks::uverbs;

/// A stand-in is a memfd with this many seconds in its modification time, and its node's number as
/// the nanoseconds. So it needs no bookkeeping, and means the same after `dup`, `fork` and `exec`.
const STAND_IN_SECONDS: i64 = 4_791_479;

const DIRECTORY: u32 = 1;
const DEVICE: u32 = 2;
const INDEX_SHIFT: u32 = 2;

/// A place in [`tree`], counted from 1, above two bits that give its kind.
#[derive(Clone, Copy)]
pub struct Node(NonZeroU32);

#[derive(Clone, Copy)]
pub struct Attributes {
    pub inode: u64,
    pub mode: u32,
    pub size: u64,
    pub device_number: (u32, u32),
}

impl Attributes {
    /// The minor number of the view's file system, beyond those that the kernel is likely to use.
    pub const FILESYSTEM: u32 = 0xf_4791;

    pub fn of_device(device_number: (u32, u32)) -> Self {
        let inode = libc::makedev(device_number.0, device_number.1) << 32;
        Self { inode, mode: libc::S_IFCHR | 0o666, size: 0, device_number }
    }
}

/// Sorted by path.
fn tree() -> &'static [(String, Content)] {
    static TREE: OnceBox<Vec<(String, Content)>> = OnceBox::new();
    TREE.get_or_init(|| Box::new(contents::build().into_iter().collect()))
}

impl Node {
    pub(super) fn at(path: &[u8]) -> io::Result<Self> {
        let index = tree().binary_search_by(|entry| entry.0.as_bytes().cmp(path));
        Ok(Self::from_index(index.map_err(|_| Errno::NOENT)?))
    }

    fn from_index(index: usize) -> Self {
        let kind = match tree()[index].1 {
            Content::Directory => DIRECTORY,
            Content::Verbs | Content::ConnectionManager => DEVICE,
            Content::Text(_) | Content::Counter(_) => 0,
        };
        Self(NonZeroU32::new((index as u32 + 1) << INDEX_SHIFT | kind).expect("counted from 1"))
    }

    pub fn from_number(number: u32) -> Option<Self> {
        NonZeroU32::new(number).map(Self)
    }

    pub fn number(self) -> u32 {
        self.0.get()
    }

    /// The node for which `fd` stands in. Async-signal-safe.
    pub fn behind(fd: RawFd) -> Option<Self> {
        // SAFETY: it is only asked about, which is harmless if it is not open.
        let status = fs::fstat((fd >= 0).then(|| unsafe { BorrowedFd::borrow_raw(fd) })?).ok()?;
        let marked = status.st_nlink == 0 && status.st_mtime == STAND_IN_SECONDS;
        Self::from_number(status.st_mtime_nsec as u32).filter(|_| marked)
    }

    pub fn is_directory(self) -> bool {
        self.number() & DIRECTORY != 0
    }

    /// `mode` is as for `access`.
    pub fn permits(self, mode: i32) -> bool {
        (mode & libc::W_OK == 0 || self.number() & DEVICE != 0)
            && (mode & libc::X_OK == 0 || self.is_directory())
    }

    fn entry(self) -> io::Result<&'static (String, Content)> {
        let index = (self.number() >> INDEX_SHIFT).wrapping_sub(1);
        Ok(tree().get(index as usize).ok_or(Errno::NOENT)?)
    }

    pub fn path(self) -> io::Result<&'static str> {
        Ok(&self.entry()?.0)
    }

    /// The attributes, all but the size.
    pub fn identity(self) -> io::Result<Attributes> {
        let mode = match self.entry()?.1 {
            Content::Verbs => return Ok(Attributes::of_device(uverbs::DEVICE_NUMBER)),
            Content::ConnectionManager => return Ok(Attributes::of_device((10, 121))),
            Content::Directory => libc::S_IFDIR | 0o555,
            Content::Text(_) | Content::Counter(_) => libc::S_IFREG | 0o444,
        };
        Ok(Attributes { inode: self.number().into(), mode, size: 0, device_number: (0, 0) })
    }

    pub fn attributes(self) -> io::Result<Attributes> {
        Ok(Attributes { size: self.entry()?.1.text()?.len() as u64, ..self.identity()? })
    }

    pub fn list(self) -> io::Result<Vec<(&'static str, Self)>> {
        if !self.is_directory() {
            return Err(Errno::NOTDIR.into());
        }
        let path = self.path()?;
        let parent = path.rsplit_once('/').and_then(|(parent, _)| Self::at(parent.as_bytes()).ok());
        let children = tree().iter().enumerate().filter_map(|(index, (child, _))| {
            let (_, name) = child.rsplit_once('/').filter(|(parent, _)| *parent == path)?;
            Some((name, Self::from_index(index)))
        });
        Ok([(".", self), ("..", parent.unwrap_or(self))].into_iter().chain(children).collect())
    }

    pub fn open(self) -> io::Result<OwnedFd> {
        match &self.entry()?.1 {
            Content::Verbs => uverbs::open(),
            Content::ConnectionManager => device::sys::files::publish(device::cm::Channel::open()?),
            content => self.stand_in(content.text()?.as_bytes()),
        }
    }

    pub fn stand_in(self, text: &[u8]) -> io::Result<OwnedFd> {
        let fd = fs::memfd_create(self.path()?, MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?;
        rustix::io::pwrite(&fd, text, 0)?;
        fs::fcntl_add_seals(&fd, SealFlags::WRITE | SealFlags::GROW | SealFlags::SHRINK)?;
        let mark = Timespec { tv_sec: STAND_IN_SECONDS, tv_nsec: self.number().into() };
        fs::futimens(&fd, &Timestamps { last_access: mark, last_modification: mark })?;
        Ok(fd)
    }
}
