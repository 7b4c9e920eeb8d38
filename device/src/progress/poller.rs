//! What a thread does for the device when it polls a CQ.

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use kernel_abi::backend::Progress;

use super::Lane;
use super::pacing::Pace;
use crate::engine::{Engine, Work};
use crate::queues::CompletionQueue;

/// Every so many polls the thread reads the clock, and does what is too dear for each one.
const CHORES_INTERVAL: u32 = 32;
/// Looking at a reader's position costs the reader a cache miss, so only an idle thread does it.
const WATCH_AFTER: Duration = Duration::from_micros(1);
/// Every so many rounds of chores the thread looks whether other threads' lanes are still polled.
const ADOPTION_INTERVAL: u32 = 64;
/// Longer than a peer's helper may keep the core from its program.
const REPLY_PATIENCE: Duration = Duration::from_micros(120);
/// A reply that takes longer to copy loses little by waiting for the helper.
const LONGEST_REPLY: Duration = Duration::from_millis(4);

impl CompletionQueue {
    /// Serves the lane until the WRITE that answers the latest post has come, or seems not to.
    #[cold]
    fn await_write(&self, lane: &Lane) {
        lane.activity.is_write_due.store(false, Relaxed);
        let start = Instant::now();
        let mut latest_sign = start;
        while let Some(Some(work)) = lane.with(Engine::poll_for_reply) {
            let (polls, now) = (lane.activity.polls.add(1), Instant::now());
            note_work(lane, work);
            if work.is_mid_message {
                latest_sign = now;
            } else if work.writes > 0 {
                break;
            }
            if now > latest_sign + REPLY_PATIENCE || now > start + LONGEST_REPLY {
                lane.with(|engine| engine.write_replies.give_up());
                return self.hand_over();
            }
            if polls.is_multiple_of(CHORES_INTERVAL) {
                self.do_chores(lane, polls);
            }
        }
        lane.activity.awaited_writes.add(1);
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
            let fed = lane.try_with(|engine| engine.fed_lanes()).unwrap_or_default();
            for (index, other) in self.lanes.open_lanes().iter().enumerate() {
                let mut poller = other.poller.load(Relaxed);
                // Other threads then leave alone a lane that only this one's requests keep busy.
                if poller == 0 && fed & 1 << index != 0 {
                    poller = pace.thread();
                    other.poller.store(poller, Relaxed);
                }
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

impl Progress for CompletionQueue {
    fn progress(&self, drained_at: u32) -> u32 {
        let is_empty = self.pushed() == drained_at;
        if is_empty {
            self.found_empty_at.store(drained_at, Relaxed);
        }
        for lane in self.lanes().map(|lane| self.lanes.get(lane)) {
            let activity = &lane.activity;
            let polls = activity.polls.add(1);
            let has_chores = polls.is_multiple_of(CHORES_INTERVAL);
            if !is_empty {
                activity.busy_at.store(polls, Relaxed);
                if activity.is_write_due.load(Relaxed) {
                    self.await_write(lane);
                }
                if !has_chores {
                    activity.harvests.add(1);
                    continue;
                }
            }
            let empty_polls = polls.wrapping_sub(activity.busy_at.load(Relaxed));
            lane.with(
                #[inline(always)]
                |engine| {
                    if engine.may_have_work() {
                        note_work(lane, engine.poll());
                    }
                    if engine.is_ack_due(empty_polls) {
                        note_work(lane, Work { steps: engine.collect_acks(), ..Work::default() });
                    }
                },
            );
            if has_chores {
                self.do_chores(lane, polls);
            }
            if activity.is_write_due.load(Relaxed) && self.pushed() != drained_at {
                self.await_write(lane);
            }
        }
        self.pushed()
    }
}
