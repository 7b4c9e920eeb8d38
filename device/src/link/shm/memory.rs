//! The layout of a ring's shared memory.

#![allow(unsafe_code)]

use std::cell::UnsafeCell;

use super::BULK_BYTES;
use super::ring::{Place, Ring, SLOT_WORDS};
use crate::memory::Span;
use crate::sys::shared::Shareable;

#[repr(C)]
pub struct Memory {
    pub ring: Ring,
    bulk: Bulk,
}

#[repr(C, align(4096))]
struct Bulk(UnsafeCell<[u8; BULK_BYTES]>);

// SAFETY: the ring holds only atomic integers, and the rest is bytes in an `UnsafeCell`.
unsafe impl Shareable for Memory {}
// SAFETY: the bytes are reached only through spans, which allow for concurrent change.
unsafe impl Sync for Memory {}

impl Memory {
    /// Good while the ring stays mapped, which the lane's lock ensures.
    #[inline(always)]
    pub fn span(&self, place: Place) -> Span {
        let (area, area_len, offset, length) = match place {
            Place::Slot { slot, word, length } => (
                self.ring.slots[slot].0.as_ptr().cast_mut().cast(),
                4 * SLOT_WORDS,
                4 * word,
                length,
            ),
            Place::Bulk { offset, length } => {
                (self.bulk.0.get().cast(), BULK_BYTES, offset, length)
            }
        };
        // SAFETY: the area lies in this mapping, and every byte of it is in a cell.
        unsafe { Span::from_raw(area, area_len) }.slice(offset, length)
    }
}
