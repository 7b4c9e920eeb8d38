//! Turns send requests into packets, and responses into completions (IBTA volume 1, 9.7).
//!
//! Nothing is kept per request: its PSNs follow from the lengths of those before it.

use std::time::Instant;

use wire::{Header, Nak, Opcode, Operation, Position, Psn, Service, Syndrome};

use super::retry::{Action, Retry};
use super::{Attributes, Host, Refusal, Request, Signal, Sink, Source, Status, Work, srq_owner};
use crate::DropReason;

/// A long message asks for an ACK this often, to keep the window moving.
const ACK_INTERVAL: u32 = 16;
/// A Q_Key with this bit stands for the QP's own.
const OWN_QKEY: u32 = 1 << 31;

/// One packet of the send queue.
#[derive(Clone, Copy, Default)]
struct Cursor {
    place: u32,
    /// Counted from the start of its request.
    packet: u32,
    psn: Psn,
}

#[derive(Default)]
pub(super) struct Requester {
    /// The oldest packet that is not acknowledged; its place is 0.
    oldest: Cursor,
    /// The next packet to send, which moves back after a loss.
    next: Cursor,
    /// The first PSN never sent.
    sent_end: Psn,
    /// Requests between `oldest` and `next` that wait for data.
    reads: u8,
    srq_number: u32,
    retry: Retry,
}

/// `Err` fails the oldest request; the inner result is the fate of the packet.
type Outcome = Result<Result<(), DropReason>, Status>;

impl Requester {
    pub fn starting_at(psn: Psn) -> Self {
        let start = Cursor { place: 0, packet: 0, psn };
        Self { oldest: start, next: start, sent_end: psn, ..Self::default() }
    }

    pub fn sent_end(&self) -> Psn {
        self.sent_end
    }

    /// A silent peer's packets are not counted, or they would starve other QPs.
    #[inline]
    pub fn in_flight(&self) -> u32 {
        if self.retry.is_stalled() { 0 } else { self.next.psn.since(self.oldest.psn) }
    }

    #[inline]
    pub fn is_idle(&self) -> bool {
        self.oldest.psn == self.sent_end && self.next.packet == 0
    }

    #[inline]
    pub fn needs_time(&self) -> bool {
        !self.retry.is_stopped()
    }

    /// Sends until the queue, the window or the link says stop.
    #[inline]
    pub fn transmit(
        &mut self,
        may_begin: bool,
        attributes: &Attributes,
        host: &mut impl Host,
    ) -> Result<(), Status> {
        while !self.retry.is_paused()
            && let Some(request) = host.request(self.next.place)
        {
            let Cursor { place, packet, psn } = self.next;
            if packet == 0 && psn == self.sent_end && !may_begin {
                break;
            }
            let operation = match request.work {
                Work::Remote(operation) => operation,
                // Run only at the head, so that going back never repeats it.
                Work::Local if place > 0 => break,
                Work::Local => match host.run_local_request() {
                    Status::Success => {
                        host.retire_request(Status::Success);
                        continue;
                    }
                    status => return Err(status),
                },
            };
            let awaits_data = awaits_data(operation);
            if self.must_wait(&request, awaits_data, attributes) {
                break;
            }
            let reliable = attributes.service.is_reliable();
            let room = host.credit().saturating_sub(psn.since(self.oldest.psn));
            if room == 0 {
                break;
            }
            let total = packets(&request, attributes);
            if attributes.service == Service::Ud && total > 1 {
                return Err(Status::LocalLength);
            }
            let hurry = room == 1 || psn.get() % ACK_INTERVAL == 0;
            let count = match send(self.next, operation, &request, hurry, attributes, host) {
                Ok(count) => count,
                Err(Refusal::Fault) if place == 0 => return Err(Status::LocalProtection),
                // A later request's fault comes again once those before it have completed.
                Err(Refusal::Fault | Refusal::Full) => break,
            };
            let done = packet + count == total;
            self.next = match done {
                true => Cursor { place: place + 1, packet: 0, psn: psn + count },
                false => Cursor { place, packet: packet + count, psn: psn + count },
            };
            if self.sent_end.precedes(self.next.psn) {
                self.sent_end = self.next.psn;
            }
            if reliable {
                self.reads += u8::from(awaits_data);
                self.srq_number = request.srq_number;
                self.retry.sent();
            } else {
                self.settle(1, done, host);
            }
        }
        Ok(())
    }

    #[inline]
    fn must_wait(&self, request: &Request, awaits_data: bool, attributes: &Attributes) -> bool {
        if awaits_data && self.reads >= attributes.max_reads.max(1) {
            return true;
        }
        if self.next.place == 0 || self.next.packet > 0 {
            return false;
        }
        // Each XRC SRQ answers for itself, and an ACK must not overtake another's data.
        let changes_srq = request.srq_number != self.srq_number;
        (request.fence || changes_srq) && self.reads > 0
            || srq_owner(request.srq_number) != srq_owner(self.srq_number)
    }

