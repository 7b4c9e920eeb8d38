//! A look back at receives that the kernel has consumed.

use super::Entry;
use super::memory::Memory;
use crate::rxe::RecvWqe;
use crate::sync::Ordering;

/// A slot keeps its content until it is posted to again, which a program that stays within the
/// queue's depth does only after it has polled the slot's completion.
pub(crate) struct History<T> {
    memory: Memory<T>,
    /// The slot whose completion is due next.
    cursor: u32,
}

impl<T: Entry> History<T> {
    pub(super) fn new(memory: Memory<T>) -> Self {
        Self { cursor: memory.consumer().load(Ordering::Relaxed), memory }
    }

    /// Expects no completion for what has been posted so far.
    pub(crate) fn skip_posted(&mut self) {
        self.cursor = self.memory.producer().load(Ordering::Relaxed);
    }
}

impl History<RecvWqe> {
    /// Where the buffer of a completed receive starts. This is a hint, not a pointer to trust.
    pub(crate) fn buffer_of(&mut self, wr_id: u64) -> Option<u64> {
        let (index, addr) = (0..=self.memory.mask).find_map(|distance| {
            let index = self.cursor.wrapping_add(distance) & self.memory.mask;
            // SAFETY: the index is masked.
            let (entry, tail) = unsafe { self.memory.slot(index) };
            // SAFETY: the slot is mapped and aligned. A poster may be overwriting it, so it is
            // copied, and any bytes are a valid entry.
            let entry = unsafe { entry.read_volatile() };
            let found = entry.wr_id == wr_id && entry.dma.num_sge > 0 && !tail.is_empty();
            // SAFETY: as above, and an SGE starts with its address.
            found.then(|| (index, unsafe { tail.cast::<u64>().read_volatile() }))
        })?;
        self.cursor = index.wrapping_add(1);
        Some(addr)
    }
}
