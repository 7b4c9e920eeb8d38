//! The writing end of a ring, and what it knows of its reader.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use transport::qp::{Fault, Refusal};
use wire::{Header, Operation, Syndrome};

use super::memory::Memory;
use super::ring::{Damage, Writer};
use super::stores::StoreChoice;
use super::{PACKET_SHIFT, Peer, prefetch};
use crate::link::Destination;
use crate::memory::Span;
use crate::sys::shared::Shared;

/// A program that stopped polling a moment ago leaves its helper napping. The helper is kicked once
/// the ring has stood still for this long, with work that needs nothing of the program...
const URGENT_STALL: Duration = Duration::from_micros(1);
/// ...or for this long with any.
const LONG_STALL: Duration = Duration::from_micros(50);
/// UC and UD wait this long for a full ring to move.
const STUCK_AFTER: Duration = Duration::from_millis(100);

const WRITE_AHEAD: u32 = 8;
/// Payloads from this length on lie in the bulk area.
const IN_SLOT: usize = 97;
/// Longer payloads are written without first fetching their cache lines.
const SHORT: usize = 4096;

pub struct Outbound {
    memory: Shared<Memory>,
    writer: Writer,
    stores: StoreChoice,
    pub peer: Arc<Peer>,
    pub lane: u8,
    /// Written in this turn of the lane.
    pub is_touched: bool,
    /// The mark after the latest one-sided request.
    urgent_until: u32,
    wants_room: bool,
    stall: Option<Stall>,
    losses_seen: u32,
    latest_loss: Option<Instant>,
}

/// The reader has been seen at `mark`, with records unread.
#[derive(Clone, Copy)]
struct Stall {
    mark: u32,
    since: Instant,
    is_kicked: bool,
    is_stuck: bool,
}

impl Outbound {
    /// Also returns the descriptor that the reader needs.
    pub fn create(peer: Arc<Peer>, lane: u8) -> io::Result<(Self, OwnedFd)> {
        let (memory, file) = Shared::create("ferroce-ring")?;
        let ring = Self {
            memory,
            writer: Writer::default(),
            stores: StoreChoice::default(),
            peer,
            lane,
            is_touched: false,
            urgent_until: 0,
            wants_room: false,
            stall: None,
            losses_seen: 0,
            latest_loss: None,
        };
        Ok((ring, file))
    }

    /// The caller must then wake the reader, if it is armed.
    #[inline(always)]
    pub fn send(
        &mut self,
        to: &Destination,
        header: &Header,
        length: usize,
        fill: impl FnOnce(Span) -> Result<(), Fault>,
    ) -> Result<(), Refusal> {
        let memory = &*self.memory;
        let operation = header.opcode.operation();
        if operation == Operation::Ack && header.syndrome == Syndrome::Ack {
            let sent = self.writer.acknowledge(&memory.ring, header.destination_qpn, header.psn);
            return if sent { Ok(()) } else { Err(Refusal::Full) };
        }
        // A reply is no stream, and its reader would have to fetch the line back at a bad moment.
        if !self.writer.ack_waits() {
            prefetch::for_writing(memory.ring.slot(self.writer.mark().wrapping_add(WRITE_AHEAD)));
        }
        self.writer.is_in_stream = to.is_stream && length < SHORT;
        let bypasses_cache = length >= SHORT && self.stores.bypasses_cache();
        let written = self.writer.write(
            &memory.ring,
            header,
            to.source_qpn,
            &to.path,
            length,
            #[inline(always)]
            |place| fill(memory.span(place).bypassing_cache(bypasses_cache)),
        );
        written.ok_or(Refusal::Full)?.map_err(|Fault| Refusal::Fault)?;
        if length >= SHORT {
            self.stores.note_written(length, Instant::now);
        } else if length >= IN_SLOT {
            memory.prefetch_for_writing(self.writer.next_in_bulk(), length);
        }
        if operation != Operation::Send && !header.opcode.is_response() {
            self.urgent_until = self.writer.mark();
        }
        Ok(())
    }

    pub fn send_damaged(&mut self, damage: Damage) {
        self.writer.write_bare(&self.memory.ring, Some(damage));
    }

    /// Gives a waiting ACK a record of its own, which the reader sees sooner.
    #[inline]
    pub fn hasten_ack(&mut self) {
        if self.writer.ack_waits() {
            self.writer.write_bare(&self.memory.ring, None);
        }
    }

    #[inline]
    pub fn mark(&self) -> u32 {
        self.writer.mark()
    }

    pub fn has_consumed(&mut self, mark: u32) -> bool {
        self.writer.refresh(&self.memory.ring);
        self.writer.has_consumed(mark)
    }

    /// Whether any packet would fit.
    pub fn has_room(&mut self) -> bool {
        self.writer.has_room(&self.memory.ring, 1 << PACKET_SHIFT)
    }

    pub fn set_wants_room(&mut self, wants: bool) {
        if std::mem::replace(&mut self.wants_room, wants) != wants {
            self.memory.ring.wants_room.store(wants.into(), Relaxed);
        }
    }

    /// Whether the reader has stood still for so long that UC and UD no longer wait for it.
    pub fn is_stuck(&self) -> bool {
        self.stall.is_some_and(|stall| {
            stall.is_stuck && !self.writer.has_consumed(stall.mark.wrapping_add(1))
        })
    }

    /// Looks whether the reader moves, and wakes its helper if it does not.
    pub fn watch(&mut self, now: Instant) {
        let end = self.writer.mark();
        if self.writer.has_consumed(end) {
            self.stall = None;
            return;
        }
        let mark = self.writer.refresh(&self.memory.ring);
        let Some(stall) = self.stall.as_mut().filter(|stall| stall.mark == mark) else {
            let stall = Stall { mark, since: now, is_kicked: false, is_stuck: false };
            self.stall = (mark != end).then_some(stall);
            return;
        };
        let is_urgent = self.wants_room || !self.writer.has_consumed(self.urgent_until);
        let stood = now.saturating_duration_since(stall.since);
        stall.is_stuck = stood >= STUCK_AFTER;
        if !stall.is_kicked && stood >= if is_urgent { URGENT_STALL } else { LONG_STALL } {
            stall.is_kicked = true;
            self.peer.kick();
        }
    }

    /// When a drop was last noticed, by the reader or among `own_drops`.
    pub fn latest_loss(&mut self, own_drops: u32) -> Option<Instant> {
        let losses = self.memory.ring.drops.load(Relaxed).wrapping_add(own_drops);
        if std::mem::replace(&mut self.losses_seen, losses) != losses {
            self.latest_loss = Some(Instant::now());
        }
        self.latest_loss
    }
}
