//! The helper thread, which works when the program does not.
//!
//! While the program polls, the helper naps and peers make no system call. Otherwise it arms
//! itself, and sleeps until a kick, a packet or a timer.

use std::os::fd::{AsFd, AsRawFd, RawFd};
use std::time::{Duration, Instant};

use super::Lanes;
use crate::Device;
use crate::engine::Work;
use crate::presence::{Attendance, MAX_LANES};
use crate::sys::thread::{self, wait_readable};

const NAP: Duration = Duration::from_millis(1);
/// Timers can be this late; a finer sleep would cost every event more than it saves.
const SHORTEST_SLEEP: Duration = Duration::from_micros(200);
/// After this long with nothing going on, the helper stops ticking.
const PARK_AFTER: Duration = Duration::from_millis(20);
/// How long the helper looks for the next one-sided request while the program leaves the core free.
const SPIN: Duration = Duration::from_micros(60);
/// A long spell of work is broken off this often, for notices and timers.
const SPELL: Duration = Duration::from_micros(500);
/// Fewer polls than this between two looks serve nobody promptly.
const FEWEST_POLLS: u32 = 16;

/// The sums of all lanes' tallies.
#[derive(Clone, Copy, Default)]
struct Tallies {
    polls: u32,
    harvests: u32,
    posts: u32,
    served: u32,
    lone_writes: u32,
    awaited_writes: u32,
}

impl Tallies {
    fn of(lanes: &Lanes) -> Self {
        lanes.open_lanes().iter().fold(Self::default(), |sum, lane| Self {
            polls: sum.polls.wrapping_add(lane.activity.polls.get()),
            harvests: sum.harvests.wrapping_add(lane.activity.harvests.get()),
            posts: sum.posts.wrapping_add(lane.activity.posts.get()),
            served: sum.served.wrapping_add(lane.activity.served.get()),
            lone_writes: sum.lone_writes.wrapping_add(lane.activity.lone_writes.get()),
            awaited_writes: sum.awaited_writes.wrapping_add(lane.activity.awaited_writes.get()),
        })
    }

    fn since(self, earlier: Self) -> Self {
        Self {
            polls: self.polls.wrapping_sub(earlier.polls),
            harvests: self.harvests.wrapping_sub(earlier.harvests),
            posts: self.posts.wrapping_sub(earlier.posts),
            served: self.served.wrapping_sub(earlier.served),
            lone_writes: self.lone_writes.wrapping_sub(earlier.lone_writes),
            awaited_writes: self.awaited_writes.wrapping_sub(earlier.awaited_writes),
        }
    }

    fn is_still(self) -> bool {
        self.polls == 0 && self.posts == 0
    }
}

struct Helper<'a> {
    device: &'a Device,
    seen: Tallies,
    latest_activity: Instant,
    latest_post: Instant,
    latest_arming: Instant,
    /// Until then the helper stays armed, however much the program polls.
    needed_until: Instant,
}

/// What ended a sleep.
#[derive(Clone, Copy)]
struct Woken {
    has_work: bool,
    has_notice: bool,
}

/// Returns when the device closes.
pub fn run(device: &Device) {
    thread::prefer_short_slices();
    let now = Instant::now();
    let mut helper = Helper {
        device,
        seen: Tallies::default(),
        latest_activity: now,
        latest_post: now - PARK_AFTER,
        latest_arming: now,
        needed_until: now,
    };
    let mut woken = Woken { has_work: true, has_notice: true };
    while device.begin_round() {
        if woken.has_notice {
            woken.has_work |= device.read_notices();
        }
        woken = helper.round(woken.has_work);
    }
}

