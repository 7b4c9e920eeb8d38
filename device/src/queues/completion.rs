//! A completion queue, as the lanes fill it.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::{Arc, Weak};
use std::time::Duration;

use kernel_abi::Result;
use kernel_abi::backend::{CqEvents, CqInit};
use kernel_abi::ring::{self, Consumer, Producer};
use kernel_abi::rxe::{Cqe, Wc};
use kernel_abi::verbs::EventType;
use rustix::time::{ClockId, clock_gettime};

use super::lane_lock::LaneLock;
use super::{AsyncEvents, EventSource};
use crate::Device;
use crate::platform::Platform;
use crate::progress::Lanes;

pub struct CompletionQueue {
    state: LaneLock<State>,
    /// How many completions there have been.
    pushed: AtomicU32,
    /// What `pushed` was when a poll last found the queue empty.
    pub found_empty_at: AtomicU32,
    timestamps: bool,
    ignores_overrun: bool,
    channel: Option<EventSource<u64>>,
    /// A program may close its context and abandon the CQ, which must not keep the session open.
    platform: Weak<Platform>,
    pub lanes: Arc<Lanes>,
}

struct State {
    ring: Producer<Cqe>,
    notify: Notify,
    has_overrun: bool,
    /// Let go of on closing, so that an abandoned CQ holds no descriptor.
    events: Option<AsyncEvents>,
}

/// Which completion raises the next event. A request never lowers it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Notify {
    Never,
    Solicited,
    Any,
}

/// The completion was lost, and the queue takes no more.
pub struct Overrun;

/// The device's clock.
#[inline(never)]
pub fn clock() -> Duration {
    clock_gettime(ClockId::Monotonic).try_into().unwrap_or_default()
}

impl CompletionQueue {
    pub fn new(
        init: &CqInit,
        channel: Option<EventSource<u64>>,
        events: AsyncEvents,
        device: &Device,
    ) -> Result<(Self, Consumer<Cqe>)> {
        let (ring, consumer) = ring::anonymous(init.entries, 0)?;
        let queue = Self {
            state: LaneLock::new(State {
                ring,
                notify: Notify::Never,
                has_overrun: false,
                events: Some(events),
            }),
            pushed: AtomicU32::new(0),
            found_empty_at: AtomicU32::new(0),
            timestamps: init.timestamps,
            ignores_overrun: init.ignore_overrun,
            channel,
            platform: Arc::downgrade(&device.platform),
            lanes: device.lanes.clone(),
        };
        Ok((queue, consumer))
    }

    /// The lanes that have queues which complete here.
    #[inline(always)]
    pub fn lanes(&self) -> impl Iterator<Item = u8> + use<> {
        let mut users = self.state.users();
        std::iter::from_fn(move || {
            let lane = (users != 0).then(|| users.trailing_zeros() as u8);
            users &= users.wrapping_sub(1);
            lane
        })
    }

    pub fn add_lane(&self, lane: u8) {
        self.state.add_user(&self.lanes, lane);
    }

    /// All of these are in the ring, or have been.
    #[inline(always)]
    pub fn pushed(&self) -> u32 {
        self.pushed.load(Acquire)
    }

    /// See [`Lanes::hand_over`].
    pub fn hand_over(&self) {
        self.platform.upgrade().inspect(|platform| self.lanes.hand_over(platform));
    }

    pub fn pushed_since_found_empty(&self) -> u32 {
        self.pushed().wrapping_sub(self.found_empty_at.load(Relaxed))
    }

    /// For an engine. An error completion counts as solicited.
    #[inline(always)]
    pub fn push(&self, wc: Wc, solicited: bool) -> std::result::Result<(), Overrun> {
        let timestamp = if self.timestamps { clock().as_nanos() as u64 } else { 0 };
        let mut state = self.state.lock_in_lane();
        if state.has_overrun || !state.ring.push(Cqe { wc, timestamp }) {
            return self.overrun(&mut state);
        }
        state.ring.publish();
        self.pushed.store(self.pushed.load(Relaxed).wrapping_add(1), Release);
        if state.notify >= if solicited { Notify::Solicited } else { Notify::Any } {
            state.notify = Notify::Never;
            drop(state);
            self.notify();
        }
        Ok(())
    }

    #[cold]
    fn notify(&self) {
        self.platform.upgrade().inspect(|platform| platform.wakeup.count_disarmed_cq());
        self.channel.iter().for_each(|channel| channel.raise());
    }

    #[cold]
    fn overrun(&self, state: &mut State) -> std::result::Result<(), Overrun> {
        if self.ignores_overrun {
            return Ok(());
        }
        if !std::mem::replace(&mut state.has_overrun, true) {
            let entries = state.ring.capacity();
            tracing::warn!("a CQ of {entries} entries overran: poll sooner, or make it larger");
            state.events.iter().for_each(|events| events.raise(EventType::CqErr));
        }
        Err(Overrun)
    }

    /// Says whether an event can follow.
    pub fn arm(&self, solicited_only: bool) -> bool {
        if self.channel.is_none() {
            return false;
        }
        let asked = if solicited_only { Notify::Solicited } else { Notify::Any };
        self.state.with(&self.lanes, |state| {
            if state.notify == Notify::Never {
                self.platform.upgrade().inspect(|platform| platform.wakeup.count_armed_cq());
            }
            state.notify = state.notify.max(asked);
        });
        true
    }

    pub fn resize(&self, entries: u32, consumer: &mut Consumer<Cqe>) -> Result<()> {
        let (mut ring, new_consumer) = ring::anonymous(entries, 0)?;
        self.state.with(&self.lanes, |state| {
            let held = consumer.refresh();
            if held > entries {
                return Err(refused!(
                    INVAL,
                    "resize_cq: it holds {held} completions, above {entries}"
                ));
            }
            consumer.move_into(&mut ring)?;
            std::mem::swap(&mut state.ring, &mut ring);
            Ok(())
        })?;
        *consumer = new_consumer;
        Ok(())
    }

    pub fn close(&self) -> CqEvents {
        let disarm = |state: &mut State| std::mem::replace(&mut state.notify, Notify::Never);
        if self.state.with(&self.lanes, disarm) != Notify::Never {
            self.platform.upgrade().inspect(|platform| platform.wakeup.count_disarmed_cq());
        }
        let completion = self.channel.as_ref().map_or(0, |channel| channel.close());
        let events = self.state.with(&self.lanes, |state| state.events.take());
        CqEvents { completion, asynchronous: events.map_or(0, |events| events.close()) }
    }
}
