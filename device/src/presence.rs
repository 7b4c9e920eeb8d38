//! The page that a process shows to its peers and to the agent.

use std::sync::atomic::AtomicU32;

use crossbeam_utils::CachePadded;

use crate::counters::{Counters, Totals};
use crate::sys::shared::Shareable;

pub const MAX_LANES: usize = 8;

#[repr(C)]
pub struct Presence {
    /// Set while the helper sleeps and wants to be woken for a packet.
    pub armed: CachePadded<AtomicU32>,
    pub lanes: [Counters; MAX_LANES],
}

// SAFETY: it holds only atomic integers.
#[allow(unsafe_code)]
unsafe impl Shareable for Presence {}

impl Presence {
    pub fn totals(&self) -> Totals {
        let mut sum = Totals::default();
        self.lanes.iter().for_each(|lane| sum += lane.totals());
        sum
    }
}
