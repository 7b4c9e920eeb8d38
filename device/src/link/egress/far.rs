//! Packets for other hosts: a window for each peer process, and ACKs that wait for a reply.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::io;

use transport::qp::{Fault, Refusal};
use wire::{Header, Operation, Syndrome};

use super::Destination;
use crate::counters::DropReason;
use crate::link::lend_mut;
use crate::link::udp::{Route, Sender, packets_per_batch};
use crate::memory::Span;

const LARGEST_PACKET: u32 = 4096;
const FIRST_WINDOW: u32 = 32 * LARGEST_PACKET;
const SMALLEST_WINDOW: u32 = 4 * LARGEST_PACKET;
const LARGEST_WINDOW: u32 = 1 << 20;
const MOST_HELD_ACKS: usize = 64;

/// The bytes that all QPs together may have in flight to one process, which has one socket buffer.
#[derive(Clone, Copy)]
pub struct Window {
    size: u32,
    limit: u32,
    pub in_flight: u32,
    /// Bytes delivered since the size last changed.
    delivered: u32,
    /// The size doubles until the first loss.
    has_lost: bool,
    /// Nothing has been delivered since the size was halved, so a loss may be the same one.
    just_halved: bool,
}

impl Window {
    /// A sliver counts as none: it would be sent as a small batch, whose ACK frees another sliver.
    #[inline]
    fn room(&self) -> u32 {
        let free = self.size.saturating_sub(self.in_flight);
        if free >= self.size / 4 { free } else { 0 }
    }

    /// In whole batches where there is one: a few packets more would cost a system call by themselves.
    #[inline]
    pub fn packets_free(&self, packet_shift: u8) -> u32 {
        let (free, batch) = (self.room() >> packet_shift, packets_per_batch(1 << packet_shift));
        if free > batch { free - free % batch } else { free }
    }

    #[inline]
    pub fn has_room(&self) -> bool {
        self.room() >= LARGEST_PACKET
    }

    #[inline]
    pub fn note_delivery(&mut self, bytes: u32) {
        self.delivered = self.delivered.saturating_add(bytes);
        if self.delivered >= self.size {
            let step = if self.has_lost { LARGEST_PACKET } else { self.size };
            (self.size, self.delivered) = ((self.size + step).min(self.limit), 0);
            self.just_halved = false;
        }
    }

    pub fn note_loss(&mut self) {
        if !std::mem::replace(&mut self.just_halved, true) {
            (self.size, self.delivered) = ((self.size / 2).max(SMALLEST_WINDOW), 0);
        }
        self.has_lost = true;
    }
}

pub struct Far {
    sender: Sender,
    /// Peers whose hashes collide share a window, which costs only speed.
    windows: [Window; 256],
    held_acks: Vec<(Route, Header)>,
    has_sent: bool,
    /// A packet in the batch is not part of a stream.
    is_hurried: bool,
}

impl Far {
    /// The peer's socket buffer is taken to be like our own.
    pub fn new(interface: u32, receive_capacity: usize) -> Self {
        let limit =
            (receive_capacity / 4 * 3).clamp(FIRST_WINDOW as usize, LARGEST_WINDOW as usize);
        let window = Window {
            size: FIRST_WINDOW,
            limit: limit as u32,
            in_flight: 0,
            delivered: 0,
            has_lost: false,
            just_halved: false,
        };
        Self {
            sender: Sender::new(interface),
            windows: [window; _],
            held_acks: Vec::with_capacity(MOST_HELD_ACKS),
            has_sent: false,
            is_hurried: false,
        }
    }

    pub fn prepare(&mut self, to: &Destination) -> io::Result<()> {
        self.sender.route(&to.path, to.block).map(drop)
    }

    pub fn window_to(&self, to: &Destination) -> u8 {
        BuildHasherDefault::<DefaultHasher>::new().hash_one((to.path.destination, to.block)) as u8
    }

    #[inline]
    pub fn window(&self, window: u8) -> &Window {
        &self.windows[usize::from(window)]
    }

    #[inline]
    pub fn window_mut(&mut self, window: u8) -> &mut Window {
        &mut self.windows[usize::from(window)]
    }

    /// Returns the reason if the packet was dropped.
    #[inline(never)]
    pub fn send(
        &mut self,
        to: &Destination,
        header: &Header,
        length: usize,
        fill: impl FnOnce(Span) -> Result<(), Fault>,
    ) -> Result<Option<DropReason>, Refusal> {
        let Ok(route) = self.sender.route(&to.path, to.block) else {
            return Ok(Some(DropReason::NoRoute));
        };
        if header.opcode.operation() == Operation::Ack && header.syndrome == Syndrome::Ack {
            self.hold(route, header);
            return Ok(None);
        }
        self.has_sent = true;
        self.is_hurried |= !to.is_stream;
        let sent = self.sender.send(route, header, length, |room| lend_mut(room, fill));
        sent.map(|()| None).map_err(|Fault| Refusal::Fault)
    }

    pub fn send_corrupted(&mut self, to: &Destination, header: &Header, payload: &[u8]) {
        if let Ok(route) = self.sender.route(&to.path, to.block) {
            let fill = |room: &mut [u8]| {
                room.copy_from_slice(payload);
                Ok::<_, Fault>(())
            };
            let _ = self.sender.send_corrupted(route, header, payload.len(), fill);
        }
    }

    fn hold(&mut self, route: Route, ack: &Header) {
        let is_older = |(held_route, held): &&mut (Route, Header)| {
            held.destination_qpn == ack.destination_qpn && *held_route == route
        };
        if let Some((_, older)) = self.held_acks.iter_mut().rev().find(is_older) {
            *older = *ack;
            return;
        }
        if self.held_acks.len() == MOST_HELD_ACKS {
            self.release_acks();
        }
        self.held_acks.push((route, *ack));
    }

    fn release_acks(&mut self) {
        for (route, ack) in self.held_acks.drain(..) {
            let _ = self.sender.send(route, &ack, 0, |_| Ok::<_, Fault>(()));
        }
    }

    #[inline]
    pub fn holds_packets(&self) -> bool {
        self.has_sent || !self.held_acks.is_empty()
    }

    /// Whether the batch may wait for the stream's next post. The answers to what is under way, or
    /// the next poll, send it on.
    #[inline]
    pub fn may_gather(&self) -> bool {
        self.has_sent && !self.is_hurried
    }

    /// As the last segment of another packet's batch, an ACK is free. Returns how many packets the
    /// kernel refused.
    #[inline(never)]
    pub fn flush(&mut self, expects_reply: bool) -> u64 {
        if std::mem::take(&mut self.has_sent) || !expects_reply {
            self.release_acks();
        }
        self.is_hurried = false;
        self.sender.flush();
        self.sender.take_losses()
    }
}
