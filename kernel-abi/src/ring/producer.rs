//! The side of a ring that adds entries.

use std::os::fd::BorrowedFd;

use super::memory::Memory;
use super::{Entry, History};
use crate::sync::Ordering;
use crate::verbs::Sge;

/// Entries are staged one by one, then published or discarded together.
pub struct Producer<T> {
    memory: Memory<T>,
    /// The slot after the last staged entry.
    next: u32,
    /// The consumer's index when it was last read.
    consumed: u32,
}

/// A slot that the consumer cannot see. It holds whatever was last written there.
pub struct SlotMut<'a, T> {
    pub entry: &'a mut T,
    /// The rest of the slot, for SGEs or, as bytes, for inline data.
    pub tail: &'a mut [Sge],
}

impl<T: Entry> Producer<T> {
    pub(super) fn new(memory: Memory<T>) -> Self {
        let next = memory.producer().load(Ordering::Relaxed) & memory.mask;
        let consumed = memory.consumer().load(Ordering::Acquire);
        Self { memory, next, consumed }
    }

    /// The producing side of a ring that the kernel consumes.
    pub fn map(device: BorrowedFd, offset: u64, length: usize) -> crate::Result<Self> {
        Memory::map(device, offset, length).map(Self::new)
    }

    pub fn capacity(&self) -> u32 {
        self.memory.mask
    }

    pub fn tail_bytes(&self) -> usize {
        self.memory.tail_bytes()
    }

    /// Stages what `write` puts in the next free slot, unless it fails. A full ring gives `full`.
    #[inline(always)]
    pub fn stage<E>(
        &mut self,
        full: E,
        write: impl FnOnce(SlotMut<'_, T>) -> Result<(), E>,
    ) -> Result<(), E> {
        let after = self.next.wrapping_add(1) & self.memory.mask;
        if after == self.consumed {
            std::hint::cold_path();
            self.consumed = self.memory.consumer().load(Ordering::Acquire);
            if after == self.consumed {
                return Err(full);
            }
        }
        // SAFETY: `next` is masked, and is the slot that is always kept free.
        write(unsafe { self.slot(self.next) })?;
        self.next = after;
        Ok(())
    }

    /// Stages an entry that has no tail; false if the ring is full.
    #[inline]
    #[must_use]
    pub fn push(&mut self, entry: T) -> bool {
        let write = |slot: SlotMut<T>| {
            *slot.entry = entry;
            Ok(())
        };
        self.stage((), write).is_ok()
    }

    #[inline]
    pub fn has_staged(&self) -> bool {
        self.memory.producer().load(Ordering::Relaxed) != self.next
    }

    /// The newest entry that is not yet published.
    #[inline]
    pub fn last_staged(&mut self) -> Option<SlotMut<'_, T>> {
        // SAFETY: the index is masked, and past the published ones.
        self.has_staged()
            .then(|| unsafe { self.slot(self.next.wrapping_sub(1) & self.memory.mask) })
    }

    /// Shows the staged entries to the consumer.
    #[inline]
    pub fn publish(&mut self) {
        self.memory.producer().store(self.next, Ordering::Release);
    }

    /// Forgets the staged entries.
    #[inline]
    pub fn discard(&mut self) {
        self.next = self.memory.producer().load(Ordering::Relaxed) & self.memory.mask;
    }

    pub(crate) fn history(&self) -> History<T> {
        History::new(self.memory.share())
    }

    /// # Safety
    /// `index` must be masked, and not that of a published entry.
    #[inline]
    unsafe fn slot(&mut self, index: u32) -> SlotMut<'_, T> {
        #[cfg(loom)]
        self.memory.model.write(index);
        // SAFETY: the consumer leaves the slot alone until `publish`, which needs `self` back. Any
        // bytes are a valid entry.
        unsafe {
            let (entry, tail) = self.memory.slot(index);
            SlotMut { entry: &mut *entry, tail: &mut *tail }
        }
    }
}
