//! Everything that leaves one lane.

mod far;
mod multicast;
mod near;
mod tapped;

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;
use std::time::Instant;

use far::Far;
use near::Near;
use tapped::Tapped;
use transport::qp::{Fault, Refusal};
use wire::{Header, Path, Service};

use crate::counters::{Counter, Counters, DropReason};
use crate::memory::Span;
use crate::platform::Platform;
use crate::presence::MAX_LANES;

/// Where a packet goes.
///
/// `is_stream` is stored for each packet. In one word with `block`, it would stall that field's load.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Destination {
    pub path: Path,
    /// Of the QP or XRC SRQ that the packet is for.
    pub block: u16,
    /// On this host.
    pub is_near: bool,
    pub source_qpn: u32,
    /// Many requests are under way before this one, so it need not hurry.
    pub is_stream: bool,
}

/// Something that QPs share, and may have to wait for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum LinkId {
    Ring(u16),
    Window(u8),
}

/// A QP, as a lane finds it again.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Waiter {
    /// The QP's number or, for an XRC responder, its SRQ's.
    pub number: u32,
    /// The XRC_RECV QP that a responder stands for; otherwise zero.
    pub xrc_qpn: u32,
}

/// What the program will probably do next, for which packets can wait.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Next {
    Nothing,
    /// Answer the message that has just arrived. Its ACK can travel with the answer.
    Reply,
    /// Post again, if it is streaming.
    Post,
}

pub struct Egress {
    platform: Arc<Platform>,
    lane: u8,
    pub near: Near,
    /// With `--netdev`.
    pub far: Option<Box<Far>>,
    /// With `--fault` or `--capture`.
    tapped: Option<Box<Tapped>>,
    members: multicast::Members,
    /// Holds a packet that is sent from a copy.
    scratch: Vec<u8>,
    /// The links that QPs wait for, each with its queue.
    queues: Vec<(LinkId, VecDeque<Waiter>)>,
    spare_queues: Vec<VecDeque<Waiter>>,
    /// The link that last refused a packet as full.
    pub full_link: LinkId,
}

impl Egress {
    pub fn new(platform: Arc<Platform>, lane: u8, receive_capacity: usize) -> Self {
        let netdev = platform.port.netdev();
        Self {
            lane,
            near: Near::new(platform.clone(), lane),
            far: netdev.map(|netdev| Box::new(Far::new(netdev.index, receive_capacity))),
            tapped: Tapped::new(&platform).map(Box::new),
            members: multicast::Members::default(),
            scratch: Vec::new(),
            queues: Vec::new(),
            spare_queues: Vec::new(),
            full_link: LinkId::Ring(0),
            platform,
        }
    }

    #[inline]
    pub fn counters(&self) -> &Counters {
        &self.platform.wakeup.presence.lanes[usize::from(self.lane) % MAX_LANES]
    }

    /// Opens the way ahead of the first packet, so that a lack of resources can be reported.
    pub fn prepare(&mut self, to: &Destination) -> io::Result<()> {
        match &mut self.far {
            Some(far) if !to.is_near => far.prepare(to),
            _ => self.near.connect(to.block).map(drop),
        }
    }

    /// Whether a packet goes straight into one ring.
    #[inline(always)]
    pub fn is_plain(&self, to: &Destination, header: &Header) -> bool {
        to.is_near && !self.needs_copy(header)
    }

    #[inline(always)]
    fn needs_copy(&self, header: &Header) -> bool {
        let is_datagram = header.opcode.service() == Service::Ud;
        is_datagram && header.destination_qpn == wire::MULTICAST_QPN || self.tapped.is_some()
    }

    /// Sends one packet, whose payload `fill` supplies. One that has nowhere to go counts as sent.
    /// `PLAIN` is the caller's word that [`Self::is_plain`] holds.
    #[inline(always)]
    pub fn send<const PLAIN: bool>(
        &mut self,
        to: &Destination,
        header: &Header,
        length: usize,
        fill: impl FnOnce(Span) -> Result<(), Fault>,
    ) -> Result<(), Refusal> {
        if !PLAIN && self.needs_copy(header) {
            self.send_copy(to, header, length, fill)?;
        } else {
            self.emit::<PLAIN>(to, header, length, fill)?;
        }
        let counters = self.counters();
        counters.add(Counter::PacketsSent, 1);
        counters.add(Counter::BytesSent, wire::packet_len(header.opcode, length) as u64);
        Ok(())
    }

