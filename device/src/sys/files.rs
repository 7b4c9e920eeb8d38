//! The descriptors that the program holds, and for which we answer in the kernel's place.

#![allow(unsafe_code)]

use std::any::Any;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::sync::Arc;

use rustix::io::Errno;
use zerocopy::{Immutable, IntoBytes};

use super::EventQueue;
use super::fd_table::{Entries, FdTable, guard_across_fork};

static FILES: FdTable<Arc<dyn VirtualFile>> = FdTable::new();

/// No method may block for an event. The hooks do that, by reading a token from the descriptor
/// (see [`EventQueue`]), and read another if the method then gives `EAGAIN`.
pub trait VirtualFile: Any + Send + Sync {
    /// The size of what [`Self::read_event`] gives, for a file that can be read.
    fn event_size(&self) -> io::Result<usize> {
        Err(Errno::INVAL.into())
    }

    /// The caller is about to read a token for [`Self::read_event`].
    fn before_wait(&self) {}

    /// Fills `out`, which has the event's size.
    fn read_event(&self, _out: &mut [u8]) -> io::Result<()> {
        Err(Errno::INVAL.into())
    }

    /// Whether `command` needs a token first.
    fn waits_for_event(&self, _command: &[u8]) -> bool {
        false
    }

    /// Carries out what the program wrote.
    ///
    /// # Safety
    /// The addresses in `command` must be valid for what the kernel's ABI does with them.
    unsafe fn execute(&self, _command: &[u8]) -> io::Result<()> {
        Err(Errno::INVAL.into())
    }

    /// The major and minor number of a file that stands for a character device.
    fn device_number(&self) -> Option<(u32, u32)> {
        None
    }
}

impl<T: IntoBytes + Immutable + Send + 'static> VirtualFile for EventQueue<T> {
    fn event_size(&self) -> io::Result<usize> {
        Ok(size_of::<T>())
    }

    fn before_wait(&self) {
        EventQueue::before_wait(self);
    }

    fn read_event(&self, out: &mut [u8]) -> io::Result<()> {
        out.copy_from_slice(self.take().ok_or(Errno::AGAIN)?.as_bytes());
        Ok(())
    }
}

/// What a forked child holds in place of its parent's files.
struct Inherited;

impl VirtualFile for Inherited {
    fn event_size(&self) -> io::Result<usize> {
        Err(Errno::ACCESS.into())
    }

    unsafe fn execute(&self, _command: &[u8]) -> io::Result<()> {
        Err(Errno::ACCESS.into())
    }
}

fn disown_all(mut entries: Entries<'_, Arc<dyn VirtualFile>>) {
    entries.adopt();
    for file in entries.map.values_mut() {
        // Dropping it would act on the parent's objects.
        std::mem::forget(std::mem::replace(file, Arc::new(Inherited)));
    }
}

/// A new descriptor for the program, which polls as `file` does. Closing it lets go of `file`.
pub fn publish<F: VirtualFile + AsFd>(file: Arc<F>) -> io::Result<OwnedFd> {
    let fd = rustix::io::fcntl_dupfd_cloexec(&*file, 0)?;
    attach(fd.as_fd(), file)?;
    Ok(fd)
}

/// Makes `file` answer for `fd`.
pub fn attach(fd: BorrowedFd<'_>, file: Arc<dyn VirtualFile>) -> io::Result<()> {
    guard_across_fork!(FILES, disown_all);
    let replaced = FILES.lock().insert(fd.as_raw_fd(), file);
    replaced.map(drop)
}

/// Forgets `fd`, which the program closes.
pub fn detach(fd: RawFd) -> Option<Arc<dyn VirtualFile>> {
    FILES.lock().remove(fd)
}

/// False after `vfork`, when the table must be left as it is. Async-signal-safe.
#[inline]
pub fn is_virtual(fd: RawFd) -> bool {
    FILES.contains(fd) && FILES.describes_this_process()
}

/// The virtual descriptors from `first` to `last`, in order. Async-signal-safe.
pub fn virtual_within(first: u32, last: u32) -> impl Iterator<Item = RawFd> {
    FILES.within(first, last)
}

pub fn get(fd: RawFd) -> Option<Arc<dyn VirtualFile>> {
    FILES.contains(fd).then(|| FILES.lock().map.get(&fd).cloned())?
}

/// The file behind `fd`, if it is an `F`: a completion channel is an `EventQueue<u64>`.
pub fn find<F: VirtualFile>(fd: RawFd) -> Option<Arc<F>> {
    let file: Arc<dyn Any + Send + Sync> = get(fd)?;
    file.downcast().ok()
}