    #[inline]
    pub fn handle_response(
        &mut self,
        header: &Header,
        payload_len: u32,
        attributes: &Attributes,
        host: &mut impl Host,
    ) -> Outcome {
        let psn = header.psn;
        if psn.since(self.oldest.psn) >= self.sent_end.since(self.oldest.psn) {
            return Ok(self.handle_stray(header, attributes, host));
        }
        let operation = header.opcode.operation();
        let is_ack = operation == Operation::Ack && header.syndrome == Syndrome::Ack;
        if !self.acknowledge(psn + u32::from(is_ack), attributes, host) {
            // It skips data that was asked for, which is therefore lost.
            if !self.retry.is_recovering() {
                self.handle_gap(attributes, host)?;
            }
            return Ok(Err(DropReason::OutOfSequence));
        }
        match header.syndrome {
            Syndrome::Ack if is_ack => {}
            Syndrome::Ack => return self.take_data(header, payload_len, attributes, host),
            Syndrome::ReceiverNotReady(code) => {
                host.signal(Signal::ReceiverNotReady);
                self.retry.saw_rnr_nak(code, attributes)?;
                self.go_back();
            }
            Syndrome::Nak(Nak::Sequence) => self.handle_gap(attributes, host)?,
            Syndrome::Nak(Nak::InvalidRequest) => return Err(Status::RemoteInvalidRequest),
            Syndrome::Nak(Nak::RemoteAccess) => return Err(Status::RemoteAccess),
            Syndrome::Nak(Nak::RemoteOperation) => return Err(Status::RemoteOperation),
        }
        Ok(Ok(()))
    }

    /// A response to nothing that is in flight.
    fn handle_stray(
        &mut self,
        header: &Header,
        attributes: &Attributes,
        host: &mut impl Host,
    ) -> Result<(), DropReason> {
        if header.psn == self.sent_end && header.syndrome == Syndrome::Nak(Nak::Sequence) {
            self.acknowledge(header.psn, attributes, host);
            return Ok(());
        }
        if !header.psn.precedes(self.oldest.psn) {
            return Err(DropReason::OutOfSequence);
        }
        self.retry.saw_duplicate_answer();
        // Repeated ACKs are part of the protocol, not a fault.
        if header.opcode.operation() == Operation::Ack {
            Ok(())
        } else {
            Err(DropReason::Duplicate)
        }
    }

    /// Completes what lies before `end`. Stops and says `false` at a request that needs data.
    #[inline]
    fn acknowledge(&mut self, end: Psn, attributes: &Attributes, host: &mut impl Host) -> bool {
        while self.oldest.psn != end {
            let Some(request) = host.request(0) else { return false };
            if !matches!(request.work, Work::Remote(Operation::Send | Operation::Write)) {
                return false;
            }
            let left = packets(&request, attributes).saturating_sub(self.oldest.packet);
            let count = left.min(end.since(self.oldest.psn));
            self.settle(count, count == left, host);
        }
        true
    }

    /// Takes a READ response or an atomic's result, whose PSN is the oldest.
    fn take_data(
        &mut self,
        header: &Header,
        payload_len: u32,
        attributes: &Attributes,
        host: &mut impl Host,
    ) -> Outcome {
        use Operation::*;
        let Some(request) = host.request(0) else { return Ok(Err(DropReason::Malformed)) };
        let offset = self.oldest.packet << attributes.packet_shift;
        let due = request.remote.length.saturating_sub(offset).min(attributes.packet_size());
        let placed = match (request.work, header.opcode.operation(), payload_len) {
            (Work::Remote(Read), ReadResponse, length) if length == due => {
                host.place(Sink::Response { offset })
            }
            (Work::Remote(CompareSwap | FetchAdd), AtomicAck, 0) => {
                host.return_original(header.operand)
            }
            (Work::Remote(Flush | AtomicWrite), ReadResponse, 0) => Ok(()),
            _ => return Ok(Err(DropReason::Malformed)),
        };
        placed.map_err(|_| Status::LocalProtection)?;
        let total = packets(&request, attributes);
        if rest_of_read_part(self.oldest.packet, total, attributes) == 1 {
            self.reads = self.reads.saturating_sub(1);
        }
        self.settle(1, self.oldest.packet + 1 == total, host);
        Ok(Ok(()))
    }

    /// `count` more packets of the oldest request need no more thought.
    #[inline]
    fn settle(&mut self, count: u32, completes: bool, host: &mut impl Host) {
        let overtakes_next = self.next.psn.since(self.oldest.psn) <= count;
        self.oldest.psn += count;
        self.oldest.packet += count;
        if completes {
            self.oldest.packet = 0;
            self.next.place = self.next.place.saturating_sub(1);
            host.retire_request(Status::Success);
        }
        if overtakes_next {
            self.go_back();
        }
        self.retry.progressed(self.oldest.psn != self.sent_end);
        host.signal(Signal::Delivered(count));
    }

