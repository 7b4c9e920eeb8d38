//! The wake-up protocol between whoever publishes work and the helper that may be asleep.
//!
//! Each side writes, fences, then reads what the other wrote. So either the helper finds the work
//! before it sleeps, or the publisher finds it armed.

use super::atomic::Ordering::{Relaxed, SeqCst};
use super::atomic::{AtomicU32, fence};

#[derive(Default)]
#[repr(transparent)]
pub struct Armed(AtomicU32);

impl Armed {
    /// Asks for a kick. The caller must look for work afterwards, and only then sleep.
    pub fn arm(&self) {
        self.0.store(1, Relaxed);
        fence(SeqCst);
    }

    pub fn disarm(&self) {
        self.0.store(0, Relaxed);
    }

    /// The publisher's half of the protocol.
    #[inline]
    pub fn needs_kick_after_publishing(&self) -> bool {
        fence(SeqCst);
        self.needs_kick()
    }

    /// May miss a helper that is arming just now. Only one caller is told to kick.
    #[inline]
    pub fn needs_kick(&self) -> bool {
        self.0.load(Relaxed) != 0 && self.0.swap(0, Relaxed) != 0
    }
}
