//! The reading end of a ring.

use std::io;
use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use wire::Opcode;

use super::memory::Memory;
use super::ring::{Ack, Damage, Packet, Reader};
use super::{Peer, prefetch};
use crate::memory::Span;
use crate::sys::shared::Shared;

/// A reader that takes fewer records at a time than this is at the writer's heels.
const SMALL_BATCH: u32 = 6;
const GATHERING: Duration = Duration::from_nanos(400);
const READ_AHEAD: [u32; 2] = [1, 3];

pub struct Inbound {
    memory: Shared<Memory>,
    reader: Reader,
    pub peer: Arc<Peer>,
    latest_batch: u32,
    /// The next packet waits for a receive until then.
    pub holds_until: Option<Instant>,
    /// The writer is gone, and the ring is read for the last time.
    pub has_ended: bool,
}

impl Inbound {
    pub fn open(ring: BorrowedFd<'_>, peer: Arc<Peer>) -> io::Result<Self> {
        Ok(Self {
            memory: Shared::open(ring)?,
            reader: Reader::default(),
            peer,
            latest_batch: 0,
            holds_until: None,
            has_ended: false,
        })
    }

    #[inline]
    pub fn has_record(&self) -> bool {
        self.reader.has_record(&self.memory.ring)
    }

    #[inline]
    pub fn next_opcode(&self) -> u8 {
        self.reader.next_opcode(&self.memory.ring)
    }

    pub fn next_destination(&self) -> Option<u32> {
        self.reader.next_destination(&self.memory.ring)
    }

    /// The ACK that comes before the next record's packet. Only after [`Self::has_record`].
    #[inline(always)]
    pub fn take_carried_ack(&mut self) -> Option<Ack> {
        self.reader.take_carried_ack(&self.memory.ring)
    }

    /// See [`Reader::read`]. The span is the packet's payload.
    #[inline(always)]
    pub fn read(
        &mut self,
        known: Option<Opcode>,
        take: impl FnOnce(Packet<'_>, Span),
    ) -> Result<(), Damage> {
        let memory = &*self.memory;
        self.reader.read(
            &memory.ring,
            known,
            #[inline(always)]
            |packet| {
                let payload = memory.span(packet.payload);
                take(packet, payload);
            },
        )
    }

    /// A reader at the heels of a stream keeps taking the cache line that the writer needs next, so
    /// it drops back. Only after [`Self::has_record`].
    #[inline(always)]
    pub fn let_stream_gather(&self) {
        if self.latest_batch < SMALL_BATCH && self.reader.is_in_stream(&self.memory.ring) {
            let end = Instant::now() + GATHERING;
            while Instant::now() < end {}
        }
    }

    #[inline]
    pub fn end_batch(&mut self, records: u32) {
        self.latest_batch = records;
        self.release();
    }

    /// For a stream: a lone packet's next slots are better left to the writer.
    #[inline(always)]
    pub fn prefetch(&self) {
        for ahead in READ_AHEAD {
            prefetch::for_reading(self.memory.ring.slot(self.reader.mark().wrapping_add(ahead)));
        }
    }

    #[inline]
    pub fn take_latest_ack(&mut self) -> Option<Ack> {
        self.reader.take_latest_ack(&self.memory.ring)
    }

    pub fn report_drop(&mut self) {
        self.reader.report_drop(&self.memory.ring);
    }

    /// No fence: a writer that waits for room also looks again by itself, within a millisecond.
    #[inline]
    pub fn release(&self) {
        self.reader.release(&self.memory.ring);
        if self.has_backlog() {
            self.peer.kick_if_armed();
        }
    }

    /// Whether the writer has more to send than fits.
    #[inline]
    pub fn has_backlog(&self) -> bool {
        self.memory.ring.wants_room.load(Relaxed) != 0
    }
}
