//! Takes packets from the links, checks where they came from, and hands them to their QPs.

use std::sync::atomic::Ordering::Relaxed;

use transport::qp::State;
use wire::{Header, MULTICAST_QPN, Opcode, Operation, Path, Service};

use super::qp::Qp;
use super::turn::Incoming;
use super::{Common, Engine, Qps, Work};
use crate::counters::{Counter, DropReason};
use crate::link::shm::{Ack, Damage, Inbound};
use crate::link::{lend, udp};
use crate::memory::Span;

/// A pass takes about this many packets from a link, so that the program gets to post receives.
const PACKETS_PER_PASS: u32 = 32;
/// A payload this long is given back at once, for the writer may be waiting for its room.
const PROMPT_RELEASE: usize = 1024;
const USUAL_SEND: u8 = Opcode::only(Service::Rc, Operation::Send).to_byte();
const USUAL_WRITE: u8 = Opcode::only(Service::Rc, Operation::Write).to_byte();

#[derive(Clone, Copy)]
pub(super) struct Packet<'a> {
    pub header: &'a Header,
    pub payload: Span,
    /// Absent only for a connected QP on this host.
    pub path: Option<&'a Path>,
    /// Present for a packet from this host.
    pub near_qpn: Option<u32>,
}

impl Engine {
    #[inline(always)]
    pub(super) fn receive(&mut self) -> Work {
        let mut work = Work::default();
        for ring in &mut self.rings {
            if ring.has_record() {
                self.qps.drain_ring(ring, &mut work);
            }
        }
        if let Some(socket) = &mut self.socket {
            work += self.qps.drain_socket(socket);
        }
        work
    }

    pub(super) fn take_latest_acks(&mut self) -> u32 {
        let mut count = 0;
        for ring in &mut self.rings {
            if let Some(ack) = ring.take_latest_ack() {
                self.qps.deliver_ack(ack, ring);
                count += 1;
            }
        }
        count
    }
}

impl Qps {
    /// The ring has a record.
    #[inline(never)]
    fn drain_ring(&mut self, ring: &mut Inbound, work: &mut Work) {
        let records = self.is_unrecorded(ring);
        ring.let_stream_gather();
        let mut count = 0;
        while count < PACKETS_PER_PASS {
            count += 1;
            // The usual packets get copies of the code in which most questions are settled.
            match ring.next_opcode() {
                USUAL_SEND if !records => {
                    self.take_record(ring, Opcode::from_byte(USUAL_SEND), work)
                }
                USUAL_WRITE if !records => {
                    self.take_record(ring, Opcode::from_byte(USUAL_WRITE), work)
                }
                code => match Opcode::from_byte(code).filter(|it| !it.service().is_reliable()) {
                    Some(opcode) if self.holds_back(ring, opcode) => break,
                    _ => self.take_any_record(ring, work),
                },
            }
            if !ring.has_record() {
                break;
            }
            ring.prefetch();
        }
        ring.end_batch(count);
    }

    #[inline(never)]
    fn take_any_record(&mut self, ring: &mut Inbound, work: &mut Work) {
        self.take_record(ring, None, work);
    }

    #[inline(always)]
    fn take_record(&mut self, ring: &mut Inbound, known: Option<Opcode>, work: &mut Work) {
        work.steps += 1;
        if let Some(ack) = ring.take_carried_ack() {
            self.deliver_ack(ack, ring);
        }
        let records = known.is_none() && self.is_unrecorded(ring);
        let (mut is_lost, mut is_long) = (false, false);
        let read = ring.read(
            known,
            #[inline(always)]
            |record, payload| {
                let (header, near_qpn) = (record.header, Some(record.source_qpn));
                is_long = payload.len() >= PROMPT_RELEASE;
                match self.deliver(Packet { header, payload, path: record.path, near_qpn }, records)
                {
                    Ok(()) if is_one_sided(header) => {
                        work.note_one_sided(header.opcode);
                        self.common.latest_target =
                            Some((header.destination_qpn, header.remote.key));
                    }
                    // An RNR NAK explains itself.
                    Ok(()) | Err(DropReason::NoReceive) => {}
                    Err(_) => is_lost = true,
                }
            },
        );
        if let Err(damage) = read {
            self.take_damaged(damage, ring);
        } else if is_lost {
            self.report_loss(ring);
        }
        if is_long {
            ring.release();
        }
    }

    #[cold]
    fn report_loss(&mut self, ring: &mut Inbound) {
        ring.report_drop();
        let drops = &mut self.common.egress.near.inbound_drops;
        *drops = drops.wrapping_add(1);
    }

