//! A queue pair's state, shared between the threads that post and the device.

use crate::sync::{AtomicU32, Ordering, fence};
use crate::verbs::QpState;

/// The device writes it; posting threads read it. It starts in RESET.
///
/// Receive queues have no doorbell, so a receive that races the move to ERR needs a handshake.
/// The device calls [`set`](Self::set) and then drains the ring; the poster publishes and then
/// calls [`failed_after_post`](Self::failed_after_post). Each has a full fence in between, so at
/// least one sees the other's store.
#[derive(Debug, Default)]
pub struct StateCell(AtomicU32);

impl StateCell {
    pub fn set(&self, state: QpState) {
        self.0.store(state as u32, Ordering::Release);
        fence(Ordering::SeqCst);
    }

    pub fn get(&self) -> QpState {
        QpState::try_from(self.0.load(Ordering::Acquire)).unwrap_or(QpState::Error)
    }

    /// RTS and every later state queue sends, if only to flush them.
    #[inline]
    pub fn accepts_sends(&self) -> bool {
        self.0.load(Ordering::Relaxed) >= QpState::Rts as u32
    }

    #[inline]
    pub fn accepts_receives(&self) -> bool {
        self.0.load(Ordering::Relaxed) != QpState::Reset as u32
    }

    /// Whether receives that were just published need the device's attention to be flushed.
    #[inline]
    pub fn failed_after_post(&self) -> bool {
        fence(Ordering::SeqCst);
        self.0.load(Ordering::Relaxed) == QpState::Error as u32
    }
}
