//! A thread that is about to sleep on a completion channel first serves the lanes for a moment.
//!
//! An event that finds everyone asleep needs two wake-ups, the helper's and the program's. One that
//! comes while the thread lingers needs none.

use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use super::{Backoff, Lanes};
use crate::Device;
use crate::platform::Platform;
use crate::sys::Attendant;

/// Longer than a round trip to a peer that sleeps.
const LINGER: Duration = Duration::from_micros(60);

pub struct Lingerer {
    lanes: Arc<Lanes>,
    platform: Weak<Platform>,
    backoff: Backoff,
}

impl Lingerer {
    pub fn new(device: &Device) -> Self {
        let (lanes, platform) = (device.lanes.clone(), Arc::downgrade(&device.platform));
        Self { lanes, platform, backoff: Backoff::default() }
    }

    fn linger(&self, has_event: &dyn Fn() -> bool) -> bool {
        let end = Instant::now() + LINGER;
        loop {
            let now = Instant::now();
            for lane in self.lanes.open_lanes() {
                lane.activity.polls.add(1);
                lane.with(|engine| {
                    lane.activity.served.add(engine.serve().one_sided);
                    engine.tick(now);
                });
            }
            if has_event() || now >= end {
                return has_event();
            }
        }
    }
}

impl Attendant for Lingerer {
    fn attend(&self, has_event: &dyn Fn() -> bool) {
        let Some(platform) = self.platform.upgrade() else { return };
        if self.backoff.is_due() {
            platform.wakeup.begin_lingering();
            let has_come = self.linger(has_event);
            // Nobody kicks a helper that is not armed, so it must not sleep for long.
            platform.wakeup.unpark();
            if has_come {
                return self.backoff.note_success();
            }
            self.backoff.note_failure();
        }
        if platform.wakeup.end_lingering() {
            self.lanes.hand_over(&platform);
        }
    }
}
