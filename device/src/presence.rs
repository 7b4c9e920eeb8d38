//! The page that a process shows to its peers and to the agent.

use std::sync::atomic::{AtomicU32, AtomicU64};

use crossbeam_utils::CachePadded;

use crate::counters::{Counters, Totals};
use crate::link::direct::Board;
use crate::progress::Armed;
use crate::sys::shared::Shareable;

pub const MAX_LANES: usize = 8;

#[repr(C)]
pub struct Presence {
    /// Set while the helper sleeps and wants to be woken for a packet.
    pub armed: CachePadded<Armed>,
    /// Not zero while no thread is looking at the rings, so that a request would wait for a wake-up.
    pub is_unattended: CachePadded<AtomicU32>,
    /// Tells capture files apart, so that a packet between two writers of one is recorded once.
    pub capture_id: AtomicU64,
    pub permits: Board,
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
