//! Buffers that arrive as a descriptor: a dma-buf, or a memfd standing in for one.

#![allow(unsafe_code)]

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, RawFd};

use kernel_abi::Errno;
use memmap2::{MmapOptions, MmapRaw};
use rustix::fs;
use rustix::ioctl::{Setter, ioctl, opcode};

use super::span::{Fault, Kind};
use crate::sys::Descriptor;

const DMA_BUF_MAGIC: fs::FsWord = 0x444d_4142;
const DMA_BUF_IOCTL_SYNC: rustix::ioctl::Opcode = opcode::write::<u64>(b'b', 0);
const SYNC_END: u64 = 4;

/// A mapped part of a buffer. The mapping keeps the buffer alive.
pub struct DmaBuf {
    mapping: MmapRaw,
    /// Boxed, because spans point at it. A memfd needs none.
    exporter: Option<Box<Exporter>>,
}

impl DmaBuf {
    pub fn map(fd: RawFd, offset: u64, length: u64, writable: bool) -> Result<Self, Errno> {
        let not_a_buffer = || refused!(BADF, "reg_dmabuf_mr: {fd} is not a dma-buf or a memfd");
        if fd < 0 {
            return Err(not_a_buffer());
        }
        // SAFETY: the program lends the descriptor for this call; if it is not open, calls fail.
        let file = unsafe { BorrowedFd::borrow_raw(fd) };
        let is_dma_buf = fs::fstatfs(file).is_ok_and(|stat| stat.f_type == DMA_BUF_MAGIC);
        if !is_dma_buf && fs::fcntl_get_seals(file).is_err() {
            return Err(not_a_buffer());
        }
        let size = fs::fstat(file).map_err(|_| not_a_buffer())?.st_size as u64;
        if offset > size || length > size - offset {
            return Err(refused!(
                RANGE,
                "reg_dmabuf_mr: {length} bytes at offset {offset} pass the end of {size} bytes"
            ));
        }

        let mut options = MmapOptions::new();
        options.offset(offset).len(length as usize);
        let mapping = if writable {
            options.map_raw(file.as_raw_fd())
        } else {
            options.map_raw_read_only(file.as_raw_fd())
        };
        let mapping = mapping.map_err(unmappable)?;
        let exporter = is_dma_buf.then(|| Exporter::new(file)).transpose().map_err(|error| {
            refused!(MFILE, "reg_dmabuf_mr: cannot keep the descriptor: {error}")
        })?;
        Ok(Self { mapping, exporter })
    }

    pub fn address(&self) -> u64 {
        self.mapping.as_mut_ptr().expose_provenance() as u64
    }

    pub fn kind(&self) -> Kind {
        self.exporter.as_deref().map_or(Kind::PLAIN, Kind::dma_buf)
    }
}

fn unmappable(error: io::Error) -> Errno {
    tracing::warn!("reg_dmabuf_mr: the buffer cannot be mapped with these rights: {error}");
    match error.raw_os_error() {
        Some(libc::EACCES | libc::EPERM) => Errno::ACCESS,
        Some(libc::ENOMEM) => Errno::NOMEM,
        _ => Errno::NODEV,
    }
}

#[derive(Clone, Copy)]
pub enum Direction {
    Read = 1,
    Write = 2,
    Both = 3,
}

/// The driver behind a dma-buf, which must be told when the CPU starts and stops using it.
pub struct Exporter(Descriptor);

impl Exporter {
    fn new(file: BorrowedFd<'_>) -> io::Result<Box<Self>> {
        Ok(Box::new(Self(Descriptor::new(rustix::io::fcntl_dupfd_cloexec(file, 0)?)?)))
    }

    pub fn with_cpu_access(
        &self,
        direction: Direction,
        access: impl FnOnce() -> Result<(), Fault>,
    ) -> Result<(), Fault> {
        self.sync(direction as u64)?;
        let outcome = access();
        self.sync(direction as u64 | SYNC_END).and(outcome)
    }

    fn sync(&self, flags: u64) -> Result<(), Fault> {
        loop {
            // SAFETY: this request reads one word of flags.
            match unsafe { ioctl(&self.0, Setter::<DMA_BUF_IOCTL_SYNC, u64>::new(flags)) } {
                Err(rustix::io::Errno::INTR | rustix::io::Errno::AGAIN) => {}
                outcome => return outcome.map_err(|_| Fault),
            }
        }
    }
}
