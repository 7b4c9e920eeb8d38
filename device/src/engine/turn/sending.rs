//! Finds each packet's destination, and keeps a QP's place on the links that it shares.

use std::hint::black_box;
use std::time::Instant;

use transport::qp::{Fault, Refusal, Signal, Silence, Source};
use wire::{Header, Service};

use super::Turn;
use crate::counters::Counter;
use crate::engine::{block_of, settings};
use crate::link::{Destination, LinkId};

/// Far below half the PSN space; the ring is what holds a QP back.
const NEAR_CREDIT: u32 = 1 << 22;
/// Delayed packets wait outside the ring, and must fit it when they are let go.
const FAULTY_NEAR_CREDIT: u32 = 16;
/// With this many requests under way, a program is after rate rather than latency.
const STREAM: u32 = 16;

impl Turn<'_> {
    #[inline(always)]
    pub(super) fn send_packet(&mut self, header: &Header, source: Source) -> Result<(), Refusal> {
        if !matches!(source, Source::Nothing)
            && let Some(link @ LinkId::Ring(_)) = self.qp.waits_for
            && self.common.egress.is_contested(link)
        {
            // A stream would otherwise take all the room that its own answers make.
            return Err(Refusal::Full);
        }
        if let Source::Request { place, .. } = source
            && !matches!(header.opcode.service(), Service::Rc | Service::Uc)
        {
            self.readdress(header, place).map_err(|Fault| Refusal::Fault)?;
        }
        self.qp.destination.is_stream = matches!(source, Source::Request { place: STREAM.., .. });
        if self.common.egress.is_plain(&self.qp.destination, header) {
            self.send_by::<true>(header, source)
        } else {
            self.send_any(&header.apart(), black_box(source))
        }
    }

    #[inline(never)]
    fn send_any(&mut self, header: &Header, source: Source) -> Result<(), Refusal> {
        self.send_by::<false>(header, source)
    }

    #[inline(always)]
    fn send_by<const PLAIN: bool>(
        &mut self,
        header: &Header,
        source: Source,
    ) -> Result<(), Refusal> {
        let who = self.accessor();
        let (memory, egress) = (&mut self.common.memory, &mut self.common.egress);
        let sends = &self.qp.made_of.sends;
        let length = match source {
            Source::Nothing => 0,
            Source::Request { length, .. } => length,
            Source::Remote(remote) => remote.length,
        };
        let outcome = egress.send::<PLAIN>(
            &self.qp.destination,
            header,
            length as usize,
            #[inline(always)]
            move |packet| match source {
                Source::Nothing | Source::Request { length: 0, .. } => Ok(()),
                Source::Request { place, offset, .. } => {
                    let wqe = sends.as_ref().and_then(|sends| sends.ring.get(place));
                    memory.gather(who, wqe.ok_or(Fault)?.payload(), offset, packet)
                }
                Source::Remote(remote) => memory.read(who, remote, packet),
            },
        );
        match outcome {
            Ok(()) if matches!(source, Source::Request { .. }) => {
                self.qp.mark = egress.near.latest_mark
            }
            Err(Refusal::Full) => self.wait_for(self.common.egress.full_link),
            _ => {}
        }
        outcome
    }

    /// UD and XRC requests each name their own destination.
    #[inline(never)]
    fn readdress(&mut self, header: &Header, place: u32) -> Result<(), Fault> {
        let qp = &mut *self.qp;
        if qp.made_of.service == Service::Xrc {
            let mut block = block_of(header.srq_number);
            // Any process can refuse a request for an SRQ that does not exist; let it be this one.
            if qp.destination.is_near && self.common.egress.near.ring_to(block).is_none() {
                block = block_of(qp.number);
            }
            qp.destination.block = block;
            return Ok(());
        }
        let port = &self.common.platform.port;
        let wqe = qp.made_of.sends.as_ref().and_then(|sends| sends.ring.get(place));
        let route = &wqe.ok_or(Fault)?.entry.route;
        let source = port.gids().get(usize::from(route.sgid_index)).ok_or(Fault)?;
        let path = settings::path(source.octets(), route);
        if path.destination != qp.destination.path.destination {
            qp.destination.is_near = port.netdev().is_none() || port.is_local(path.destination);
        }
        qp.destination =
            Destination { path, block: block_of(header.destination_qpn), ..qp.destination };
        Ok(())
    }

    #[cold]
    fn wait_for(&mut self, link: LinkId) {
        if self.qp.waits_for.replace(link) != Some(link) {
            self.common.egress.wait(link, self.qp.id);
        }
    }

    #[inline(always)]
    pub(super) fn packets_allowed(&mut self) -> u32 {
        let egress = &self.common.egress;
        let (Some((window, charged)), Some(far)) = (self.qp.charge, &egress.far) else {
            return if egress.injects_faults() { FAULTY_NEAR_CREDIT } else { NEAR_CREDIT };
        };
        self.wants_credit = true;
        if !self.has_turn && egress.is_awaited(LinkId::Window(window)) {
            return 0;
        }
        (charged >> self.qp.packet_shift) + far.window(window).packets_free(self.qp.packet_shift)
    }

    /// Brings the window up to date with what the QP now has in flight.
    #[inline(never)]
    pub fn settle_charge(&mut self, packets: u32) {
        let egress = &mut self.common.egress;
        let (Some((index, charged)), Some(far)) = (&mut self.qp.charge, &mut egress.far) else {
            return;
        };
        let (window, link) = (far.window_mut(*index), LinkId::Window(*index));
        let bytes = packets << self.qp.packet_shift;
        window.in_flight = window.in_flight - std::mem::replace(charged, bytes) + bytes;
        if self.wants_credit && (!window.has_room() || !self.has_turn && egress.is_awaited(link)) {
            self.wait_for(link);
        }
    }

    #[inline(always)]
    pub(super) fn note_signal(&mut self, signal: Signal) {
        let egress = &mut self.common.egress;
        match signal {
            Signal::Delivered(_) => {}
            Signal::Loss => egress.counters().add(Counter::Retransmissions, 1),
            Signal::ReceiverNotReady => egress.counters().add(Counter::RnrNaksReceived, 1),
        }
        if let (Some((window, charged)), Some(far)) = (&mut self.qp.charge, &mut egress.far) {
            let window = far.window_mut(*window);
            match signal {
                Signal::Delivered(packets) => {
                    let bytes = packets << self.qp.packet_shift;
                    let repaid = bytes.min(*charged);
                    *charged -= repaid;
                    window.in_flight -= repaid;
                    window.note_delivery(bytes);
                }
                Signal::Loss => window.note_loss(),
                Signal::ReceiverNotReady => {}
            }
        }
    }

    pub(super) fn explain_silence(&mut self, since: Instant) -> Silence {
        let Destination { block, is_near, .. } = self.qp.destination;
        let silence = match is_near {
            true => self.common.egress.near.silence(block, self.qp.mark, since),
            false => Silence::Loss,
        };
        // The peer cannot answer what is still queued here.
        match (silence, self.qp.waits_for, self.qp.charge) {
            (Silence::Unexplained, Some(_), _) | (_, Some(_), Some((_, 0))) => Silence::Unread,
            _ => silence,
        }
    }
}
