//! The rings from one lane to the other lanes of this host, itself included.

use std::io;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use slab::Slab;
use transport::qp::{Fault, Refusal, Silence};
use wire::Header;

use super::{Destination, LinkId};
use crate::agent::BLOCK_SHIFT;
use crate::counters::DropReason;
use crate::link::shm::{Damage, Outbound};
use crate::memory::Span;
use crate::platform::Platform;

const BLOCKS: usize = 1 << (24 - BLOCK_SHIFT);
const UNKNOWN: u16 = u16::MAX;
const ABSENT: u16 = u16::MAX - 1;
/// How long the agent's word that nobody owns a block is believed.
const ABSENCE: Duration = Duration::from_millis(10);
/// A drop this long before a timer started may still be the reason for the silence.
const LOSS_MEMORY: Duration = Duration::from_millis(100);
/// A turn sends no more, so that a post returns and other threads get the lane.
const TURN_BYTES: usize = 4 << 20;

pub struct Near {
    platform: Arc<Platform>,
    lane: u8,
    rings: Slab<Outbound>,
    /// The ring to each block's owner, [`UNKNOWN`] or [`ABSENT`].
    by_block: Box<[u16; BLOCKS]>,
    absences_since: Option<Instant>,
    /// The rings written in this turn.
    touched: Vec<u16>,
    pub(super) sent_bytes: usize,
    /// The ring's mark after the latest packet.
    pub latest_mark: u32,
    /// Packets that this lane dropped on arrival. They may have been answers.
    pub inbound_drops: u32,
    /// A peer has more for us than its ring takes, so an answer may be in its queue.
    pub peers_have_backlog: bool,
    /// A bit for each lane of this process that has a ring from here.
    pub fed_lanes: u32,
}

impl Near {
    pub fn new(platform: Arc<Platform>, lane: u8) -> Self {
        Self {
            platform,
            lane,
            rings: Slab::new(),
            by_block: Box::new([UNKNOWN; BLOCKS]),
            absences_since: None,
            touched: Vec::new(),
            sent_bytes: 0,
            latest_mark: 0,
            inbound_drops: 0,
            peers_have_backlog: false,
            fed_lanes: 0,
        }
    }

    /// The ring to a block's owner, if it has one.
    #[inline(always)]
    pub fn ring_to(&mut self, block: u16) -> Option<u16> {
        match self.by_block[usize::from(block) % BLOCKS] {
            ABSENT => None,
            UNKNOWN => self.try_connect(block),
            ring => Some(ring),
        }
    }

    #[cold]
    fn try_connect(&mut self, block: u16) -> Option<u16> {
        self.connect(block).unwrap_or_else(|error| {
            tracing::warn!("cannot open shared memory to a peer: {error}");
            self.note_absence(block)
        })
    }

    #[cold]
    pub fn connect(&mut self, block: u16) -> io::Result<Option<u16>> {
        let entry = usize::from(block) % BLOCKS;
        if self.by_block[entry] < ABSENT {
            return Ok(Some(self.by_block[entry]));
        }
        let session = &self.platform.session;
        let Some(contact) = session.locate(block)? else { return Ok(self.note_absence(block)) };
        let to = contact.endpoint;
        let is_theirs = |ring: &Outbound| (ring.peer.process, ring.lane) == (to.process, to.lane);
        let index = match self.rings.iter().find(|(_, ring)| is_theirs(ring)) {
            Some((index, _)) => index,
            None => {
                let (ring, file) = Outbound::create(self.platform.peers.meet(contact)?, to.lane)?;
                match session.offer_ring(self.lane, to, file.as_fd()) {
                    Err(gone) if gone.raw_os_error() == Some(libc::ESRCH) => {
                        return Ok(self.note_absence(block));
                    }
                    offered => offered?,
                }
                self.fed_lanes |= u32::from(to.process == session.id()) << (to.lane % 32);
                self.touched.reserve(self.rings.len() + 1);
                self.rings.insert(ring)
            }
        };
        self.by_block[entry] = index as u16;
        Ok(Some(index as u16))
    }

    fn note_absence(&mut self, block: u16) -> Option<u16> {
        self.by_block[usize::from(block) % BLOCKS] = ABSENT;
        self.absences_since.get_or_insert_with(Instant::now);
        None
    }

    pub fn forget_absences(&mut self, now: Instant) {
        if self.absences_since.take_if(|since| now >= *since + ABSENCE).is_some() {
            self.by_block
                .iter_mut()
                .filter(|ring| **ring == ABSENT)
                .for_each(|ring| *ring = UNKNOWN);
        }
    }

