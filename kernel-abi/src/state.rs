//! A queue pair's state, shared between the threads that post and the device.

#![expect(clippy::disallowed_types, reason = "a forked child uses none of its parent's objects")]

use std::sync::OnceLock;

use crate::sync::{AtomicU32, Ordering, fence};
use crate::verbs::QpState;

/// The device writes it; posting threads read it. It starts in RESET.
///
/// Receive queues have no doorbell, so a receive that races the move to ERR needs a handshake.
/// The device calls [`set`](Self::set) and then drains the ring; the poster publishes and then
/// calls [`failed_after_post`](Self::failed_after_post). At least one sees the other's store,
/// because `set` waits for a poster that holds the queue's lock, and one that takes no lock fences.
#[derive(Default)]
pub struct StateCell {
    state: AtomicU32,
    wait_for_poster: OnceLock<Box<dyn Fn() + Send + Sync>>,
}

impl StateCell {
    /// `wait` must return once the thread that holds the receive queue's lock has let go.
    pub fn guard_receives(&self, wait: impl Fn() + Send + Sync + 'static) {
        self.wait_for_poster.get_or_init(|| Box::new(wait));
    }

    pub fn set(&self, state: QpState) {
        self.state.store(state as u32, Ordering::Release);
        fence(Ordering::SeqCst);
        if let (QpState::Error, Some(wait)) = (state, self.wait_for_poster.get()) {
            wait();
        }
    }

    pub fn get(&self) -> QpState {
        QpState::try_from(self.state.load(Ordering::Acquire)).unwrap_or(QpState::Error)
    }

    /// RTS and every later state queue sends, if only to flush them.
    #[inline]
    pub fn accepts_sends(&self) -> bool {
        self.state.load(Ordering::Relaxed) >= QpState::Rts as u32
    }

    #[inline]
    pub fn accepts_receives(&self) -> bool {
        self.state.load(Ordering::Relaxed) != QpState::Reset as u32
    }

    /// Whether receives that were just published need the device's attention to be flushed.
    #[inline]
    pub fn failed_after_post(&self, took_lock: bool) -> bool {
        if !took_lock {
            fence(Ordering::SeqCst);
        }
        self.state.load(Ordering::Relaxed) == QpState::Error as u32
    }
}
