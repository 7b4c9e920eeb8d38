//! The side of a ring that adds entries.

use std::os::fd::BorrowedFd;

use super::memory::Memory;
use super::{Entry, History};
use crate::Result;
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
    pub fn map(device: BorrowedFd, offset: u64, length: usize) -> Result<Self> {
        Memory::map(device, offset, length).map(Self::new)
    }

    pub fn capacity(&self) -> u32 {
        self.memory.mask
    }

    pub fn tail_bytes(&self) -> usize {
        self.memory.tail_bytes()
    }

    /// The next free slot, or `None` if the ring is full. It is not staged yet.
    #[inline]
    pub fn vacant(&mut self) -> Option<SlotMut<'_, T>> {
        self.has_room().then(|| self.slot(self.next))
    }

    /// Stages what was written to the [`vacant`](Self::vacant) slot. A full ring stays as it is.
    #[inline]
    pub fn stage(&mut self) {
        if self.after_next() != self.consumed {
            self.next = self.after_next();
        }
    }

    /// Stages an entry that has no tail; false if the ring is full.
    #[inline]
    #[must_use]
    pub fn push(&mut self, entry: T) -> bool {
        let Some(slot) = self.vacant() else { return false };
        *slot.entry = entry;
        self.stage();
        true
    }

    #[inline]
    pub fn has_staged(&self) -> bool {
        self.memory.producer().load(Ordering::Relaxed) != self.next
    }

    /// The newest entry that is not yet published.
    #[inline]
    pub fn last_staged(&mut self) -> Option<SlotMut<'_, T>> {
        self.has_staged().then(|| self.slot(self.next.wrapping_sub(1)))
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

    #[inline]
    fn after_next(&self) -> u32 {
        self.next.wrapping_add(1) & self.memory.mask
    }

    #[inline]
    fn has_room(&mut self) -> bool {
        if self.after_next() != self.consumed {
            return true;
        }
        std::hint::cold_path();
        self.consumed = self.memory.consumer().load(Ordering::Acquire);
        self.after_next() != self.consumed
    }

    #[inline]
    fn slot(&mut self, index: u32) -> SlotMut<'_, T> {
        #[cfg(loom)]
        self.memory.model.write(index);
        let (entry, tail) = self.memory.slot(index);
        // SAFETY: callers pass an unpublished slot, which the consumer leaves alone until `publish`,
        // and that needs `self` back. Any bytes are a valid entry.
        unsafe { SlotMut { entry: &mut *entry, tail: &mut *tail } }
    }
}
