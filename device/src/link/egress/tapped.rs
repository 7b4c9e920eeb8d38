//! The slow way out, for packets that are captured, spoilt on purpose, or copied to a group.

use std::time::{Duration, Instant};

use transport::qp::{Fault, Refusal};
use wire::Header;

use super::{Destination, Egress, LinkId};
use crate::counters::DropReason;
use crate::link::lend_mut;
use crate::link::shm::{self, Damage};
use crate::memory::Span;
use crate::platform::Platform;
use crate::tap::{Fate, Injector};

pub(super) struct Tapped {
    injector: Option<Injector<(Destination, Header, Vec<u8>)>>,
    /// The injector's time zero.
    epoch: Instant,
}

impl Tapped {
    pub fn new(platform: &Platform) -> Option<Self> {
        let injector = platform.port.options().fault.map(Injector::new);
        (injector.is_some() || platform.capture.is_some())
            .then(|| Self { injector, epoch: Instant::now() })
    }

    pub fn deadline(&self) -> Option<Instant> {
        Some(self.epoch + Duration::from_nanos(self.injector.as_ref()?.deadline()?))
    }

    fn nanoseconds(&self, at: Instant) -> u64 {
        at.saturating_duration_since(self.epoch).as_nanos() as u64
    }
}

impl Egress {
    pub fn is_tapped(&self) -> bool {
        self.tapped.is_some()
    }

    #[inline]
    pub fn injects_faults(&self) -> bool {
        self.tapped.as_ref().is_some_and(|tapped| tapped.injector.is_some())
    }

    #[cold]
    #[inline(never)]
    pub(super) fn send_copy(
        &mut self,
        to: &Destination,
        header: &Header,
        length: usize,
        fill: impl FnOnce(Span) -> Result<(), Fault>,
    ) -> Result<(), Refusal> {
        let mut buffer = std::mem::take(&mut self.scratch);
        buffer.resize(buffer.len().max(length), 0);
        let payload = &mut buffer[..length];
        let outcome = lend_mut(payload, fill).map_err(|Fault| Refusal::Fault).and_then(|()| {
            if to.path.is_multicast() {
                return self.send_to_group(to, header, payload);
            }
            self.check_room(to, header)?;
            self.record(to, header, payload);
            self.forward(to, header, payload);
            Ok(())
        });
        self.scratch = buffer;
        outcome
    }

    pub(super) fn check_room(&mut self, to: &Destination, header: &Header) -> Result<(), Refusal> {
        let Some(ring) = to.is_near.then(|| self.near.ring_to(to.block)).flatten() else {
            return Ok(());
        };
        let waits = |ring: &mut shm::Outbound| {
            !ring.has_room() && (header.opcode.service().is_reliable() || !ring.is_stuck())
        };
        if self.near.is_ready(ring) && self.near.with_ring(ring, waits) != Some(true) {
            return Ok(());
        }
        self.full_link = LinkId::Ring(ring);
        Err(Refusal::Full)
    }

    pub(super) fn record(&self, to: &Destination, header: &Header, payload: &[u8]) {
        if let Some(capture) = &self.platform.capture {
            capture.record(&to.path, header, payload);
        }
    }

    pub(super) fn forward(&mut self, to: &Destination, header: &Header, payload: &[u8]) {
        let Some(tapped) = self.tapped.as_mut().filter(|tapped| tapped.injector.is_some()) else {
            return self.emit_bytes(to, header, payload);
        };
        let now = Instant::now();
        let time = tapped.nanoseconds(now);
        tapped
            .injector
            .iter_mut()
            .for_each(|faults| faults.offer(time, (*to, *header, payload.into())));
        self.release_due(now);
    }

    /// Sends what the injector lets go, and says when it will have more.
    pub(super) fn release_due(&mut self, now: Instant) -> Option<Instant> {
        loop {
            let tapped = self.tapped.as_mut()?;
            let time = tapped.nanoseconds(now);
            let Some(((to, header, payload), fate)) = tapped.injector.as_mut()?.next_due(time)
            else {
                return tapped.deadline();
            };
            match (fate, self.far.as_mut().filter(|_| !to.is_near)) {
                (Fate::Intact, _) => self.emit_bytes(&to, &header, &payload),
                (Fate::Corrupt, Some(far)) => far.send_corrupted(&to, &header, &payload),
                (Fate::Corrupt, None) => self.near.send_damaged(to.block, Damage::Corrupt),
                (Fate::Dropped, far) => {
                    if far.is_none() {
                        self.near.send_damaged(to.block, Damage::Lost);
                    }
                    self.count_drop(&to, header.destination_qpn, DropReason::Injected);
                }
            }
        }
    }

    fn emit_bytes(&mut self, to: &Destination, header: &Header, payload: &[u8]) {
        let fill = |room: Span| room.write(payload).map_err(|_| Fault);
        // The packet can no longer wait, so the end of the turn's allowance must not refuse it.
        let sent_bytes = std::mem::take(&mut self.near.sent_bytes);
        if self.emit::<false>(to, header, payload.len(), fill).is_err() {
            self.count_drop(to, header.destination_qpn, DropReason::LinkFull);
        }
        self.near.sent_bytes += sent_bytes;
    }
}
