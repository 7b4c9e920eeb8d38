//! The work of one lane: its QPs, the links that reach them, and their timers.
//!
//! Whoever holds the lane's lock runs the engine: a thread that posts, one that polls, or the helper.

mod control;
mod direct;
mod holding;
mod ingress;
mod passes;
mod qp;
mod settings;
mod table;
mod timers;
mod turn;
mod write_replies;
mod xrc;

use std::collections::HashMap;
use std::io;
use std::net::Ipv6Addr;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::time::Instant;

pub use control::Change;
pub use passes::Work;
use qp::Qp;
pub use qp::{Blueprint, Owner};
pub use settings::Settings;
use table::{Table, block_of};
use turn::{Buffers, Incoming};
use write_replies::WriteReplies;
pub use xrc::{Record, XrcSrq};

use crate::link::shm::Inbound;
use crate::link::{Egress, Waiter, udp};
use crate::platform::Platform;

pub struct Engine {
    lane: u8,
    rings: Vec<Inbound>,
    socket: Option<udp::Receiver>,
    qps: Qps,
    reply_patience: u8,
    /// Not zero while messages have lately been answered by messages.
    conversation: u8,
    pub write_replies: WriteReplies,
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
        if let Some(socket) = &socket {
            socket.report_whole_paths(platform.capture.is_some())?;
        }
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
            write_replies: WriteReplies::default(),
            next_tick: Instant::now(),
        })
    }

    pub fn socket(&self) -> Option<BorrowedFd<'_>> {
        self.socket.as_ref().map(AsFd::as_fd)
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
