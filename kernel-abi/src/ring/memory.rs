//! The memory of a ring (`rxe_queue_buf`): a header with two indices, then the slots.

use std::marker::PhantomData;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::ptr::{self, NonNull};
use std::sync::Arc;

use memmap2::{MmapOptions, MmapRaw};

use super::Entry;
use crate::sync::AtomicU32;
use crate::verbs::Sge;
use crate::{Errno, Result};

pub const PRODUCER_OFFSET: usize = 128;
pub const CONSUMER_OFFSET: usize = 256;
pub const SLOTS_OFFSET: usize = 384;

/// One side's view of a ring. The geometry is copied out, so the other side cannot change it.
pub(super) struct Memory<T> {
    slots: NonNull<u8>,
    pub(super) mask: u32,
    slot_size: usize,
    tail_sges: usize,
    mapping: Arc<MmapRaw>,
    #[cfg(loom)]
    pub(super) model: Arc<super::model::Model>,
    entry: PhantomData<T>,
}

// SAFETY: `slots` points into `mapping`, which may be used from any thread.
unsafe impl<T> Send for Memory<T> {}
// SAFETY: shared access yields only atomics and raw pointers.
unsafe impl<T> Sync for Memory<T> {}

impl<T: Entry> Memory<T> {
    /// Private memory, of which only the pages that get used are ever backed.
    pub(super) fn anonymous(entries: u32, tail_bytes: usize) -> Result<Self> {
        let slots = entries.max(1).checked_add(1).and_then(u32::checked_next_power_of_two);
        let slots = slots.ok_or(Errno::INVAL)?;
        let tail_bytes = tail_bytes.next_multiple_of(size_of::<Sge>());
        let slot_size = (size_of::<T>() + tail_bytes).next_power_of_two();
        let length = SLOTS_OFFSET + slots as usize * slot_size;
        let mapping = MmapOptions::new().len(length).no_reserve_swap().map_anon().map_err(errno)?;
        Self::over(mapping.into(), slot_size.ilog2(), slots - 1)
    }

    /// A ring that the kernel made. Each offset can be mapped only once.
    pub(super) fn map(device: BorrowedFd, offset: u64, length: usize) -> Result<Self> {
        if length < SLOTS_OFFSET {
            return Err(Errno::PROTO);
        }
        let mapping = MmapOptions::new().offset(offset).len(length).map_raw(device.as_raw_fd());
        let mapping = mapping.map_err(errno)?;
        // SAFETY: the mapping is page-aligned and longer than the header.
        let [log2_slot_size, mask] = unsafe { mapping.as_ptr().cast::<[u32; 2]>().read_volatile() };
        Self::over(mapping, log2_slot_size, mask)
    }

    fn over(mapping: MmapRaw, log2_slot_size: u32, mask: u32) -> Result<Self> {
        let slot_size = 1usize.checked_shl(log2_slot_size).ok_or(Errno::PROTO)?;
        let tail_bytes = slot_size.checked_sub(size_of::<T>()).ok_or(Errno::PROTO)?;
        let slots = mask as usize + 1;
        if !slots.is_power_of_two() || (mapping.len() - SLOTS_OFFSET) / slot_size < slots {
            return Err(Errno::PROTO);
        }
        Ok(Self {
            slots: NonNull::new(mapping.as_mut_ptr().wrapping_add(SLOTS_OFFSET))
                .ok_or(Errno::FAULT)?,
            mask,
            slot_size,
            tail_sges: tail_bytes / size_of::<Sge>(),
            mapping: Arc::new(mapping),
            #[cfg(loom)]
            model: Arc::new(super::model::Model::new(slots)),
            entry: PhantomData,
        })
    }

    /// A second view of the same ring.
    pub(super) fn share(&self) -> Self {
        Self {
            mapping: self.mapping.clone(),
            #[cfg(loom)]
            model: self.model.clone(),
            ..*self
        }
    }

    #[inline]
    pub(super) fn producer(&self) -> &AtomicU32 {
        self.index(PRODUCER_OFFSET)
    }

    #[inline]
    pub(super) fn consumer(&self) -> &AtomicU32 {
        self.index(CONSUMER_OFFSET)
    }

    #[cfg(not(loom))]
    #[inline]
    fn index(&self, offset: usize) -> &AtomicU32 {
        // SAFETY: both offsets are aligned, inside the header, and only ever accessed atomically.
        unsafe { self.slots.sub(SLOTS_OFFSET - offset).cast().as_ref() }
    }

    #[cfg(loom)]
    fn index(&self, offset: usize) -> &AtomicU32 {
        &self.model.indices[usize::from(offset == CONSUMER_OFFSET)]
    }

    /// The entry and the tail of a slot: aligned, disjoint and inside the mapping.
    ///
    /// # Safety
    /// `index` must not be above the mask.
    #[inline]
    pub(super) unsafe fn slot(&self, index: u32) -> (*mut T, *mut [Sge]) {
        // SAFETY: `over` checked that `mask + 1` slots fit, and that each has room for a `T`.
        unsafe {
            let entry = self.slots.add(index as usize * self.slot_size).cast::<T>().as_ptr();
            std::hint::assert_unchecked(!entry.is_null());
            (entry, ptr::slice_from_raw_parts_mut(entry.add(1).cast(), self.tail_sges))
        }
    }

    pub(super) fn tail_bytes(&self) -> usize {
        self.tail_sges * size_of::<Sge>()
    }
}

fn errno(error: std::io::Error) -> Errno {
    Errno::from_io_error(&error).unwrap_or(Errno::NOMEM)
}
