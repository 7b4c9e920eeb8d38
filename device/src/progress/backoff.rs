//! Spaces out a gamble that has lately been lost.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

const MOST_SKIPS: u32 = 256;

/// The counts are hints, and a race may lose one.
#[derive(Default)]
pub struct Backoff {
    skips_left: AtomicU32,
    skips: AtomicU32,
}

impl Backoff {
    /// Counts one occasion, and says whether to try on it.
    pub fn is_due(&self) -> bool {
        let skips_left = self.skips_left.load(Relaxed);
        self.skips_left.store(skips_left.saturating_sub(1), Relaxed);
        skips_left == 0
    }

    #[inline]
    pub fn note_success(&self) {
        self.skips.store(0, Relaxed);
    }

    pub fn note_failure(&self) {
        let skips = (2 * self.skips.load(Relaxed)).clamp(1, MOST_SKIPS);
        self.skips.store(skips, Relaxed);
        self.skips_left.store(skips, Relaxed);
    }
}
