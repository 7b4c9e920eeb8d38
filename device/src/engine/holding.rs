//! UC and UD packets that wait in their ring for a program that has fallen behind.
//!
//! They are dropped if no receive is posted. But a sender here is as fast as memory, and a receiver
//! that loses its core for a millisecond would lose what hardware's pace lets it keep.

use std::time::{Duration, Instant};

use transport::qp::State;
use wire::{Extra, Opcode, Operation};

use super::{Qp, Qps};
use crate::link::shm::Inbound;

/// A program is behind if this many completions have come since it last found its CQ empty.
const BEHIND: u32 = 8;
/// Other QPs' packets wait behind the held one, so the wait has an end.
const LONGEST_HOLD: Duration = Duration::from_millis(80);

impl Qps {
    /// Whether the ring's next packet, an unreliable one, had better stay where it is.
    #[inline(never)]
    pub(super) fn holds_back(&mut self, ring: &mut Inbound, opcode: Opcode) -> bool {
        let takes_receive = match opcode.operation() {
            Operation::Send => opcode.is_first(),
            _ => opcode.extra() == Extra::Immediate,
        };
        let qp = ring.next_destination().filter(|_| takes_receive).and_then(|qpn| self.get(qpn));
        ring.holds_until = qp.filter(|_| !ring.has_ended).and_then(|(qp, _)| qp.end_of_hold());
        ring.holds_until.is_some()
    }
}

impl Qp {
    /// A QP whose wait was in vain gets no other until its program has caught up.
    fn end_of_hold(&mut self) -> Option<Instant> {
        let is_ready = !matches!(self.machine.state(), State::Reset | State::Init | State::Error);
        let is_behind = self.parts.made_of.receives.as_mut().is_some_and(|queue| {
            queue.cq.pushed_since_found_empty() >= BEHIND && queue.receives.is_empty()
        });
        if !is_ready || !is_behind {
            self.parts.holds_until = None;
            return None;
        }
        let now = Instant::now();
        Some(*self.parts.holds_until.get_or_insert(now + LONGEST_HOLD)).filter(|&end| now < end)
    }
}
