//! When a polling thread gives up its core, and how.
//!
//! If its peer shares the core, spinning costs a whole time slice for each hop. If nobody does,
//! yielding is a needless system call. And a neighbour that never yields keeps the core for a whole
//! slice, whereas a sleeper gets it back at once. How long the last yield took tells which it is.

use std::cell::Cell;
use std::time::{Duration, Instant};

/// A yield that takes longer than this let another thread run.
const LONE_YIELD: Duration = Duration::from_micros(2);
/// One that takes longer than this lost the core to a thread that keeps it.
const LOST_YIELD: Duration = Duration::from_micros(900);
/// Two of those among so many show a neighbour. One alone may have been the hypervisor's doing.
const LOSS_MEMORY: u8 = 4;
/// After that the thread dozes instead, for this long.
const DOZING_SPELL: Duration = Duration::from_millis(200);
const DOZE: Duration = Duration::from_micros(1);
const FIRST_PATIENCE: Duration = Duration::from_nanos(250);
const MOST_PATIENCE: Duration = Duration::from_micros(64);
/// A thread whose rounds are further apart has other work between its polls.
const LONGEST_ROUND: Duration = Duration::from_micros(100);

pub struct Pace {
    idle_since: Cell<Option<Instant>>,
    /// When the thread last had work, or got its core back.
    spins_since: Cell<Option<Instant>>,
    latest_round: Cell<Option<Instant>>,
    patience: Cell<Duration>,
    dozes_until: Cell<Option<Instant>>,
    /// Counts down from the latest lost yield, with each yield that lets another thread run.
    wariness: Cell<u8>,
}

thread_local! {
    static PACE: Pace = const {
        Pace {
            idle_since: Cell::new(None),
            spins_since: Cell::new(None),
            latest_round: Cell::new(None),
            patience: Cell::new(MOST_PATIENCE),
            dozes_until: Cell::new(None),
            wariness: Cell::new(0),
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

    /// Ends a round of polls, and gives way if it has been long enough since any found work.
    pub fn round(&self, now: Instant, was_busy: bool) {
        let previous = self.latest_round.replace(Some(now));
        if was_busy {
            self.idle_since.set(None);
            self.spins_since.set(None);
            return;
        }
        self.idle_since.set(self.idle_since.get().or(Some(now)));
        let since = self.spins_since.get().unwrap_or(now);
        self.spins_since.set(Some(since));
        if now.saturating_duration_since(since) < self.patience.get() {
            return;
        }
        if self.dozes_until.get().is_none_or(|end| now >= end) {
            self.yield_core(now);
        } else if previous.is_some_and(|previous| now < previous + LONGEST_ROUND) {
            std::thread::sleep(DOZE);
        }
        self.latest_round.set(Some(Instant::now()));
        self.spins_since.set(self.latest_round.get());
    }

    fn yield_core(&self, now: Instant) {
        std::thread::yield_now();
        let took = now.elapsed();
        if took <= LONE_YIELD {
            return self
                .patience
                .set((2 * self.patience.get()).clamp(FIRST_PATIENCE, MOST_PATIENCE));
        }
        self.patience.set(Duration::ZERO);
        if took <= LOST_YIELD {
            self.wariness.set(self.wariness.get().saturating_sub(1));
        } else if self.wariness.replace(LOSS_MEMORY) > 0 {
            self.dozes_until.set(Some(now + DOZING_SPELL));
            self.patience.set(MOST_PATIENCE);
        }
    }
}
