//! What a thread does for the device when it polls a CQ.

use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use kernel_abi::backend::Progress;

use super::pacing::Pace;
use super::{Lane, Lanes};
use crate::engine::Work;
use crate::platform::Platform;

/// Every so many polls the thread reads the clock, and does what is too dear for each one.
const CHORES_INTERVAL: u32 = 32;
/// After so many empty polls no reply is coming to bring an ACK, so the ACK's own word is read.
const REPLY_POLLS: u32 = 24;
const ACK_INTERVAL: u32 = 8;
/// Looking at a reader's position costs the reader a cache miss, so only an idle thread does it.
const WATCH_AFTER: Duration = Duration::from_micros(1);
/// Every so many rounds of chores the thread looks whether other threads' lanes are still polled.
const ADOPTION_INTERVAL: u32 = 64;

pub struct CqPoller {
    lanes: Arc<Lanes>,
    /// A bit for each lane that has a QP of this CQ.
    members: AtomicU32,
}

impl CqPoller {
    pub fn new(lanes: Arc<Lanes>) -> Self {
        Self { lanes, members: AtomicU32::new(0) }
    }

    pub fn first_lane(&self) -> Option<u8> {
        self.members().next()
    }

    pub fn add_lane(&self, lane: u8) {
        self.members.fetch_or(1 << lane, Relaxed);
    }

    #[inline]
    fn members(&self) -> impl Iterator<Item = u8> {
        let mut members = self.members.load(Relaxed);
        std::iter::from_fn(move || {
            let lane = (members != 0).then(|| members.trailing_zeros() as u8);
            members &= members.wrapping_sub(1);
            lane
        })
    }

    /// The program is about to sleep until an event: from here on the helper takes over.
    pub fn hand_over(&self, platform: &Platform) {
        platform.wakeup.watch(platform.port.netdev().is_some());
        for lane in self.lanes.open_lanes() {
            let is_unfinished = lane.with(|engine| (0..4).all(|_| engine.serve().steps > 0));
            if is_unfinished == Some(true) {
                platform.wakeup.kick();
            }
        }
    }

    #[cold]
    fn do_chores(&self, lane: &Lane, polls: u32) {
        let now = Instant::now();
        let mut is_busy = polls.wrapping_sub(lane.activity.busy_at.load(Relaxed)) < CHORES_INTERVAL;
        Pace::of_this_thread(|pace| {
            if lane.poller.load(Relaxed) != pace.thread() {
                lane.poller.store(pace.thread(), Relaxed);
            }
            let adopts = (polls / CHORES_INTERVAL).is_multiple_of(ADOPTION_INTERVAL);
            let watches = !is_busy && pace.idle_for(now) >= WATCH_AFTER;
            for other in self.lanes.open_lanes() {
                let poller = other.poller.load(Relaxed);
                if poller == pace.thread() || poller == 0 || adopts && is_abandoned(other) {
                    is_busy |= look_after(other, !std::ptr::eq(other, lane), watches, now);
                }
            }
            pace.round(now, is_busy);
        });
    }
}

/// A lane that nobody polls would otherwise wait for the helper's nap to end.
fn is_abandoned(lane: &Lane) -> bool {
    let polls = lane.activity.polls.get();
    let is_abandoned = lane.activity.seen_at.swap(polls, Relaxed) == polls;
    if is_abandoned {
        lane.poller.store(0, Relaxed);
    }
    is_abandoned
}

/// Says whether there was work.
fn look_after(lane: &Lane, serves: bool, watches: bool, now: Instant) -> bool {
    let work = lane.try_with(|engine| {
        let mut work = if serves { engine.serve() } else { Work::default() };
        if engine.is_tick_due(now) {
            work.steps += engine.collect_acks();
            engine.tick(now);
        }
        if watches {
            engine.watch_readers(now);
        }
        work
    });
    work.inspect(|work| note_work(lane, *work)).is_some_and(|work| work.steps > 0)
}

#[inline]
fn note_work(lane: &Lane, work: Work) {
    if work.steps > 0 {
        lane.activity.busy_at.store(lane.activity.polls.get(), Relaxed);
        lane.activity.served.add(work.one_sided);
        lane.activity.lone_writes.add(work.has_lone_write.into());
    }
}

impl Progress for CqPoller {
    fn progress(&self) {
        for lane in self.members().map(|lane| self.lanes.get(lane)) {
            let polls = lane.activity.polls.add(1);
            let empty_polls = polls.wrapping_sub(lane.activity.busy_at.load(Relaxed));
            let work = lane.with(|engine| {
                let mut work = if engine.may_have_work() { engine.poll() } else { Work::default() };
                if empty_polls >= REPLY_POLLS && empty_polls.is_multiple_of(ACK_INTERVAL) {
                    work.steps += engine.collect_acks();
                }
                work
            });
            note_work(lane, work.unwrap_or_default());
            if polls.is_multiple_of(CHORES_INTERVAL) {
                self.do_chores(lane, polls);
            }
        }
    }

    fn note_poll(&self) {
        let Some(lane) = self.first_lane().map(|lane| self.lanes.get(lane)) else { return };
        let polls = lane.activity.polls.get().wrapping_add(1);
        lane.activity.busy_at.store(polls, Relaxed);
        if polls.is_multiple_of(CHORES_INTERVAL) {
            self.progress();
        } else {
            lane.activity.polls.add(1);
            lane.activity.harvests.add(1);
        }
    }
}