    #[inline(never)]
    fn drain_socket(&mut self, socket: &mut udp::Receiver) -> Work {
        let mut work = Work::default();
        let captures = self.common.platform.capture.is_some();
        // One more call after a lone packet would only add to a ping-pong's latency.
        loop {
            let count = socket.receive(|datagram| match datagram {
                Ok(udp::Datagram { path, header, payload }) => lend(payload, |payload| {
                    if is_one_sided(&header) {
                        work.note_one_sided(header.opcode);
                    }
                    let packet =
                        Packet { header: &header, payload, path: Some(&path), near_qpn: None };
                    let _ = self.deliver(packet, captures);
                }),
                Err(reason) => {
                    self.common.egress.counters().count_drop(reason);
                    tracing::warn!("dropped a packet from the network: {reason}");
                }
            });
            work.steps += count as u32;
            work.has_lone_write = work.writes == 1 && work.one_sided == 1;
            let has_news = self.common.arrivals > 0 || work.one_sided == 0 || work.has_lone_write;
            if count == 0 || work.steps >= PACKETS_PER_PASS || has_news {
                return work;
            }
        }
    }

    #[inline(never)]
    fn deliver_ack(&mut self, ack: Ack, ring: &Inbound) {
        let records = self.is_unrecorded(ring);
        let Some((qp, common)) = self.get(ack.qpn()) else { return };
        let attributes = &qp.machine.attributes;
        if !attributes.service.is_reliable() || !attributes.is_near {
            return;
        }
        if qp.parts.has_former_peer
            && !common.egress.near.is_owner(ring.peer.process, qp.parts.destination.block)
        {
            return;
        }
        let opcode = Opcode::only(attributes.service, Operation::Ack);
        let header = Header::new(opcode, attributes.pkey, ack.qpn(), ack.psn());
        count_arrival(common, &header, 0);
        if records {
            let path = qp.parts.destination.path;
            record(
                common,
                &Path { source: path.destination, destination: path.source, ..path },
                &header,
                Span::EMPTY,
            );
        }
        qp.step(
            common,
            Incoming::NONE,
            #[inline(always)]
            |qp, turn| qp.handle_ack(header.psn, turn),
        );
    }

    #[inline(always)]
    fn deliver(&mut self, packet: Packet<'_>, records: bool) -> Result<(), DropReason> {
        let (header, service) = (packet.header, packet.header.opcode.service());
        count_arrival(&self.common, header, packet.payload.len());
        if records {
            self.record(&Packet { header: &header.apart(), ..packet });
        }
        let outcome = if service == Service::Xrc && !header.opcode.is_response() {
            self.deliver_xrc(&Packet { header: &header.apart(), ..packet })
        } else if let Some((qp, common)) = self.get(header.destination_qpn) {
            qp.take_inline(common, &packet)
        } else if service == Service::Ud && header.destination_qpn == MULTICAST_QPN {
            self.deliver_to_group(&Packet { header: &header.apart(), ..packet })
        } else {
            Err(DropReason::UnknownQp)
        };
        if let Err(reason) = outcome {
            self.count_drop(&header.apart(), reason);
        }
        outcome
    }

    #[cold]
    fn deliver_to_group(&mut self, packet: &Packet<'_>) -> Result<(), DropReason> {
        let group = packet.path.ok_or(DropReason::Malformed)?.destination;
        let mut member = 0;
        while let Some(&qpn) = self.groups.get(&group).ok_or(DropReason::UnknownQp)?.get(member) {
            if let Some((qp, common)) = self.get(qpn)
                && !(qp.parts.made_of.blocks_own_multicast && packet.near_qpn == Some(qpn))
                && let Err(reason) = qp.take(common, packet)
            {
                self.count_drop(&Header { destination_qpn: qpn, ..*packet.header }, reason);
            }
            member += 1;
        }
        Ok(())
    }

    /// Whether this launch captures, and the ring's writer does not write to the same file.
    #[inline]
    fn is_unrecorded(&self, ring: &Inbound) -> bool {
        let platform = &self.common.platform;
        platform.capture.is_some()
            && ring.peer.presence.capture_id.load(Relaxed)
                != platform.wakeup.presence.capture_id.load(Relaxed)
    }

    #[cold]
    fn record(&mut self, packet: &Packet<'_>) {
        let own = self.common.platform.port.gids()[0];
        let connected = self.get(packet.header.destination_qpn).and_then(|(qp, _)| {
            let path = qp.parts.destination.path;
            (!path.source.is_unspecified()).then(|| Path::new(path.destination, path.source))
        });
        let path = packet.path.copied().or(connected).unwrap_or(Path::new(own, own));
        record(&self.common, &path, packet.header, packet.payload);
    }