    #[inline(always)]
    fn emit<const PLAIN: bool>(
        &mut self,
        to: &Destination,
        header: &Header,
        length: usize,
        fill: impl FnOnce(Span) -> Result<(), Fault>,
    ) -> Result<(), Refusal> {
        let dropped = match &mut self.far {
            Some(far) if !PLAIN && !to.is_near => far.send(to, header, length, fill)?,
            _ => self.near.send(to, header, length, fill, &mut self.full_link)?,
        };
        if let Some(reason) = dropped {
            self.count_drop(to, header.destination_qpn, reason);
        }
        Ok(())
    }

    #[cold]
    fn count_drop(&self, to: &Destination, qpn: u32, reason: DropReason) {
        self.counters().count_drop(reason);
        tracing::debug!(
            "QP {:#x} dropped a packet for QP {:#x} at {}: {reason}",
            to.source_qpn,
            qpn,
            to.path.destination.to_canonical()
        );
    }

    /// Ends a turn of the lane.
    #[inline(always)]
    pub fn flush(&mut self, next: Next) {
        let expects_reply = next == Next::Reply;
        self.near.flush(expects_reply);
        if let Some(far) = self.far.as_mut().filter(|far| next != Next::Post || !far.may_gather()) {
            for _ in 0..far.flush(expects_reply) {
                self.counters().count_drop(DropReason::LinkFull);
            }
        }
    }

    /// Whether anything here waits for time to pass, or for a link.
    #[inline]
    pub fn needs_attention(&self) -> bool {
        self.has_waiters()
            || self.far.as_ref().is_some_and(|far| far.holds_packets())
            || self.tapped.as_ref().is_some_and(|tapped| tapped.deadline().is_some())
    }

    /// Releases delayed packets, and says when more are due.
    pub fn handle_time(&mut self, now: Instant) -> Option<Instant> {
        self.near.forget_absences(now);
        for (link, _) in &self.queues {
            if let LinkId::Ring(ring) = *link {
                self.near.with_ring(ring, |ring| ring.watch(now));
            }
        }
        self.release_due(now)
    }

    #[inline]
    pub fn has_waiters(&self) -> bool {
        !self.queues.is_empty()
    }

    #[inline]
    pub fn is_awaited(&self, link: LinkId) -> bool {
        self.queues.iter().any(|(awaited, waiters)| *awaited == link && !waiters.is_empty())
    }

    /// Whether several QPs wait for the link, and so must keep to their turns.
    #[cold]
    pub fn is_contested(&self, link: LinkId) -> bool {
        self.queues.iter().any(|(awaited, waiters)| *awaited == link && waiters.len() > 1)
    }

    pub fn wait(&mut self, link: LinkId, waiter: Waiter) {
        let known = self.queues.iter().position(|(awaited, _)| *awaited == link);
        let index = known.unwrap_or_else(|| {
            self.queues.push((link, self.spare_queues.pop().unwrap_or_default()));
            self.queues.len() - 1
        });
        self.queues[index].1.push_back(waiter);
        if let LinkId::Ring(ring) = link {
            self.near.with_ring(ring, |ring| ring.set_wants_room(true));
        }
    }

    /// The `index`th link that is waited for, and how many wait.
    pub fn awaited(&self, index: usize) -> Option<(LinkId, usize)> {
        self.queues.get(index).map(|(link, waiters)| (*link, waiters.len()))
    }

    /// The next QP in that link's queue, if the link would now take something.
    pub fn next_turn(&mut self, index: usize) -> Option<Waiter> {
        let (link, waiters) = self.queues.get_mut(index)?;
        let is_ready = match (*link, &self.far) {
            (LinkId::Window(window), Some(far)) => far.window(window).has_room(),
            (LinkId::Window(_), None) => true,
            (LinkId::Ring(ring), _) => self.near.is_ready(ring),
        };
        if is_ready { waiters.pop_front() } else { None }
    }

    pub fn drop_empty_queues(&mut self) {
        for (link, waiters) in self.queues.extract_if(.., |(_, waiters)| waiters.is_empty()) {
            self.spare_queues.push(waiters);
            if let LinkId::Ring(ring) = link {
                self.near.with_ring(ring, |ring| ring.set_wants_room(false));
            }
        }
    }
}
