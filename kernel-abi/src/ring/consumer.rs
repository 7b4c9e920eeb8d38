//! The side of a ring that takes entries.

use std::ops::Deref;
use std::os::fd::BorrowedFd;

use super::memory::Memory;
use super::{Entry, Producer};
use crate::sync::Ordering;
use crate::verbs::Sge;
use crate::{Errno, Result};

/// Entries are read in place, at any distance from the head, and given back in order.
pub struct Consumer<T> {
    memory: Memory<T>,
    head: u32,
    /// Entries from `head` on, as of the last look at the producer's index.
    known: u32,
}

/// A published slot. It dereferences to its entry.
#[derive(Clone, Copy)]
pub struct Slot<'a, T> {
    pub entry: &'a T,
    /// The rest of the slot; the entry says how much of it means something.
    pub tail: &'a [Sge],
}

impl<T> Deref for Slot<'_, T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        self.entry
    }
}

impl<T: Entry> Consumer<T> {
    pub(super) fn new(memory: Memory<T>) -> Self {
        let head = memory.consumer().load(Ordering::Relaxed);
        Self { memory, head, known: 0 }
    }

    /// The consuming side of a ring that the kernel fills.
    pub fn map(device: BorrowedFd, offset: u64, length: usize) -> Result<Self> {
        Memory::map(device, offset, length).map(Self::new)
    }

    pub fn capacity(&self) -> u32 {
        self.memory.mask
    }

    /// Looks at the producer's index and returns how many entries are waiting.
    #[inline]
    pub fn refresh(&mut self) -> u32 {
        let produced = self.memory.producer().load(Ordering::Acquire);
        self.known = produced.wrapping_sub(self.head) & self.memory.mask;
        self.known
    }

    /// The entry `offset` places after the head, looking at the producer's index if need be.
    #[inline]
    pub fn peek(&mut self, offset: u32) -> Option<Slot<'_, T>> {
        if offset >= self.known {
            self.refresh();
        }
        self.get(offset)
    }

    /// Like [`peek`](Self::peek), among the entries that are already known.
    #[inline]
    pub fn get(&self, offset: u32) -> Option<Slot<'_, T>> {
        if offset >= self.known {
            return None;
        }
        let index = self.head.wrapping_add(offset);
        #[cfg(loom)]
        self.memory.model.read(index);
        let (entry, tail) = self.memory.slot(index);
        // SAFETY: the slot was published before the acquiring load in `refresh`, and the producer
        // leaves it alone until `advance`, which needs `self` back. Any bytes are a valid entry.
        Some(unsafe { Slot { entry: &*entry, tail: &*tail } })
    }

    /// Gives the first `count` known entries back to the producer, with one store.
    #[inline]
    pub fn advance(&mut self, count: u32) {
        let count = count.min(self.known);
        self.known -= count;
        self.head = self.head.wrapping_add(count) & self.memory.mask;
        self.memory.consumer().store(self.head, Ordering::Release);
    }

    /// Drops every waiting entry.
    pub fn clear(&mut self) {
        let waiting = self.refresh();
        self.advance(waiting);
    }

    /// Moves the waiting entries to another ring, for a resize. If they do not fit, this fails
    /// with `EINVAL` and changes neither ring.
    pub fn move_into(&mut self, other: &mut Producer<T>) -> Result<()> {
        let waiting = self.refresh();
        for from in (0..waiting).filter_map(|offset| self.get(offset)) {
            let Some(to) = other.vacant().filter(|to| to.tail.len() >= from.tail.len()) else {
                other.discard();
                return Err(Errno::INVAL);
            };
            *to.entry = *from.entry;
            to.tail[..from.tail.len()].copy_from_slice(from.tail);
            other.stage();
        }
        other.publish();
        self.advance(waiting);
        Ok(())
    }
}
