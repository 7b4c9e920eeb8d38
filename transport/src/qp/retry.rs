//! When a requester asks again, and when it gives up.

use std::time::{Duration, Instant};

use super::{Attributes, Host, Silence, Status};

/// Probes wait at least this long, so that they rarely cross an answer.
const MIN_PATIENCE_NS: u32 = 120_000;
const MAX_PATIENCE_NS: u32 = 50_000_000;
/// NAKs that are obeyed without progress in between; after that only the timeout retries.
const MAX_FRUITLESS_NAKS: u8 = 8;
const RETRY_FOR_EVER: u8 = 7;

#[derive(Clone, Copy, Default)]
enum Timer {
    #[default]
    Stopped,
    /// Runs from the next look at the clock.
    Starting,
    Running {
        since: Instant,
        next_probe: Instant,
    },
    PauseStarting(Duration),
    /// The peer had no receive.
    PausedUntil(Instant),
}

pub(super) enum Action {
    Wait,
    /// Go on after a pause.
    Resume,
    /// Send the newest packet again, to draw an ACK or a NAK; perhaps the oldest too.
    Probe {
        oldest_too: bool,
    },
    GoBack,
}

/// Everything here but `patience_ns` starts afresh with each acknowledged packet.
#[derive(Default)]
pub(super) struct Retry {
    timer: Timer,
    timeouts: u8,
    rnr_naks: u8,
    naks: u8,
    probes: u8,
    /// A probe went out, and a second answer would show that it was needless.
    doubts_probe: bool,
    /// How much longer than the minimum the first probe waits.
    patience_ns: u32,
}

impl Retry {
    #[inline]
    pub fn is_stopped(&self) -> bool {
        matches!(self.timer, Timer::Stopped)
    }

    #[inline]
    pub fn is_paused(&self) -> bool {
        matches!(self.timer, Timer::PauseStarting(_) | Timer::PausedUntil(_))
    }

    /// The peer has been silent for several probes.
    #[inline]
    pub fn is_stalled(&self) -> bool {
        self.probes > 4 || self.timeouts > 0
    }

    #[inline]
    pub fn is_recovering(&self) -> bool {
        self.naks > 0
    }

    #[inline]
    pub fn sent(&mut self) {
        if self.is_stopped() {
            self.timer = Timer::Starting;
        }
    }

    #[inline]
    pub fn progressed(&mut self, more_in_flight: bool) {
        *self = Self {
            timer: if more_in_flight { Timer::Starting } else { Timer::Stopped },
            doubts_probe: self.probes > 0 || self.doubts_probe && more_in_flight,
            patience_ns: self.patience_ns - (self.patience_ns >> 6),
            ..Self::default()
        };
    }

    pub fn saw_duplicate_answer(&mut self) {
        if std::mem::take(&mut self.doubts_probe) {
            self.patience_ns = (2 * self.patience_ns + MIN_PATIENCE_NS).min(MAX_PATIENCE_NS);
        }
    }

    /// The peer reported a gap. Says whether to go back now.
    pub fn saw_gap(&mut self, attributes: &Attributes) -> Result<bool, Status> {
        if attributes.retry_count == 0 {
            return Err(Status::RetriesExceeded);
        }
        self.doubts_probe = false;
        self.naks = self.naks.saturating_add(1);
        Ok(self.naks <= MAX_FRUITLESS_NAKS && !self.is_paused())
    }

    pub fn saw_rnr_nak(&mut self, code: u8, attributes: &Attributes) -> Result<(), Status> {
        if self.is_paused() {
            return Ok(());
        }
        let mut pause = rnr_pause(code);
        if attributes.rnr_retry != RETRY_FOR_EVER {
            if self.rnr_naks >= attributes.rnr_retry {
                return Err(Status::RnrRetriesExceeded);
            }
        } else if attributes.is_near {
            // No count can run out, so nobody can tell an early retry from a late NAK.
            pause = pause.min(Duration::from_micros(8 << self.rnr_naks.min(20)));
        }
        *self = Self {
            timer: Timer::PauseStarting(pause),
            rnr_naks: self.rnr_naks.saturating_add(1),
            patience_ns: self.patience_ns,
            ..Self::default()
        };
        Ok(())
    }

    pub fn handle_time(
        &mut self,
        now: Instant,
        attributes: &Attributes,
        host: &mut impl Host,
    ) -> Result<Action, Status> {
        let (since, next_probe) = match self.timer {
            Timer::Running { since, next_probe } => (since, next_probe),
            Timer::PausedUntil(end) if now >= end => {
                self.timer = Timer::Stopped;
                return Ok(Action::Resume);
            }
            _ => return Ok(Action::Wait),
        };
        let Some(timeout) = attributes.ack_timeout() else { return Ok(Action::Wait) };
        if now >= since + timeout {
            self.timer = Timer::Starting;
            match host.silence(since) {
                Silence::Unread => return Ok(Action::Wait),
                Silence::Unexplained => {}
                Silence::Loss if self.timeouts < attributes.retry_count => self.timeouts += 1,
                Silence::Loss => return Err(Status::RetriesExceeded),
            }
            self.naks = 0;
            return Ok(Action::GoBack);
        }
        if now < next_probe {
            return Ok(Action::Wait);
        }
        let oldest_too = self.probes > 0 || self.is_recovering();
        self.probes = self.probes.saturating_add(1);
        self.timer = Timer::Running { since, next_probe: now + self.probe_delay() };
        let probes = attributes.retry_count > 0 && host.silence(since) == Silence::Loss;
        Ok(if probes { Action::Probe { oldest_too } } else { Action::Wait })
    }

    /// Starts a timer that waited for the clock, and says when it ends.
    pub fn deadline(&mut self, now: Instant, attributes: &Attributes) -> Option<Instant> {
        self.timer = match self.timer {
            Timer::Starting => Timer::Running { since: now, next_probe: now + self.probe_delay() },
            Timer::PauseStarting(pause) => Timer::PausedUntil(now + pause),
            timer => timer,
        };
        match self.timer {
            Timer::Running { since, next_probe } => {
                attributes.ack_timeout().map(|timeout| next_probe.min(since + timeout))
            }
            Timer::PausedUntil(end) => Some(end),
            _ => None,
        }
    }

    fn probe_delay(&self) -> Duration {
        Duration::from_nanos(u64::from(MIN_PATIENCE_NS + self.patience_ns) << self.probes.min(24))
    }
}

/// IBTA volume 1, table 45: from 10 µs the times grow by turns to 1.5 and 2 times a power of two,
/// and code 0 comes after 31.
fn rnr_pause(code: u8) -> Duration {
    let tens = match if code == 0 { 32 } else { code } {
        1 => 1,
        even if even % 2 == 0 => 1 << (even / 2),
        odd => 3 << (odd / 2 - 1),
    };
    Duration::from_micros(10 * tens)
}

#[test]
fn rnr_codes_have_their_times() {
    let times = [(1, 10), (2, 20), (3, 30), (5, 60), (12, 640), (31, 491_520), (0, 655_360)];
    for (code, micros) in times {
        assert_eq!(rnr_pause(code), Duration::from_micros(micros));
    }
}
