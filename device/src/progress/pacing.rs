//! When a polling thread gives up its core.
//!
//! If its peer shares the core, spinning costs a whole time slice for each hop. If nobody does,
//! yielding is a needless system call. How long the last yield took tells which it is.

use std::cell::Cell;
use std::time::{Duration, Instant};

/// A yield that takes longer than this let another thread run.
const LONE_YIELD: Duration = Duration::from_micros(2);
const FIRST_PATIENCE: Duration = Duration::from_nanos(250);
const MOST_PATIENCE: Duration = Duration::from_micros(64);

pub struct Pace {
    idle_since: Cell<Option<Instant>>,
    latest_yield: Cell<Option<Instant>>,
    patience: Cell<Duration>,
}

thread_local! {
    static PACE: Pace = const {
        Pace {
            idle_since: Cell::new(None),
            latest_yield: Cell::new(None),
            patience: Cell::new(MOST_PATIENCE),
        }
    };
}

impl Pace {
    pub fn of_this_thread(run: impl FnOnce(&Self)) {
        PACE.with(run);
    }

    /// Never zero.
    pub fn thread(&self) -> usize {
        std::ptr::from_ref(self).addr()
    }

    pub fn idle_for(&self, now: Instant) -> Duration {
        self.idle_since.get().map_or(Duration::ZERO, |since| now.saturating_duration_since(since))
    }

    /// Ends a round of polls, and yields if it has been long enough since any found work.
    pub fn round(&self, now: Instant, was_busy: bool) {
        if was_busy {
            self.idle_since.set(None);
            self.latest_yield.set(None);
            return;
        }
        self.idle_since.set(self.idle_since.get().or(Some(now)));
        let since = self.latest_yield.get().or(self.idle_since.get()).unwrap_or(now);
        if now.saturating_duration_since(since) >= self.patience.get() {
            std::thread::yield_now();
            let after = Instant::now();
            self.latest_yield.set(Some(after));
            self.patience.set(match after.saturating_duration_since(now) > LONE_YIELD {
                true => Duration::ZERO,
                false => (2 * self.patience.get()).clamp(FIRST_PATIENCE, MOST_PATIENCE),
            });
        }
    }
}