    pub fn forget_process(&mut self, process: u32) {
        self.rings.retain(|_, ring| ring.peer.process != process);
        let is_gone = |ring: &&mut u16| !self.rings.contains(usize::from(**ring));
        self.by_block.iter_mut().filter(is_gone).for_each(|ring| *ring = UNKNOWN);
    }

    /// Whether packets for the block go to this process.
    #[inline(never)]
    pub fn is_owner(&self, process: u32, block: u16) -> bool {
        let ring = self.rings.get(self.by_block[usize::from(block) % BLOCKS].into());
        ring.is_some_and(|ring| ring.peer.process == process)
    }

    pub fn ring(&mut self, ring: u16) -> Option<&mut Outbound> {
        self.rings.get_mut(usize::from(ring))
    }

    pub fn with_ring<R>(&mut self, ring: u16, act: impl FnOnce(&mut Outbound) -> R) -> Option<R> {
        self.ring(ring).map(act)
    }

    /// Whether a waiting QP would get anywhere: the ring has room, is given up on, or is gone.
    pub fn is_ready(&mut self, ring: u16) -> bool {
        self.sent_bytes < TURN_BYTES
            && self.with_ring(ring, |ring| ring.has_room() || ring.is_stuck()).unwrap_or(true)
    }

    /// Returns the reason if the packet was dropped.
    #[inline(always)]
    pub fn send(
        &mut self,
        to: &Destination,
        header: &Header,
        length: usize,
        fill: impl FnOnce(Span) -> Result<(), Fault>,
        full_link: &mut LinkId,
    ) -> Result<Option<DropReason>, Refusal> {
        let Some(index) = self.ring_to(to.block) else {
            return Ok(Some(self.no_route()));
        };
        let ring = &mut self.rings[usize::from(index)];
        let outcome = match self.sent_bytes < TURN_BYTES || length == 0 {
            true => ring.send(to, header, length, fill),
            false => Err(Refusal::Full),
        };
        if let Err(refusal) = outcome {
            *full_link = LinkId::Ring(index);
            let gives_up = !header.opcode.service().is_reliable() && ring.is_stuck();
            return match refusal {
                Refusal::Full if gives_up => Ok(Some(DropReason::LinkFull)),
                _ => Err(refusal),
            };
        }
        self.latest_mark = ring.mark();
        self.sent_bytes += length;
        if !header.opcode.is_last() {
            // A sleeping reader can start while the rest is copied.
            ring.peer.kick_if_armed();
        }
        touch(ring, index, &mut self.touched);
        Ok(None)
    }

    /// UC and UD set no timer, which would otherwise have the agent asked again.
    #[cold]
    fn no_route(&mut self) -> DropReason {
        self.forget_absences(Instant::now());
        DropReason::NoRoute
    }

    pub fn send_damaged(&mut self, block: u16, damage: Damage) {
        if let Some(index) = self.ring_to(block) {
            let ring = &mut self.rings[usize::from(index)];
            ring.send_damaged(damage);
            touch(ring, index, &mut self.touched);
        }
    }

    #[inline(always)]
    pub fn flush(&mut self, expects_reply: bool) {
        self.sent_bytes = 0;
        while let Some(index) = self.touched.pop() {
            if let Some(ring) = self.rings.get_mut(usize::from(index)) {
                ring.is_touched = false;
                if !expects_reply {
                    ring.hasten_ack();
                }
                if ring.peer.presence.armed.needs_kick_after_publishing() {
                    ring.peer.kick();
                }
            }
        }
    }

    pub fn watch_readers(&mut self, now: Instant) {
        self.rings.iter_mut().for_each(|(_, ring)| ring.watch(now));
    }

    /// Why nothing came back for the packets before `mark`.
    pub fn silence(&mut self, block: u16, mark: u32, since: Instant) -> Silence {
        let Some(index) = self.ring_to(block) else { return Silence::Loss };
        let ring = &mut self.rings[usize::from(index)];
        if !ring.has_consumed(mark) {
            Silence::Unread
        } else if ring.latest_loss(self.inbound_drops).is_some_and(|at| at + LOSS_MEMORY >= since) {
            Silence::Loss
        } else if self.peers_have_backlog {
            Silence::Unread
        } else {
            Silence::Unexplained
        }
    }
}

#[inline(always)]
fn touch(ring: &mut Outbound, index: u16, touched: &mut Vec<u16>) {
    if !std::mem::replace(&mut ring.is_touched, true) {
        touched.push(index);
    }
}
