//! What loom watches in place of a ring's mapped header and slots.

use loom::cell::UnsafeCell;

use crate::sync::AtomicU32;

pub(super) struct Model {
    pub(super) indices: [AtomicU32; 2],
    slots: Vec<UnsafeCell<()>>,
}

impl Model {
    pub(super) fn new(slots: usize) -> Self {
        Self {
            indices: Default::default(),
            slots: (0..slots).map(|_| UnsafeCell::new(())).collect(),
        }
    }

    pub(super) fn read(&self, index: u32) {
        self.slots[index as usize % self.slots.len()].with(|_| ());
    }

    pub(super) fn write(&self, index: u32) {
        self.slots[index as usize % self.slots.len()].with_mut(|_| ());
    }
}