impl Helper<'_> {
    fn round(&mut self, was_called: bool) -> Woken {
        let wakeup = &self.device.platform.wakeup;
        wakeup.set_parked(false);
        let tallies = Tallies::of(&self.device.lanes);
        let program = tallies.since(std::mem::replace(&mut self.seen, tallies));
        let is_polling = program.polls.saturating_sub(program.harvests) >= FEWEST_POLLS;
        if !is_polling {
            wakeup.end_lingering();
        }
        let work = if was_called || !is_polling {
            self.work(program.is_still(), program.served > 0)
        } else {
            Work::default()
        };

        let now = Instant::now();
        if was_called || work.steps > 0 || !program.is_still() {
            self.latest_activity = now;
        }
        if program.posts > 0 {
            self.latest_post = now;
        }
        // A program that polls and then spins on its memory looks busy, but serves nothing. The wire
        // has no way to kick a napping helper, so there a lone WRITE is reason enough, for longer.
        if work.has_lone_write || program.lone_writes > 0 {
            self.needed_until = now + PARK_AFTER;
        } else if program.awaited_writes > 0 {
            self.needed_until = now;
        } else if work.one_sided > 0 && program.served == 0 {
            self.needed_until = self.needed_until.max(now + 2 * NAP);
        }
        let is_needed = now < self.needed_until;
        if is_polling && !is_needed && !self.is_awaited(now) {
            wakeup.attend();
            wakeup.set_watches_sockets(false);
            // A CQ armed since the last look would have lost its wake-up.
            if !self.is_awaited(now) {
                return self.sleep(Some(NAP), false);
            }
        }
        self.sleep_armed(now)
    }

    /// Whether a program that polls may yet go to sleep at any moment. UCX, for one, leaves a quiet
    /// CQ armed for good, and every packet for the others would then wake the helper.
    fn is_awaited(&mut self, now: Instant) -> bool {
        let wakeup = &self.device.platform.wakeup;
        if wakeup.take_request() {
            self.latest_arming = now;
        }
        wakeup.is_awaited() && now < self.latest_arming + PARK_AFTER
    }

    /// Serves the lanes until they are empty, or a little longer if the program is `still`.
    fn work(&self, is_still: bool, program_serves: bool) -> Work {
        let (mut total, start) = (Work::default(), Instant::now());
        let (mut latest_work, mut is_mid_message) = (start, false);
        if is_still {
            self.device.platform.wakeup.attend();
        }
        loop {
            let work = self.pass();
            total += work;
            let now = Instant::now();
            if work.steps > 0 {
                latest_work = now;
            }
            // The rest of a message is on its way, and a second wake-up might not get the core.
            is_mid_message = if work.steps > 0 { work.is_mid_message } else { is_mid_message };
            let has_core = is_still && Tallies::of(&self.device.lanes).since(self.seen).is_still();
            let expects_more = is_mid_message && !program_serves || has_core && total.one_sided > 0;
            let goes_on = has_core && work.steps > 0 || expects_more && now < latest_work + SPIN;
            if !goes_on || now > start + SPELL {
                return total;
            }
        }
    }

    fn pass(&self) -> Work {
        let mut work = Work::default();
        self.device.lanes.for_each(|engine| work += engine.serve_and_permit());
        work
    }

    fn sleep_armed(&mut self, now: Instant) -> Woken {
        let wakeup = &self.device.platform.wakeup;
        let may_park = now >= self.latest_activity + PARK_AFTER;
        wakeup.leave_unattended(match now < self.latest_post + PARK_AFTER {
            true => Attendance::AfterWakeUpAndTurn,
            false => Attendance::AfterWakeUp,
        });
        let (mut steps, mut deadline) = (0, (!may_park).then(|| now + NAP));
        self.device.lanes.for_each(|engine| {
            steps += engine.serve().steps;
            deadline = [deadline, engine.tick(now)].into_iter().flatten().min();
        });
        if steps > 0 {
            self.latest_activity = now;
            return self.sleep(Some(Duration::ZERO), true).or_work();
        }
        if deadline.is_none_or(|deadline| deadline > now + NAP) {
            // Whoever starts a timer from here on sees the flag; an earlier one shows as a post.
            wakeup.set_parked(true);
            self.device.lanes.barrier();
            if !Tallies::of(&self.device.lanes).since(self.seen).is_still() {
                deadline = Some(now + NAP);
            }
        }
        let timeout = deadline.map(|deadline| deadline.saturating_duration_since(now));
        self.sleep(timeout.map(|timeout| timeout.max(SHORTEST_SLEEP)), true)
    }

    fn sleep(&self, timeout: Option<Duration>, watches_sockets: bool) -> Woken {
        const NONE: RawFd = -1;
        let device = self.device;
        let mut descriptors = [NONE; 2 + MAX_LANES];
        descriptors[0] = device.platform.wakeup.as_fd().as_raw_fd();
        if !device.has_failed() {
            descriptors[1] = device.platform.session.notice_fd().as_raw_fd();
        }
        if watches_sockets && device.platform.port.netdev().is_some() {
            for (entry, lane) in descriptors[2..].iter_mut().zip(device.lanes.open_lanes()) {
                *entry = lane
                    .with(|engine| engine.socket().map(|fd| fd.as_raw_fd()))
                    .flatten()
                    .unwrap_or(NONE);
            }
        }
        let [is_kicked, has_notice, sockets @ ..] = wait_readable(descriptors, timeout);
        if is_kicked {
            let _ = rustix::io::read(&device.platform.wakeup, &mut [0; 8]);
        }
        Woken { has_work: is_kicked || sockets.contains(&true), has_notice }
    }
}

impl Woken {
    fn or_work(self) -> Self {
        Self { has_work: true, ..self }
    }
}
