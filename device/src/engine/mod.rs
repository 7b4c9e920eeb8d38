//! The work of one lane: its QPs, the links that reach them, and their timers.
//!
//! Whoever holds the lane's lock runs the engine: a thread that posts, one that polls, or the helper.

mod control;
mod direct;
mod holding;
mod ingress;
mod qp;
mod settings;
mod table;
mod turn;
mod xrc;

use std::collections::HashMap;
use std::io;
use std::net::Ipv6Addr;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::time::{Duration, Instant};

pub use control::Change;
use qp::Qp;
pub use qp::{Blueprint, Owner};
pub use settings::Settings;
use table::{Table, block_of};
use turn::{Buffers, Incoming};
pub use xrc::{Record, XrcSrq};

use crate::counters::Counter;
use crate::link::shm::Inbound;
use crate::link::{Egress, Next, Waiter, udp};
use crate::platform::Platform;

/// Timers are looked at no more often than this, and less often the more there are.
const TICK: Duration = Duration::from_micros(10);
const TICK_PER_TIMER: Duration = Duration::from_nanos(200);
/// A QP that waits for a link is looked after this often.
const WAITER_TICK: Duration = Duration::from_millis(1);
/// Empty passes that an ACK waits for the program's reply.
const REPLY_PATIENCE: u8 = 3;
/// A thread reads the ACK words once in so many empty polls...
const ACK_INTERVAL: u32 = 4;
/// ...but in a conversation only after this many: the reply will bring the ACK, and a look would
/// take the word's cache line from the peer just before it needs it.
const REPLY_POLLS: u32 = 128;
/// A conversation has ended when this many ACKs have come without a reply.
const LONE_ACKS: u8 = 2;

pub struct Engine {
    lane: u8,
    rings: Vec<Inbound>,
    socket: Option<udp::Receiver>,
    qps: Qps,
    reply_patience: u8,
    /// Counts down from [`LONE_ACKS`].
    conversation: u8,
    next_tick: Instant,
}

/// All that handling a packet may touch, apart from the link that it came by.
struct Qps {
    table: Table<Entry>,
    groups: HashMap<Ipv6Addr, Vec<u32>>,
    common: Common,
}

enum Entry {
    Qp(Box<Qp>),
    XrcSrq(Box<XrcSrq>),
}

/// What the QPs of a lane use in turn.
pub struct Common {
    platform: Arc<Platform>,
    egress: Egress,
    memory: Buffers,
    /// The QPs whose timers may be running.
    timed: Vec<Waiter>,
    /// Receives completed in this pass.
    arrivals: u32,
    /// The QP and key of the latest WRITE or READ from this host.
    latest_target: Option<(u32, u32)>,
}

/// What a pass over the links found.
#[derive(Clone, Copy, Default)]
pub struct Work {
    /// Packets and ACKs taken, and turns given to QPs that waited.
    pub steps: u32,
    /// Requests that needed nothing of the program.
    pub one_sided: u32,
    /// A WRITE came over the wire by itself: the program may be spinning on its last byte.
    pub has_lone_write: bool,
    /// The latest one-sided packet from this host was not its message's last.
    pub is_mid_message: bool,
}

impl std::ops::AddAssign for Work {
    #[inline]
    fn add_assign(&mut self, more: Self) {
        self.steps += more.steps;
        self.one_sided += more.one_sided;
        self.has_lone_write |= more.has_lone_write;
        self.is_mid_message |= more.is_mid_message;
    }
}

impl Qps {
    #[inline]
    fn find(table: &mut Table<Entry>, id: Waiter) -> Option<&mut Qp> {
        match table.get(id.number)? {
            Entry::Qp(qp) => Some(qp),
            Entry::XrcSrq(srq) => srq.responder(id.xrc_qpn),
        }
    }

    #[inline(always)]
    fn get(&mut self, number: u32) -> Option<(&mut Qp, &mut Common)> {
        match self.table.get(number)? {
            Entry::Qp(qp) => Some((qp, &mut self.common)),
            Entry::XrcSrq(_) => None,
        }
    }
}

impl Engine {
    pub fn new(platform: &Arc<Platform>, lane: u8) -> io::Result<Self> {
        let open = |index| udp::Receiver::new(platform.session.wire_socket(lane)?, index);
        let socket = platform.port.netdev().map(|netdev| open(netdev.index)).transpose()?;
        let capacity = socket.as_ref().map_or(0, udp::Receiver::capacity);
        let common = Common {
            platform: platform.clone(),
            egress: Egress::new(platform.clone(), lane, capacity),
            memory: Buffers::new(platform.clone()),
            timed: Vec::new(),
            arrivals: 0,
            latest_target: None,
        };
        let qps = Qps { table: Table::new(), groups: HashMap::new(), common };
        Ok(Self {
            lane,
            rings: Vec::new(),
            socket,
            qps,
            reply_patience: 0,
            conversation: 0,
            next_tick: Instant::now(),
        })
    }

    pub fn socket(&self) -> Option<BorrowedFd<'_>> {
        self.socket.as_ref().map(AsFd::as_fd)
    }

    /// Runs what the program posted on a QP.
    #[inline]
    pub fn doorbell(&mut self, qpn: u32) {
        if let Some((qp, common)) = self.qps.get(qpn) {
            qp.try_direct(common);
            qp.transmit(common, false);
        }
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
        let work = self.pass();
        self.reply_patience = match self.qps.common.arrivals {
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

    #[inline]
    fn next_of_poller(&self) -> Next {
        if self.reply_patience > 0 { Next::Reply } else { Next::Nothing }
    }

    /// One pass that leaves nothing for later: ACKs without a record are read, and ours are sent.
    pub fn serve(&mut self) -> Work {
        let mut work = self.pass();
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

    #[inline(always)]
    fn pass(&mut self) -> Work {
        self.qps.common.arrivals = 0;
        let mut work = self.receive();
        if self.qps.common.egress.has_waiters() {
            work.steps += self.give_turns();
        }
        work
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
    fn end_turn(&mut self, next: Next) {
        let common = &mut self.qps.common;
        common.egress.flush(next);
        // Some programs post and never poll.
        if common.platform.wakeup.is_parked()
            && (!common.timed.is_empty() || common.egress.needs_attention())
        {
            common.platform.wakeup.unpark();
        }
    }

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

    /// A bit for each lane of this process that this one sends to.
    pub fn fed_lanes(&self) -> u32 {
        self.qps.common.egress.near.fed_lanes
    }

    /// Wakes the helpers of peers that leave our packets unread.
    pub fn watch_readers(&mut self, now: Instant) {
        self.qps.common.egress.near.watch_readers(now);
    }
}