    fn handle_gap(&mut self, attributes: &Attributes, host: &mut impl Host) -> Result<(), Status> {
        if self.retry.saw_gap(attributes)? {
            host.signal(Signal::Loss);
            self.go_back();
        }
        Ok(())
    }

    #[inline]
    fn go_back(&mut self) {
        self.next = self.oldest;
        self.reads = 0;
    }

    /// Says whether there is something to transmit.
    pub fn handle_time(
        &mut self,
        now: Instant,
        attributes: &Attributes,
        host: &mut impl Host,
    ) -> Result<bool, Status> {
        match self.retry.handle_time(now, attributes, host)? {
            Action::Wait => return Ok(false),
            Action::Resume => {}
            Action::Probe { oldest_too } => self.probe(oldest_too, attributes, host),
            Action::GoBack => {
                host.signal(Signal::Loss);
                self.go_back();
            }
        }
        Ok(true)
    }

    pub fn deadline(&mut self, now: Instant, attributes: &Attributes) -> Option<Instant> {
        self.retry.deadline(now, attributes)
    }

    /// A lost tail, ACK or NAK leaves the peer with nothing to say. A repeated packet makes it
    /// speak, long before the timeout, and costs little if it was only slow.
    fn probe(&self, oldest_too: bool, attributes: &Attributes, host: &mut impl Host) {
        let Cursor { place, packet, psn } = self.next;
        if psn == self.oldest.psn {
            return;
        }
        let newest = match packet.checked_sub(1) {
            Some(packet) => Some((place, packet)),
            None => host.request(place - 1).map(|last| (place - 1, packets(&last, attributes) - 1)),
        };
        let newest = newest.map(|(place, packet)| Cursor { place, packet, psn: psn - 1 });
        let oldest = (oldest_too && psn - 1 != self.oldest.psn).then_some(self.oldest);
        for cursor in oldest.into_iter().chain(newest) {
            if let Some(request) = host.request(cursor.place)
                && let Work::Remote(operation) = request.work
            {
                // The timeout stands behind a probe that cannot be sent.
                let _ = send(cursor, operation, &request, true, attributes, host);
            }
        }
    }
}

#[inline]
fn awaits_data(operation: Operation) -> bool {
    !matches!(operation, Operation::Send | Operation::Write)
}

#[inline]
fn packets(request: &Request, attributes: &Attributes) -> u32 {
    match request.work {
        Work::Remote(Operation::Send | Operation::Write | Operation::Read) => {
            attributes.packets(request.remote.length)
        }
        _ => 1,
    }
}

/// The packets from `packet` to the end of its part of a READ.
#[inline]
fn rest_of_read_part(packet: u32, total: u32, attributes: &Attributes) -> u32 {
    let part = 1 << attributes.read_part_shift;
    (part - packet % part).min(total.saturating_sub(packet))
}

/// Sends the packet at `cursor`, and returns how many PSNs it takes.
#[inline(always)]
fn send(
    Cursor { place, packet, psn }: Cursor,
    operation: Operation,
    request: &Request,
    hurry: bool,
    attributes: &Attributes,
    host: &mut impl Host,
) -> Result<u32, Refusal> {
    let offset = packet << attributes.packet_shift;
    let left = request.remote.length.saturating_sub(offset);
    let mut remote = request.remote;
    let (count, length, last) = match operation {
        Operation::Send | Operation::Write => {
            (1, left.min(attributes.packet_size()), left <= attributes.packet_size())
        }
        Operation::Read => {
            let count = rest_of_read_part(packet, packets(request, attributes), attributes);
            remote.address = remote.address.wrapping_add(offset.into());
            remote.length = (u64::from(count) << attributes.packet_shift).min(left.into()) as u32;
            (count, 0, true)
        }
        Operation::AtomicWrite => (1, 8, true),
        _ => (1, 0, true),
    };
    let service = attributes.service;
    let opcode = Opcode::new(service, operation, Position::new(packet == 0, last), request.extra);
    let mut header = Header {
        solicited: last && request.solicited,
        ack_request: service.is_reliable() && (last || hurry),
        srq_number: request.srq_number,
        remote,
        operand: request.operand,
        compare: request.compare,
        extra: request.extra_value,
        ..attributes.header(opcode, psn)
    };
    if service == Service::Ud {
        header.destination_qpn = request.destination_qpn;
        header.source_qpn = attributes.qpn;
        header.qkey = if request.qkey & OWN_QKEY == 0 { request.qkey } else { attributes.qkey };
    }
    host.send(&header, Source::Request { place, offset, length })?;
    Ok(count)
}
