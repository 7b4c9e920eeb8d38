//! The ways in which a thread runs a lane: after a post, in a poll, or on the program's behalf.

use wire::{Opcode, Operation};

use super::{Engine, Qps};
use crate::counters::Counter;
use crate::link::Next;
use crate::link::shm::Inbound;

/// Empty passes that an ACK waits for the program's reply.
const REPLY_PATIENCE: u8 = 3;
/// A thread reads the ACK words once in so many empty polls...
const ACK_INTERVAL: u32 = 4;
/// ...but in a conversation only after this many: the reply will bring the ACK, and a look would
/// take the word's cache line from the peer just before it needs it.
const REPLY_POLLS: u32 = 128;
/// A conversation has ended when this many ACKs have come without a reply.
const LONE_ACKS: u8 = 2;

/// What a pass over the links found.
#[derive(Clone, Copy, Default)]
pub struct Work {
    /// Packets and ACKs taken, and turns given to QPs that waited.
    pub steps: u32,
    /// Requests that needed nothing of the program.
    pub one_sided: u32,
    /// WRITEs that ended.
    pub writes: u32,
    /// A WRITE came over the wire by itself: the program may be spinning on its last byte.
    pub has_lone_write: bool,
    /// The latest one-sided packet was not its message's last.
    pub is_mid_message: bool,
}

impl std::ops::AddAssign for Work {
    #[inline]
    fn add_assign(&mut self, more: Self) {
        self.steps += more.steps;
        self.one_sided += more.one_sided;
        self.writes += more.writes;
        self.has_lone_write |= more.has_lone_write;
        self.is_mid_message |= more.is_mid_message;
    }
}

impl Work {
    #[inline(always)]
    pub(super) fn note_one_sided(&mut self, opcode: Opcode) {
        self.one_sided += 1;
        self.writes += u32::from(opcode.operation() == Operation::Write && opcode.is_last());
        self.is_mid_message = !opcode.is_last();
    }
}

impl Engine {
    /// Runs what the program posted on a QP.
    #[inline]
    pub fn doorbell(&mut self, qpn: u32) {
        if let Some((qp, common)) = self.qps.get(qpn) {
            if qp.try_direct(common).is_some() {
                self.write_replies.note_direct_writes(&common.platform.wakeup.presence);
            }
            qp.transmit(common, false);
        }
        self.write_replies.note_post();
        self.end_turn(Next::Post);
    }

    /// Whether [`Self::poll`] might find anything.
    #[inline]
    pub fn may_have_work(&self) -> bool {
        self.rings.iter().any(Inbound::has_record)
            || self.socket.is_some()
            || self.qps.common.egress.has_waiters()
    }

    /// One pass for a thread that polls, and will probably reply to a message that it finds.
    #[inline(never)]
    pub fn poll(&mut self) -> Work {
        let (work, messages) = self.pass(true);
        self.reply_patience = match messages {
            1 => {
                self.conversation = LONE_ACKS;
                REPLY_PATIENCE
            }
            _ if work.steps > 0 => 0,
            _ => self.reply_patience.saturating_sub(1),
        };
        self.end_turn(self.next_of_poller());
        work
    }

    /// [`Self::poll`], as long as a WRITE in reply to the latest post is due.
    pub fn poll_for_reply(&mut self) -> Option<Work> {
        let presence = &self.qps.common.platform.wakeup.presence;
        self.write_replies.wait(presence).then(|| self.poll())
    }

    #[inline]
    pub(super) fn next_of_poller(&self) -> Next {
        if self.reply_patience > 0 { Next::Reply } else { Next::Nothing }
    }

    /// One pass that leaves nothing for later: ACKs without a record are read, and ours are sent.
    pub fn serve(&mut self) -> Work {
        let (mut work, _) = self.pass(false);
        work.steps += self.take_latest_acks();
        self.reply_patience = 0;
        self.end_turn(Next::Nothing);
        work
    }

    /// [`Self::serve`] for the helper, whose wake-up the next lone request can be spared.
    pub fn serve_and_permit(&mut self) -> Work {
        let work = self.serve();
        if let Some((qpn, key)) = self.qps.common.latest_target.take()
            && work.one_sided == 1
            && let Some((qp, common)) = self.qps.get(qpn)
        {
            qp.grant_permit(common, key);
        }
        work
    }

    pub fn send_held_acks(&mut self) {
        self.end_turn(Next::Nothing);
    }

    #[inline]
    pub fn is_ack_due(&self, empty_polls: u32) -> bool {
        empty_polls.is_multiple_of(ACK_INTERVAL)
            && empty_polls >= if self.conversation > 0 { REPLY_POLLS } else { ACK_INTERVAL }
    }

    /// Reads the ACKs that came without a record.
    #[inline(never)]
    pub fn collect_acks(&mut self) -> u32 {
        let count = self.take_latest_acks();
        if count > 0 {
            self.conversation = self.conversation.saturating_sub(1);
            self.end_turn(Next::Nothing);
        }
        count
    }

    /// Also returns how many messages came that the program may answer.
    #[inline(always)]
    fn pass(&mut self, by_poller: bool) -> (Work, u32) {
        self.qps.common.arrivals = 0;
        let mut work = self.receive();
        if self.qps.common.egress.has_waiters() {
            work.steps += self.give_turns();
        }
        let mut messages = self.qps.common.arrivals;
        if messages > 0 {
            self.write_replies.note_receive();
        } else if work.writes > 0 && self.write_replies.note_write(by_poller) {
            (messages, work.has_lone_write) = (work.writes, false);
        }
        (work, messages)
    }

    /// Lets the QPs that wait for a link go on, in the order in which they came.
    #[inline(never)]
    fn give_turns(&mut self) -> u32 {
        let Qps { table, common, .. } = &mut self.qps;
        let (mut index, mut steps) = (0, 0);
        while let Some((link, waiting)) = common.egress.awaited(index) {
            for _ in 0..waiting {
                let Some(id) = common.egress.next_turn(index) else { break };
                if let Some(qp) = Qps::find(table, id) {
                    let sent = common.egress.counters().get(Counter::PacketsSent);
                    qp.parts.waits_for.take_if(|awaited| *awaited == link);
                    qp.transmit(common, true);
                    let counters = common.egress.counters();
                    steps += u32::from(counters.get(Counter::PacketsSent) != sent);
                }
            }
            index += 1;
        }
        common.egress.drop_empty_queues();
        steps
    }

    #[inline(always)]
    pub(super) fn end_turn(&mut self, next: Next) {
        let common = &mut self.qps.common;
        common.egress.flush(next);
        // Some programs post and never poll.
        if common.platform.wakeup.is_parked()
            && (!common.timed.is_empty() || common.egress.needs_attention())
        {
            common.platform.wakeup.unpark();
        }
    }
}
