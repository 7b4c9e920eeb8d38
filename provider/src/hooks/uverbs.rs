//! The device's command file. libibverbs itself sends it one command; the rest come as ops.

use std::io;
use std::os::fd::{AsFd, IntoRawFd, OwnedFd};
use std::sync::Arc;

use device::sys::EventQueue;
use device::sys::files::{self, VirtualFile};
use rustix::event::{EventfdFlags, eventfd};
use rustix::io::Errno;
use zerocopy::FromBytes;

/// The major number of uverbs, and a minor one that the kernel does not give out.
pub const DEVICE_NUMBER: (u32, u32) = (231, 255);

const CREATE_COMP_CHANNEL: u32 = 17;

#[derive(FromBytes)]
#[repr(C)]
struct CreateCompChannel {
    command: u32,
    in_words: u16,
    out_words: u16,
    response: u64,
}

struct CommandFile;

/// An eventfd answers `ioctl` with `ENOTTY`, which makes libibverbs use `write` and sysfs.
pub fn open() -> io::Result<OwnedFd> {
    let fd = eventfd(0, EventfdFlags::CLOEXEC)?;
    files::attach(fd.as_fd(), Arc::new(CommandFile))?;
    Ok(fd)
}

impl VirtualFile for CommandFile {
    unsafe fn execute(&self, command: &[u8]) -> io::Result<()> {
        let response = channel_response(command).inspect_err(|errno| {
            tracing::warn!("a write to the device's command file is refused: {errno}");
        })?;
        let channel = files::publish(Arc::new(EventQueue::<u64>::new()?))?;
        // SAFETY: the caller vouches for the address, and has said that a word fits there.
        unsafe { (response as *mut i32).write_unaligned(channel.into_raw_fd()) };
        Ok(())
    }

    fn device_number(&self) -> Option<(u32, u32)> {
        Some(DEVICE_NUMBER)
    }
}

/// Where a request for a completion channel wants the descriptor.
fn channel_response(command: &[u8]) -> Result<u64, Errno> {
    let (request, _) = CreateCompChannel::read_from_prefix(command).map_err(|_| Errno::INVAL)?;
    match request {
        _ if request.command != CREATE_COMP_CHANNEL => Err(Errno::OPNOTSUPP),
        _ if usize::from(request.in_words) * 4 != command.len() => Err(Errno::INVAL),
        CreateCompChannel { out_words: 0, .. } => Err(Errno::NOSPC),
        CreateCompChannel { response: 0, .. } => Err(Errno::FAULT),
        _ => Ok(request.response),
    }
}
