//! Memory that belongs to the device, which programs reach only by copying or through a region.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use kernel_abi::Errno;
use memmap2::{MmapOptions, MmapRaw};

use super::span::{Kind, Span};

/// How many bytes a process can allocate in all.
pub const MAX_DEVICE_MEMORY: u64 = 16 << 20;
/// Copies move whole words, as on hardware.
const COPY_ALIGNMENT: u64 = 4;
const MAX_LOG_ALIGNMENT: u32 = 12;

static ALLOCATED: AtomicU64 = AtomicU64::new(0);

pub struct DeviceMemory {
    mapping: MmapRaw,
}

impl DeviceMemory {
    /// Zeroed memory. This takes no lock, so it works in a forked child.
    pub fn allocate(length: u64, log_alignment: u32) -> Result<Arc<Self>, Errno> {
        if length == 0 || log_alignment > MAX_LOG_ALIGNMENT {
            return Err(refused!(INVAL, "alloc_dm: needs a length, and at most 4 KiB alignment"));
        }
        let fits = |used: u64| used.checked_add(length).filter(|&sum| sum <= MAX_DEVICE_MEMORY);
        if let Err(used) = ALLOCATED.try_update(Relaxed, Relaxed, fits) {
            let free = MAX_DEVICE_MEMORY - used;
            return Err(refused!(NOMEM, "alloc_dm: {length} bytes asked for, {free} are free"));
        }
        match MmapOptions::new().len(length as usize).map_anon() {
            Ok(mapping) => Ok(Arc::new(Self { mapping: mapping.into() })),
            Err(error) => {
                ALLOCATED.fetch_sub(length, Relaxed);
                Err(refused!(NOMEM, "alloc_dm: {error}"))
            }
        }
    }

    /// Fails with `EBUSY` while a region holds the memory.
    pub fn check_unused(self: &Arc<Self>) -> Result<(), Errno> {
        match Arc::strong_count(self) - 1 {
            0 => Ok(()),
            regions => Err(refused!(BUSY, "free_dm: {regions} regions use the memory")),
        }
    }

    pub fn write(&self, offset: u64, bytes: &[u8]) -> Result<(), Errno> {
        self.words(offset, bytes.len())?.write(bytes).map_err(|_| Errno::FAULT)
    }

    pub fn read(&self, offset: u64, bytes: &mut [u8]) -> Result<(), Errno> {
        self.words(offset, bytes.len())?.read(bytes).map_err(|_| Errno::FAULT)
    }

    pub(super) fn address_of(&self, offset: u64, length: u64) -> Result<u64, Errno> {
        let size = self.mapping.len() as u64;
        if offset > size || length > size - offset {
            return Err(refused!(
                INVAL,
                "{length} bytes at offset {offset} pass the end of {size} bytes of device memory"
            ));
        }
        Ok(self.mapping.as_mut_ptr().expose_provenance() as u64 + offset)
    }

    fn words(&self, offset: u64, len: usize) -> Result<Span, Errno> {
        if !(offset | len as u64).is_multiple_of(COPY_ALIGNMENT) {
            return Err(refused!(
                INVAL,
                "device memory is copied in words of 4 bytes, not {len} bytes at offset {offset}"
            ));
        }
        Ok(Span::granted(self.address_of(offset, len as u64)?, len, Kind::PLAIN))
    }
}

impl Drop for DeviceMemory {
    fn drop(&mut self) {
        ALLOCATED.fetch_sub(self.mapping.len() as u64, Relaxed);
    }
}
