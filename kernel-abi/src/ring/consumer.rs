//! The side of a ring that takes entries.

use std::ops::Deref;
use std::os::fd::BorrowedFd;

use super::memory::Memory;
use super::{Entry, Producer, SlotMut};
use crate::sync::Ordering;
use crate::verbs::Sge;
use crate::{Errno, Result};

/// Entries are read in place, at any distance from the head, and given back in order.
pub struct Consumer<T> {
    memory: Memory<T>,
    head: u32,
    /// Entries from `head` on, as of the last look at the producer's index.
    known: u32,
    /// The index at which a walk must look at the producer's index again.
    walk_end: u32,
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
        let head = memory.consumer().load(Ordering::Relaxed) & memory.mask;
        Self { head, known: 0, walk_end: head.wrapping_add(1) & memory.mask, memory }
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
    #[inline(always)]
    pub fn peek(&mut self, offset: u32) -> Option<Slot<'_, T>> {
        if offset >= self.known {
            self.refresh();
        }
        self.get(offset)
    }

    /// Like [`peek`](Self::peek), among the entries that are already known.
    #[inline(always)]
    pub fn get(&self, offset: u32) -> Option<Slot<'_, T>> {
        let index = self.head.wrapping_add(offset) & self.memory.mask;
        // SAFETY: the index is masked, and among those that `refresh` saw.
        (offset < self.known).then(|| unsafe { self.slot(index) })
    }

    /// Hands the first `count` known entries to `each`, and gives them back.
    #[inline(always)]
    pub fn take(&mut self, count: u32, mut each: impl FnMut(&T)) {
        let (count, mask) = (count.min(self.known), self.memory.mask);
        let mut head = self.head;
        self.known -= count;
        for _ in 0..count {
            // SAFETY: the index is masked, and among those that `refresh` saw.
            each(unsafe { self.slot(head) }.entry);
            head = head.wrapping_add(1) & mask;
        }
        self.head = head;
        self.memory.consumer().store(head, Ordering::Release);
    }

    /// Gives the first `count` known entries back to the producer, with one store.
    #[inline(always)]
    pub fn advance(&mut self, count: u32) {
        let count = count.min(self.known);
        self.known -= count;
        self.head = self.head.wrapping_add(count) & self.memory.mask;
        self.memory.consumer().store(self.head, Ordering::Release);
    }

    /// Returns the head, as the start of a walk by [`step`](Self::step). Only it stays known.
    #[inline(always)]
    pub fn start_walk(&mut self) -> Option<Slot<'_, T>> {
        let waiting = self.refresh();
        self.walk_end = self.head.wrapping_add(waiting.max(1)) & self.memory.mask;
        self.known = waiting.min(1);
        self.get(0)
    }

    /// Gives back the entry that the walk last returned, if any, and returns the next.
    ///
    /// # Safety
    /// Nothing but [`retain`](Self::retain) may have changed this side since the walk began.
    #[inline(always)]
    pub unsafe fn step(&mut self) -> Option<Slot<'_, T>> {
        let head = self.head.wrapping_add(1) & self.memory.mask;
        if head == self.walk_end {
            std::hint::cold_path();
            if self.known > 0 {
                self.head = head;
                self.memory.consumer().store(head, Ordering::Release);
            }
            return self.start_walk();
        }
        self.head = head;
        // SAFETY: the index is masked, and among those that `start_walk` saw.
        let slot = unsafe { self.slot(head) };
        self.memory.consumer().store(head, Ordering::Release);
        Some(slot)
    }

    /// Drops every waiting entry.
    pub fn clear(&mut self) {
        let waiting = self.refresh();
        self.advance(waiting);
    }

    /// Drops the waiting entries that `keep` rejects. The others close ranks towards the newest, so
    /// that the producer can go on meanwhile. A walk goes on with the next entry that is kept.
    pub fn retain(&mut self, keep: impl Fn(&T) -> bool) {
        let (head, mask) = (self.head, self.memory.mask);
        let index = |offset: u32| head.wrapping_add(offset) & mask;
        let keeps_current = self.get(0).is_some_and(|slot| keep(&slot));
        let mut dropped = 0;
        for offset in (0..self.refresh()).rev() {
            if self.get(offset).is_some_and(|slot| !keep(&slot)) {
                dropped += 1;
            } else if dropped != 0 {
                #[cfg(loom)]
                self.memory.model.write(index(offset + dropped));
                // SAFETY: these are two different waiting slots, which are this side's alone.
                unsafe {
                    let (from, to) = (
                        self.memory.slot(index(offset)),
                        self.memory.slot(index(offset + dropped)),
                    );
                    *to.0 = *from.0;
                    (*to.1).copy_from_slice(&*from.1);
                }
            }
        }
        self.advance(dropped);
        (self.known, self.walk_end) = (keeps_current.into(), index(dropped + 1));
    }

    /// Moves the waiting entries to another ring, for a resize. If they do not fit, this fails
    /// with `EINVAL` and changes neither ring.
    pub fn move_into(&mut self, other: &mut Producer<T>) -> Result<()> {
        let waiting = self.refresh();
        for from in (0..waiting).filter_map(|offset| self.get(offset)) {
            let copy = |to: SlotMut<T>| {
                *to.entry = *from.entry;
                to.tail.get_mut(..from.tail.len()).ok_or(Errno::INVAL)?.copy_from_slice(from.tail);
                Ok(())
            };
            other.stage(Errno::INVAL, copy).inspect_err(|_| other.discard())?;
        }
        other.publish();
        self.advance(waiting);
        Ok(())
    }

    /// # Safety
    /// `index` must be masked, and that of an entry whose publication an acquiring load has seen.
    #[inline]
    unsafe fn slot(&self, index: u32) -> Slot<'_, T> {
        #[cfg(loom)]
        self.memory.model.read(index);
        // SAFETY: the producer leaves the slot alone until it is given back, which needs `self`.
        // Any bytes are a valid entry.
        unsafe {
            let (entry, tail) = self.memory.slot(index);
            Slot { entry: &*entry, tail: &*tail }
        }
    }
}
