//! Turns send requests into packets, and responses into completions (IBTA volume 1, 9.7).
//!
//! Nothing is kept per request: its PSNs follow from the lengths of those before it.

use std::time::Instant;

use wire::{Extra, Header, Nak, Operation, Psn, Service, Syndrome};

use super::packetize::{Cursor, Shape, packets, rest_of_read_part, send};
use super::retry::{Action, Retry};
use super::{Attributes, Host, Refusal, Request, Signal, Sink, Status, Work, srq_owner};
use crate::DropReason;

/// A long message asks for about four ACKs a window, to keep it moving, but within these intervals.
const LEAST_ACK_INTERVAL: u32 = 16;
const MOST_ACK_INTERVAL: u32 = 64;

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

    #[inline(always)]
    pub fn has_unsent(&self, host: &mut impl Host) -> bool {
        host.request(self.next.place).is_some()
    }

    /// Sends until the queue, the window or the link says stop.
    #[inline(always)]
    pub fn transmit(
        &mut self,
        may_begin: bool,
        attributes: &Attributes,
        host: &mut impl Host,
    ) -> Result<(), Status> {
        while !self.retry.is_paused()
            && let Some(request) = host.request(self.next.place)
            && (may_begin || self.next.packet > 0 || self.next.psn != self.sent_end)
        {
            let is_usual = attributes.service == Service::Rc
                && request.extra == Extra::None
                && request.remote.length <= attributes.packet_size();
            // The usual requests get copies of the code in which most questions are settled.
            let goes_on = match request.work {
                Work::Remote(Operation::Send) if is_usual => {
                    self.send_next(Shape::usual(Operation::Send), &request, attributes, host)
                }
                Work::Remote(Operation::Write) if is_usual => {
                    self.send_next(Shape::usual(Operation::Write), &request, attributes, host)
                }
                _ => self.run_next(attributes, host),
            };
            if !goes_on? {
                break;
            }
        }
        Ok(())
    }

    /// Takes one step with any request, and says whether another may follow.
    #[inline(never)]
    fn run_next(&mut self, attributes: &Attributes, host: &mut impl Host) -> Result<bool, Status> {
        let Some(request) = host.request(self.next.place) else { return Ok(false) };
        match request.work {
            Work::Remote(operation) => self.send_next(
                Shape::of(operation, &request, attributes),
                &request,
                attributes,
                host,
            ),
            // Run only at the head, so that going back never repeats it.
            Work::Local if self.next.place > 0 => Ok(false),
            Work::Local => match host.run_local_request() {
                Status::Success => {
                    host.retire_request(Status::Success);
                    Ok(true)
                }
                status => Err(status),
            },
        }
    }

    /// Sends the next packet, unless it must wait, and says whether it did.
    #[inline(always)]
    fn send_next(
        &mut self,
        shape: Shape,
        request: &Request,
        attributes: &Attributes,
        host: &mut impl Host,
    ) -> Result<bool, Status> {
        let cursor =
            Cursor { packet: if shape.packets == 1 { 0 } else { self.next.packet }, ..self.next };
        let Cursor { place, packet, psn } = cursor;
        if self.must_wait(shape, request, attributes)
            || self.reads > 0 && !attributes.is_near && self.borders_empty_access(request, host)
        {
            return Ok(false);
        }
        let credit = host.credit();
        let room = credit.saturating_sub(psn.since(self.oldest.psn));
        if room == 0 {
            return Ok(false);
        }
        if shape.service == Service::Ud && shape.packets > 1 {
            return Err(Status::LocalLength);
        }
        let interval = (credit / 4).clamp(LEAST_ACK_INTERVAL, MOST_ACK_INTERVAL);
        let hurry = room == 1 || psn.get().is_multiple_of(1 << interval.ilog2());
        let count = match send(cursor, shape, request, hurry, attributes, host) {
            Ok(count) => count,
            Err(Refusal::Fault) if place == 0 => return Err(Status::LocalProtection),
            // A later request's fault comes again once those before it have completed.
            Err(Refusal::Fault | Refusal::Full) => return Ok(false),
        };
        let done = packet + count == shape.packets;
        self.next = match done {
            true => Cursor { place: place + 1, packet: 0, psn: psn + count },
            false => Cursor { place, packet: packet + count, psn: psn + count },
        };
        if self.sent_end.precedes(self.next.psn) {
            self.sent_end = self.next.psn;
        }
        if shape.service.is_reliable() {
            self.reads += u8::from(shape.awaits_data());
            self.retry.sent();
        } else {
            self.settle_packet(done, host);
        }
        if shape.service == Service::Xrc {
            self.srq_number = request.srq_number;
        }
        Ok(true)
    }

    #[inline(always)]
    fn must_wait(&self, shape: Shape, request: &Request, attributes: &Attributes) -> bool {
        if shape.awaits_data() && self.reads >= attributes.max_reads.max(1) {
            return true;
        }
        // Each XRC SRQ answers for itself, and an ACK must not overtake another's data.
        let changes_srq = shape.service == Service::Xrc && request.srq_number != self.srq_number;
        let changes_owner =
            changes_srq && srq_owner(request.srq_number) != srq_owner(self.srq_number);
        ((request.fence || changes_srq) && self.reads > 0 || changes_owner)
            && self.next.place > 0
            && self.next.packet == 0
    }

    /// The kernel's rxe fails a repeated READ unless it and the latest READ or WRITE are both empty
    /// or both not. So on the wire an empty one never overlaps a READ.
    fn borders_empty_access(&self, request: &Request, host: &mut impl Host) -> bool {
        let is_empty = |request: &Request, operation| {
            request.remote.length == 0 && request.work == Work::Remote(operation)
        };
        let previous = self.next.place.checked_sub(1).and_then(|place| host.request(place));
        is_empty(request, Operation::Read)
            || is_empty(request, Operation::Write)
            || previous.is_some_and(|previous| is_empty(&previous, Operation::Read))
    }

    #[inline(always)]
    pub fn handle_response(
        &mut self,
        header: &Header,
        payload_len: u32,
        attributes: &Attributes,
        host: &mut impl Host,
    ) -> Outcome {
        let psn = header.psn;
        if psn.since(self.oldest.psn) >= self.sent_end.since(self.oldest.psn) {
            return Ok(self.handle_stray(header.apart(), attributes, host));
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
            Syndrome::Ack => return self.take_data(&header.apart(), payload_len, attributes, host),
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
    #[inline(never)]
    fn handle_stray(
        &mut self,
        header: Header,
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
    #[inline(never)]
    fn acknowledge(&mut self, end: Psn, attributes: &Attributes, host: &mut impl Host) -> bool {
        let total = end.since(self.oldest.psn);
        let (mut left, mut retired, mut packet) = (total, 0, self.oldest.packet);
        while left > 0
            && let Some(request) = host.request(0)
            && matches!(request.work, Work::Remote(Operation::Send | Operation::Write))
        {
            let rest = attributes.packets(request.remote.length).saturating_sub(packet);
            if rest > left {
                packet += std::mem::take(&mut left);
                break;
            }
            host.retire_request(Status::Success);
            (left, retired, packet) = (left - rest, retired + 1, 0);
        }
        if left < total {
            self.settle(total - left, retired, packet, host);
        }
        left == 0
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
        self.settle_packet(self.oldest.packet + 1 == total, host);
        Ok(Ok(()))
    }

    /// The oldest packet needs no more thought.
    #[inline]
    fn settle_packet(&mut self, completes: bool, host: &mut impl Host) {
        let packet = if completes { 0 } else { self.oldest.packet + 1 };
        if completes {
            host.retire_request(Status::Success);
        }
        self.settle(1, completes.into(), packet, host);
    }

    /// Moves on past `count` packets, which completed `retired` requests, to `packet` of the next.
    #[inline(always)]
    fn settle(&mut self, count: u32, retired: u32, packet: u32, host: &mut impl Host) {
        let overtakes_next = self.next.psn.since(self.oldest.psn) <= count;
        (self.oldest.packet, self.oldest.psn) = (packet, self.oldest.psn + count);
        self.next.place = self.next.place.saturating_sub(retired);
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
        self.next = Cursor { place: 0, ..self.oldest };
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
        let place = if packet == 0 { place - 1 } else { place };
        let Some(request) = host.request(place) else { return };
        let end = if packet == 0 { packets(&request, attributes) } else { packet };
        // A READ is asked for all that it lacks: the kernel's rxe forgets what a repeat leaves out.
        let count = match request.work {
            Work::Remote(Operation::Read) => (end - 1) % (1 << attributes.read_part_shift) + 1,
            _ => 1,
        };
        let count = count.min(psn.since(self.oldest.psn));
        let newest = Cursor { place, packet: end - count, psn: psn - count };
        let oldest = (oldest_too && newest.psn != self.oldest.psn).then_some(self.oldest);
        for cursor in oldest.into_iter().chain([newest]) {
            if let Some(mut request) = host.request(cursor.place)
                && let Work::Remote(operation) = request.work
            {
                // Newer rxe repeats an empty READ only without its key, older only with it: a probe
                // serves the one, and going back the other.
                if operation == Operation::Read && request.remote.length == 0 {
                    request.remote.key = 0;
                }
                // The timeout stands behind a probe that cannot be sent.
                let shape = Shape::of(operation, &request, attributes);
                let _ = send(cursor, shape, &request, true, attributes, host);
            }
        }
    }
}
