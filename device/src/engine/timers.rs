//! Lets time pass for the QPs that wait for something. The others cost nothing.

use std::time::{Duration, Instant};

use super::{Engine, Incoming, Qps};
use crate::link::shm::Inbound;

/// Timers are looked at no more often than this, and less often the more there are.
const TICK: Duration = Duration::from_micros(10);
const TICK_PER_TIMER: Duration = Duration::from_nanos(200);
/// A QP that waits for a link is looked after this often.
const WAITER_TICK: Duration = Duration::from_millis(1);

impl Engine {
    #[inline]
    pub fn is_tick_due(&self, now: Instant) -> bool {
        now >= self.next_tick
    }

    /// Runs the timers, and says when they need it again. Answers must have been read first.
    pub fn tick(&mut self, now: Instant) -> Option<Instant> {
        let next = self.next_of_poller();
        let Qps { table, common, .. } = &mut self.qps;
        if now < self.next_tick {
            let is_busy = !common.timed.is_empty()
                || common.egress.needs_attention()
                || self.rings.iter().any(Inbound::has_record);
            return is_busy.then_some(self.next_tick);
        }
        common.egress.near.peers_have_backlog = self.rings.iter().any(Inbound::has_backlog);
        let (mut deadline, mut index) = (None, 0);
        let mut note =
            |due: Option<Instant>| deadline = [deadline, due].into_iter().flatten().min();
        while let Some(&id) = common.timed.get(index) {
            let is_timed = Qps::find(table, id).is_some_and(|qp| {
                if qp.machine.needs_time() {
                    note(qp.step(common, Incoming::NONE, |qp, turn| qp.handle_time(now, turn)));
                }
                qp.parts.is_timed = qp.machine.needs_time();
                qp.parts.is_timed
            });
            if is_timed {
                index += 1;
            } else {
                common.timed.swap_remove(index);
            }
        }
        note(common.egress.handle_time(now));
        note(self.rings.iter().filter_map(|ring| ring.holds_until).filter(|&end| end > now).min());
        note(common.egress.has_waiters().then(|| now + WAITER_TICK));
        self.next_tick = now + TICK + TICK_PER_TIMER * common.timed.len() as u32;
        common.egress.flush(next);
        deadline
    }
}
