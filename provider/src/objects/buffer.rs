//! `ibv_alloc_buf`: memory that suits the device, which for a software one is any.

use std::ffi::{c_int, c_void};
use std::ptr::{self, NonNull};

use kernel_abi::Errno;
use rustix::mm::{MapFlags, ProtFlags, mmap_anonymous, munmap};

use super::Pd;
use super::placement::on_heap;
use crate::boundary::object;

/// libibverbs' private `ibv_buf`.
#[repr(C)]
pub struct Buffer {
    addr: *mut c_void,
    size: usize,
    pd: *const Pd,
    dmabuf_fd: c_int,
}

pub extern "C" fn alloc_buf(
    pd: &Pd,
    size: usize,
    buffer: &mut *mut Buffer,
) -> Option<NonNull<c_void>> {
    object(|| {
        let rights = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: the kernel chooses the address, so nothing is replaced.
        let addr = unsafe { mmap_anonymous(ptr::null_mut(), size, rights, MapFlags::PRIVATE) }
            .inspect_err(|errno| {
                tracing::warn!("cannot allocate a buffer of {size} bytes: {errno}")
            })?;
        *buffer = on_heap(Buffer { addr, size, pd, dmabuf_fd: -1 }).as_ptr();
        NonNull::new(addr).ok_or(Errno::NOMEM)
    })
}

pub unsafe extern "C" fn free_buf(buffer: Box<Buffer>) {
    // SAFETY: the program gives up the mapping that `alloc_buf` made. There is no way to report failure.
    let _ = unsafe { munmap(buffer.addr, buffer.size) };
}
