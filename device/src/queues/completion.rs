//! A completion queue, as the lanes fill it.

use std::sync::Arc;
use std::time::Duration;

use kernel_abi::Result;
use kernel_abi::backend::{CqEvents, CqInit};
use kernel_abi::lock::SpinLock;
use kernel_abi::ring::{self, Consumer, Producer};
use kernel_abi::rxe::{Cqe, Wc};
use kernel_abi::verbs::EventType;
use rustix::time::{ClockId, clock_gettime};

use super::{AsyncEvents, EventSource};
use crate::platform::Platform;

pub struct CompletionQueue {
    state: SpinLock<State>,
    timestamps: bool,
    ignores_overrun: bool,
    channel: Option<EventSource<u64>>,
    events: AsyncEvents,
    platform: Arc<Platform>,
}

struct State {
    ring: Producer<Cqe>,
    notify: Notify,
    has_overrun: bool,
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
        platform: Arc<Platform>,
    ) -> Result<(Self, Consumer<Cqe>)> {
        let (ring, consumer) = ring::anonymous(init.entries, 0)?;
        let state = SpinLock::new(State { ring, notify: Notify::Never, has_overrun: false });
        let (timestamps, ignores_overrun) = (init.timestamps, init.ignore_overrun);
        Ok((Self { state, timestamps, ignores_overrun, channel, events, platform }, consumer))
    }

    /// An error completion counts as solicited.
    #[inline(always)]
    pub fn push(&self, wc: Wc, solicited: bool) -> std::result::Result<(), Overrun> {
        let timestamp = if self.timestamps { clock().as_nanos() as u64 } else { 0 };
        let mut state = self.state.lock();
        if state.has_overrun || !state.ring.push(Cqe { wc, timestamp }) {
            return self.overrun(&mut state);
        }
        state.ring.publish();
        if state.notify >= if solicited { Notify::Solicited } else { Notify::Any } {
            state.notify = Notify::Never;
            drop(state);
            self.notify();
        }
        Ok(())
    }

    #[cold]
    fn notify(&self) {
        self.platform.wakeup.count_disarmed_cq();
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
            self.events.raise(EventType::CqErr);
        }
        Err(Overrun)
    }

    /// Says whether an event can follow.
    pub fn arm(&self, solicited_only: bool) -> bool {
        if self.channel.is_none() {
            return false;
        }
        let mut state = self.state.lock();
        if state.notify == Notify::Never {
            self.platform.wakeup.count_armed_cq();
        }
        state.notify =
            state.notify.max(if solicited_only { Notify::Solicited } else { Notify::Any });
        true
    }

    pub fn resize(&self, entries: u32, consumer: &mut Consumer<Cqe>) -> Result<()> {
        let (mut ring, new_consumer) = ring::anonymous(entries, 0)?;
        let mut state = self.state.lock();
        let waiting = consumer.refresh();
        if waiting > entries {
            return Err(refused!(
                INVAL,
                "resize_cq: it holds {waiting} completions, above {entries}"
            ));
        }
        consumer.move_into(&mut ring)?;
        let old = std::mem::replace(&mut state.ring, ring);
        drop(state);
        drop(old);
        *consumer = new_consumer;
        Ok(())
    }

    pub fn close(&self) -> CqEvents {
        if std::mem::replace(&mut self.state.lock().notify, Notify::Never) != Notify::Never {
            self.platform.wakeup.count_disarmed_cq();
        }
        let completion = self.channel.as_ref().map_or(0, |channel| channel.close());
        CqEvents { completion, asynchronous: self.events.close() }
    }
}
