//! What a lane counts. The numbers live in shared memory, where the agent sums them.

use std::ops::AddAssign;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use serde::{Deserialize, Serialize};
pub use transport::DropReason;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Counter {
    PacketsSent,
    BytesSent,
    PacketsReceived,
    BytesReceived,
    /// Times that a requester went back to send packets again.
    Retransmissions,
    RnrNaksReceived,
    ErrorCompletions,
}

impl Counter {
    pub const ALL: [(Self, &str); 7] = [
        (Self::PacketsSent, "packets_sent"),
        (Self::BytesSent, "bytes_sent"),
        (Self::PacketsReceived, "packets_received"),
        (Self::BytesReceived, "bytes_received"),
        (Self::Retransmissions, "retransmissions"),
        (Self::RnrNaksReceived, "rnr_naks_received"),
        (Self::ErrorCompletions, "error_completions"),
    ];
}

/// Written by one thread at a time, so counting takes no locked instruction.
#[derive(Default)]
#[repr(C, align(128))]
pub struct Counters {
    counts: [AtomicU64; Counter::ALL.len()],
    drops: [AtomicU64; DropReason::ALL.len()],
}

impl Counters {
    #[inline]
    pub fn add(&self, counter: Counter, amount: u64) {
        advance(&self.counts[counter as usize], amount);
    }

    #[inline]
    pub fn get(&self, counter: Counter) -> u64 {
        self.counts[counter as usize].load(Relaxed)
    }

    pub fn count_drop(&self, reason: DropReason) {
        advance(&self.drops[reason as usize], 1);
    }

    pub fn totals(&self) -> Totals {
        Totals {
            counts: self.counts.each_ref().map(|count| count.load(Relaxed)),
            drops: self.drops.each_ref().map(|count| count.load(Relaxed)),
        }
    }
}

#[inline]
fn advance(count: &AtomicU64, amount: u64) {
    count.store(count.load(Relaxed).wrapping_add(amount), Relaxed);
}

/// A reading of [`Counters`], or the sum of several.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Totals {
    counts: [u64; Counter::ALL.len()],
    drops: [u64; DropReason::ALL.len()],
}

impl Totals {
    pub fn get(&self, counter: Counter) -> u64 {
        self.counts[counter as usize]
    }

    pub fn dropped(&self, reason: DropReason) -> u64 {
        self.drops[reason as usize]
    }
}

impl AddAssign for Totals {
    fn add_assign(&mut self, other: Self) {
        let sums = self.counts.iter_mut().chain(&mut self.drops);
        for (sum, more) in sums.zip(other.counts.iter().chain(&other.drops)) {
            *sum = sum.wrapping_add(*more);
        }
    }
}
