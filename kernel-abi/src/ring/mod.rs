//! rxe's single-producer, single-consumer ring.
//!
//! Indices are stored masked and one slot stays empty. Each side keeps its own index and a copy of
//! the other's, which it reloads only when the copy says full or empty, and publishes once a batch.

mod consumer;
mod history;
#[cfg(all(test, loom))]
mod loom_tests;
mod memory;
#[cfg(loom)]
mod model;
mod producer;
#[cfg(all(test, not(loom)))]
mod tests;

use zerocopy::{FromBytes, Immutable, IntoBytes};

pub use consumer::{Consumer, Slot};
pub(crate) use history::History;
pub use memory::{CONSUMER_OFFSET, PRODUCER_OFFSET, SLOTS_OFFSET};
pub use producer::{Producer, SlotMut};

use crate::Result;
use crate::rxe::{Cqe, RecvWqe, SendWqe};

/// What a slot starts with.
///
/// # Safety
/// The type's alignment is 8, which is also what the SGEs behind it need.
pub unsafe trait Entry: FromBytes + IntoBytes + Immutable + Copy {}

// SAFETY: a `repr(C)` structure whose widest field is a `u64`.
unsafe impl Entry for SendWqe {}
// SAFETY: as above.
unsafe impl Entry for RecvWqe {}
// SAFETY: as above.
unsafe impl Entry for Cqe {}

/// A ring in private memory for at least `entries` entries, each with room for at least
/// `tail_bytes` of SGEs or inline data.
pub fn anonymous<T: Entry>(entries: u32, tail_bytes: usize) -> Result<(Producer<T>, Consumer<T>)> {
    let memory = memory::Memory::anonymous(entries, tail_bytes)?;
    Ok((Producer::new(memory.share()), Consumer::new(memory)))
}
