//! Lanes: independent engines, so that threads with their own CQs share no lock and no ring.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize};

use crossbeam_utils::CachePadded;
use kernel_abi::backend::Doorbell;
use kernel_abi::lock::SpinLock;
use rustix::io::Errno;

use crate::engine::Engine;
use crate::platform::Platform;
use crate::presence::MAX_LANES;

#[derive(Default)]
pub struct Lane {
    /// Present from the lane's first use until the device closes.
    engine: CachePadded<SpinLock<Option<Engine>>>,
    pub(super) activity: CachePadded<Activity>,
    /// The thread that last polled here, or zero.
    pub(super) poller: CachePadded<AtomicUsize>,
}

/// What the program has been doing. The counts are hints, and a race may lose one.
#[derive(Default)]
pub(super) struct Activity {
    pub polls: Tally,
    /// The polls that found their CQ with completions in it, and so served nobody.
    pub harvests: Tally,
    pub posts: Tally,
    /// One-sided requests that a polling thread served.
    pub served: Tally,
    /// WRITEs that came over the wire by themselves.
    pub lone_writes: Tally,
    /// Replies by WRITE that a polling thread waited for, and saw.
    pub awaited_writes: Tally,
    /// The latest post will probably be answered by a WRITE.
    pub is_write_due: AtomicBool,
    /// The count of polls when the lane last had work.
    pub busy_at: AtomicU32,
    /// The count of polls when another lane's thread last looked.
    pub seen_at: AtomicU32,
}

#[derive(Default)]
pub(super) struct Tally(AtomicU32);

impl Tally {
    #[inline]
    pub fn get(&self) -> u32 {
        self.0.load(Relaxed)
    }

    /// Returns the new count.
    #[inline]
    pub fn add(&self, amount: u32) -> u32 {
        let count = self.get().wrapping_add(amount);
        self.0.store(count, Relaxed);
        count
    }
}

impl Lane {
    /// `None` once the device has closed.
    #[inline(always)]
    pub fn with<R>(&self, run: impl FnOnce(&mut Engine) -> R) -> Option<R> {
        self.engine.lock().as_mut().map(run)
    }

    /// Keeps the engine from running.
    pub fn hold(&self) -> impl Sized {
        self.engine.lock()
    }

    /// Also `None` if another thread is at work here.
    pub fn try_with<R>(&self, run: impl FnOnce(&mut Engine) -> R) -> Option<R> {
        self.engine.try_lock()?.as_mut().map(run)
    }

    pub fn command<R>(&self, run: impl FnOnce(&mut Engine) -> io::Result<R>) -> io::Result<R> {
        self.with(run).unwrap_or(Err(Errno::IO.into()))
    }
}

#[derive(Default)]
pub struct Lanes {
    lanes: [Lane; MAX_LANES],
    /// Lanes open in order.
    open: AtomicUsize,
    assigned: AtomicUsize,
}

impl Lanes {
    #[inline]
    pub fn get(&self, lane: u8) -> &Lane {
        &self.lanes[usize::from(lane) % MAX_LANES]
    }

    pub fn open_lanes(&self) -> &[Lane] {
        &self.lanes[..self.open.load(Acquire)]
    }

    /// The lane whose turn it is to get a new group of queues. Calls must not overlap.
    pub fn assign(&self, platform: &Arc<Platform>) -> io::Result<u8> {
        let lane = self.assigned.load(Relaxed) % MAX_LANES;
        self.ensure_open(lane, platform)?;
        self.assigned.store(lane + 1, Relaxed);
        Ok(lane as u8)
    }

    /// Opens the lane after the last open one; any earlier one is left as it is.
    pub fn ensure_open(&self, lane: usize, platform: &Arc<Platform>) -> io::Result<()> {
        if lane == self.open.load(Acquire) {
            let engine = Engine::new(platform, lane as u8)?;
            *self.lanes[lane].engine.lock() = Some(engine);
            self.open.store(lane + 1, Release);
            // The helper has a new socket to watch.
            platform.wakeup.kick();
        }
        Ok(())
    }

    pub fn for_each(&self, mut run: impl FnMut(&mut Engine)) {
        for lane in self.open_lanes() {
            lane.with(&mut run);
        }
    }

    /// The program may be about to sleep until an event: from here on the helper takes over.
    pub fn hand_over(&self, platform: &Platform) {
        if !platform.wakeup.watch(platform.port.netdev().is_some()) {
            return;
        }
        let mut is_unfinished = false;
        self.for_each(|engine| is_unfinished |= (0..4).all(|_| engine.serve().steps > 0));
        if is_unfinished {
            platform.wakeup.kick();
        }
    }

    /// Returns when every step that was under way has ended.
    pub fn barrier(&self) {
        self.for_each(|_| {});
    }

    /// Lets go of everything, even if the program keeps its handles.
    pub fn close(&self) {
        self.open_lanes().iter().for_each(|lane| drop(lane.engine.lock().take()));
    }
}

/// The doorbell of the built-in device runs the requester in the posting thread.
pub struct QpDoorbell {
    pub lanes: Arc<Lanes>,
    pub lane: u8,
    pub qpn: u32,
}

impl Doorbell for QpDoorbell {
    fn ring_send(&self) {
        let lane = self.lanes.get(self.lane);
        lane.activity.posts.add(1);
        lane.activity.busy_at.store(lane.activity.polls.get(), Relaxed);
        lane.with(|engine| {
            engine.doorbell(self.qpn);
            lane.activity.is_write_due.store(engine.write_replies.is_due(), Relaxed);
        });
    }

    fn flush_receives(&self) {
        self.lanes.get(self.lane).with(|engine| engine.doorbell(self.qpn));
    }
}
