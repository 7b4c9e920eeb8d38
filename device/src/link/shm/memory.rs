//! The layout of a ring's shared memory.

#![allow(unsafe_code)]

use std::cell::UnsafeCell;
use std::mem::offset_of;

use super::ring::{Place, Ring, SLOTS_BYTES};
use super::{BULK_BYTES, prefetch};
use crate::memory::Span;
use crate::sys::shared::Shareable;

#[repr(C)]
pub struct Memory {
    pub ring: Ring,
    bulk: UnsafeCell<[u8; BULK_BYTES]>,
}

const FIRST_SLOT: usize = offset_of!(Memory, ring.slots);
const _: () = assert!(offset_of!(Memory, bulk) == FIRST_SLOT + SLOTS_BYTES);

// SAFETY: the ring holds only atomic integers, and the rest is bytes in an `UnsafeCell`.
unsafe impl Shareable for Memory {}
// SAFETY: the bytes are reached only through spans, which allow for concurrent change.
unsafe impl Sync for Memory {}

impl Memory {
    /// `offset` is as in a [`Place`].
    #[inline(never)]
    pub fn prefetch_for_writing(&self, offset: usize, length: usize) {
        let start = self.bulk.get().cast::<u8>().wrapping_add(offset - SLOTS_BYTES);
        (0..length).step_by(64).for_each(|line| prefetch::for_writing(start.wrapping_add(line)));
    }

    /// Good while the ring stays mapped, which the lane's lock ensures.
    #[inline(always)]
    pub fn span(&self, place: Place) -> Span {
        let first_slot = std::ptr::from_ref(self).cast::<u8>().cast_mut().wrapping_add(FIRST_SLOT);
        // SAFETY: the slots and the bulk area lie in this mapping, and every byte is in a cell.
        let area = unsafe { Span::from_raw(first_slot, SLOTS_BYTES + BULK_BYTES) };
        area.slice(place.offset, place.length)
    }
}
