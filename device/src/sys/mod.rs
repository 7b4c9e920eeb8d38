//! Descriptors, queues and mappings that the operating system lends us.

pub mod descriptor;
mod event_queue;
mod fd_table;
pub mod files;
pub mod shared;

pub use descriptor::Descriptor;
pub use event_queue::{Attendant, EventQueue};
pub mod thread;

/// The device and inode numbers of a descriptor of the program's, which may be any number.
#[allow(unsafe_code)]
pub fn inode_of(fd: std::os::fd::RawFd) -> std::io::Result<(u64, u64)> {
    if fd < 0 {
        return Err(rustix::io::Errno::BADF.into());
    }
    // SAFETY: it is only borrowed for this call, which fails if it is not open.
    let status = rustix::fs::fstat(unsafe { std::os::fd::BorrowedFd::borrow_raw(fd) })?;
    Ok((status.st_dev, status.st_ino))
}