    #[cold]
    fn take_damaged(&mut self, damage: Damage, ring: &mut Inbound) {
        self.report_loss(ring);
        let reason = match damage {
            // Its sender has counted it.
            Damage::Lost => return,
            Damage::Corrupt => DropReason::BadIcrc,
            Damage::Malformed => DropReason::Malformed,
        };
        self.common.egress.counters().count_drop(reason);
        tracing::warn!("dropped a packet from this host: {reason}");
    }

    #[cold]
    fn count_drop(&mut self, header: &Header, reason: DropReason) {
        self.common.egress.counters().count_drop(reason);
        let (opcode, qpn, psn) = (header.opcode, header.destination_qpn, header.psn.get());
        let own = self.get(qpn).map(|(qp, _)| qp.machine.attributes);
        let is_reliable = opcode.service().is_reliable();
        let detail = match (reason, own) {
            // The transport recovers from these, or has explained them.
            (DropReason::OutOfSequence | DropReason::Duplicate | DropReason::NoReceive, _)
            | (DropReason::InvalidRequest | DropReason::AccessDenied, _)
                if is_reliable =>
            {
                return tracing::debug!("QP {qpn:#x} dropped {opcode:?}, PSN {psn:#x}: {reason}");
            }
            _ if !tracing::enabled!(tracing::Level::WARN) => return,
            (DropReason::BadPkey, Some(own)) => format!(
                " ({:#06x} against {:#06x}; they need one partition, and one full member)",
                header.pkey, own.pkey
            ),
            (DropReason::BadQkey, Some(own)) => {
                format!(" ({:#x} against {:#x})", header.qkey, own.qkey)
            }
            (DropReason::AccessDenied, _) => format!(" ({})", self.common.memory.take_cause()),
            _ => String::new(),
        };
        tracing::warn!("QP {qpn:#x} dropped {opcode:?}, PSN {psn:#x}: {reason}{detail}");
    }
}

impl Qp {
    #[inline(never)]
    pub(super) fn take(
        &mut self,
        common: &mut Common,
        packet: &Packet<'_>,
    ) -> Result<(), DropReason> {
        self.take_inline(common, packet)
    }

    /// Takes a packet, if it comes from where this QP's packets must.
    #[inline(always)]
    fn take_inline(&mut self, common: &mut Common, packet: &Packet<'_>) -> Result<(), DropReason> {
        self.check_source(packet)?;
        let (header, payload) = (packet.header, packet.payload);
        let mut incoming = Incoming { payload, datagram: None };
        if header.opcode.service() == Service::Ud {
            let path = packet.path.ok_or(DropReason::Malformed)?;
            incoming.datagram = Some((path, wire::packet_len(header.opcode, payload.len())));
        }
        self.step(
            common,
            incoming,
            #[inline(always)]
            |qp, turn| qp.handle_packet(header, payload.len() as u32, turn),
        )
    }

    #[inline(always)]
    pub(super) fn check_source(&self, packet: &Packet<'_>) -> Result<(), DropReason> {
        let (own, peer_qpn) = (&self.parts.destination, self.machine.attributes.peer_qpn);
        let is_from_peer = match (packet.near_qpn, packet.path) {
            (Some(qpn), _) => own.is_near && qpn == peer_qpn,
            (None, Some(path)) => {
                !own.is_near
                    && (path.source, path.destination) == (own.path.destination, own.path.source)
            }
            (None, None) => false,
        };
        // UD has no peer, and neither has a QP that is not ready: the transport judges those.
        let has_peer = || {
            self.machine.attributes.service != Service::Ud
                && !matches!(self.machine.state(), State::Reset | State::Init)
        };
        if is_from_peer || !has_peer() { Ok(()) } else { Err(DropReason::WrongSource) }
    }
}

#[inline]
fn is_one_sided(header: &Header) -> bool {
    header.opcode.operation() != Operation::Send && !header.opcode.is_response()
}

#[inline(always)]
fn count_arrival(common: &Common, header: &Header, length: usize) {
    let counters = common.egress.counters();
    counters.add(Counter::PacketsReceived, 1);
    counters.add(Counter::BytesReceived, wire::packet_len(header.opcode, length) as u64);
}

#[cold]
fn record(common: &Common, path: &Path, header: &Header, payload: Span) {
    let mut bytes = vec![0; payload.len()];
    if let (Some(capture), Ok(())) = (&common.platform.capture, payload.read(&mut bytes)) {
        capture.record(path, header, &bytes);
    }
}
