//! Puts requests in order, executes each once, and answers (IBTA volume 1, 9.7 and 9.8).
//!
//! Taking a packet never waits: what cannot be sent at once stays owed.

mod execute;
mod owed;

use execute::{Message, Refused};
use owed::{Acknowledgement, Owed};
use wire::{GRH_LEN, Header, Nak, Operation, Psn, Service, Syndrome};

use super::{Attributes, Event, Host, Sink, Status};
use crate::DropReason;

pub(super) enum Verdict {
    Accepted,
    Dropped(DropReason),
    /// The QP fails.
    Fatal(Fatal),
}

/// How a responder's failure shows on its own side.
#[derive(Clone, Copy)]
pub(super) enum Fatal {
    /// The held receive is at fault, and completes with this.
    Receive(Status),
    InvalidRequest,
    AccessViolation,
}

impl Fatal {
    pub fn report(self, host: &mut impl Host) {
        match self {
            Self::Receive(status) => host.complete_receive(Err(status)),
            Self::InvalidRequest => host.raise(Event::InvalidRequest),
            Self::AccessViolation => host.raise(Event::AccessViolation),
        }
    }

    pub fn reason(self) -> DropReason {
        match self.nak() {
            Nak::InvalidRequest => DropReason::InvalidRequest,
            _ => DropReason::AccessDenied,
        }
    }

    fn nak(self) -> Nak {
        match self {
            Self::InvalidRequest | Self::Receive(Status::LocalLength) => Nak::InvalidRequest,
            Self::AccessViolation => Nak::RemoteAccess,
            Self::Receive(_) => Nak::RemoteOperation,
        }
    }
}

/// What the requester has been told of the packet that is missing.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Gap {
    None,
    /// Holds the latest PSN seen beyond the gap.
    Reported(Psn),
    NoReceive,
}

pub(super) struct Responder {
    expected: Psn,
    messages: u32,
    /// The latest packet of a SEND or a WRITE.
    latest_placed: Psn,
    message: Message,
    gap: Gap,
    owed: Owed,
}

impl Responder {
    pub fn new() -> Self {
        Self {
            expected: Psn::default(),
            messages: 0,
            latest_placed: Psn::default(),
            message: Message::None,
            gap: Gap::None,
            owed: Owed::new(),
        }
    }

    pub fn position(&self) -> (Psn, u32) {
        (self.expected, self.messages)
    }

    #[inline]
    pub fn resume_at(&mut self, expected: Psn, messages: u32) {
        if expected != self.expected {
            (self.expected, self.message, self.gap) = (expected, Message::None, Gap::None);
        }
        self.messages = messages;
    }

    #[inline]
    pub fn owes(&self) -> bool {
        !self.owed.is_empty()
    }

    pub fn abandon_reads(&mut self) {
        self.owed.abandon_reads();
    }

    #[inline(never)]
    pub fn transmit(&mut self, attributes: &Attributes, host: &mut impl Host) -> Verdict {
        match self.owed.transmit(self.messages, attributes, host) {
            Ok(()) => Verdict::Accepted,
            Err(_) => Verdict::Fatal(Fatal::AccessViolation),
        }
    }

    #[inline(always)]
    pub fn handle_request(
        &mut self,
        header: &Header,
        length: u32,
        attributes: &Attributes,
        host: &mut impl Host,
    ) -> Verdict {
        match header.opcode.service() {
            Service::Rc | Service::Xrc if header.psn == self.expected => {
                self.handle_reliable(header, length, attributes, host)
            }
            Service::Rc | Service::Xrc => self.handle_misplaced(header.apart(), attributes, host),
            Service::Uc => self.handle_unreliable(&header.apart(), length, attributes, host),
            Service::Ud => handle_datagram(&header.apart(), length, attributes, host),
        }
    }

    #[inline(always)]
    fn handle_reliable(
        &mut self,
        header: &Header,
        length: u32,
        attributes: &Attributes,
        host: &mut impl Host,
    ) -> Verdict {
        let psn = header.psn;
        let (count, arrival) = match header.opcode.operation() {
            Operation::Send | Operation::Write => {
                match self.message.take(header, length, attributes, host) {
                    Ok(arrival) => {
                        self.latest_placed = psn;
                        (1, arrival)
                    }
                    Err(refused) => return self.refuse(psn, refused, attributes, host),
                }
            }
            _ => match self.answer(&header.apart(), length, attributes, host) {
                Ok(count) => (count, None),
                Err(refused) => return self.refuse(psn, refused, attributes, host),
            },
        };
        self.expected += count;
        self.messages = self.messages.wrapping_add(header.opcode.is_last().into());
        self.gap = Gap::None;
        host.advance(self.expected, self.messages);
        // The ACK goes first: a program may end as soon as it sees the completion.
        let wants_ack = header.ack_request
            && matches!(header.opcode.operation(), Operation::Send | Operation::Write);
        let ack = Acknowledgement { psn, syndrome: Syndrome::Ack };
        let service = header.opcode.service();
        if wants_ack && (self.owes() || !ack.send(service, self.messages, attributes, host)) {
            self.owed.acknowledge(psn, Syndrome::Ack);
        }
        let verdict = if self.owes() { self.transmit(attributes, host) } else { Verdict::Accepted };
        if let Some(arrival) = arrival {
            host.complete_receive(Ok(arrival));
        }
        verdict
    }

    /// Executes a request that is answered with data, and returns how many PSNs it takes.
    fn answer(
        &mut self,
        header: &Header,
        length: u32,
        attributes: &Attributes,
        host: &mut impl Host,
    ) -> Result<u32, Refused> {
        if self.message != Message::None || !self.owed.make_room() {
            return Err(Fatal::InvalidRequest.into());
        }
        let answer = execute::answer(header, length, attributes, host)?;
        Ok(self.owed.answer_first_time(header.psn, answer, attributes))
    }

    #[cold]
    fn refuse(
        &mut self,
        psn: Psn,
        refused: Refused,
        attributes: &Attributes,
        host: &mut impl Host,
    ) -> Verdict {
        match refused {
            Refused::NoReceive => {
                self.gap = Gap::NoReceive;
                self.owed.acknowledge(psn, Syndrome::ReceiverNotReady(attributes.min_rnr_timer));
                self.transmit_and_drop(DropReason::NoReceive, attributes, host)
            }
            Refused::Fatal(fatal) => {
                self.owed.acknowledge(psn, Syndrome::Nak(fatal.nak()));
                Verdict::Fatal(fatal)
            }
        }
    }

    #[cold]
    fn handle_misplaced(
        &mut self,
        header: Header,
        attributes: &Attributes,
        host: &mut impl Host,
    ) -> Verdict {
        let psn = header.psn;
        if psn.precedes(self.expected) {
            // Not simply the PSN before the expected one: if that is a READ's or an atomic's, the
            // kernel's rxe takes the ACK for the answer, and completes the request without its data.
            let is_later = self.latest_placed.since(psn) < self.expected.since(psn);
            let acknowledged = if is_later { self.latest_placed } else { psn };
            self.owed.repeat(&header, self.expected, acknowledged, attributes);
            return self.transmit_and_drop(DropReason::Duplicate, attributes, host);
        }
        // One NAK for each pass of the requester over the gap: a PSN that does not rise shows that
        // it has gone back, and lost the same packet or the NAK.
        let is_new_pass = match self.gap {
            Gap::None => true,
            Gap::Reported(latest) => !latest.precedes(psn),
            Gap::NoReceive => return Verdict::Dropped(DropReason::OutOfSequence),
        };
        self.gap = Gap::Reported(psn);
        if is_new_pass {
            self.owed.acknowledge(self.expected, Syndrome::Nak(Nak::Sequence));
        }
        self.transmit_and_drop(DropReason::OutOfSequence, attributes, host)
    }

    fn transmit_and_drop(
        &mut self,
        reason: DropReason,
        attributes: &Attributes,
        host: &mut impl Host,
    ) -> Verdict {
        match self.transmit(attributes, host) {
            Verdict::Accepted => Verdict::Dropped(reason),
            fatal => fatal,
        }
    }

    /// UC gives up a message that lacks a packet, and starts again with the next.
    fn handle_unreliable(
        &mut self,
        header: &Header,
        length: u32,
        attributes: &Attributes,
        host: &mut impl Host,
    ) -> Verdict {
        if header.opcode.is_first() {
            self.message = Message::None;
        } else if header.psn != self.expected || self.message == Message::None {
            self.message = Message::None;
            return Verdict::Dropped(DropReason::OutOfSequence);
        }
        self.expected = header.psn + 1;
        match self.message.take(header, length, attributes, host) {
            Ok(arrival) => {
                arrival.into_iter().for_each(|arrival| host.complete_receive(Ok(arrival)));
                Verdict::Accepted
            }
            Err(refused) => {
                self.message = Message::None;
                match refused {
                    Refused::NoReceive => Verdict::Dropped(DropReason::NoReceive),
                    Refused::Fatal(fatal @ Fatal::Receive(_)) => Verdict::Fatal(fatal),
                    Refused::Fatal(fatal) => Verdict::Dropped(fatal.reason()),
                }
            }
        }
    }
}

fn handle_datagram(
    header: &Header,
    length: u32,
    attributes: &Attributes,
    host: &mut impl Host,
) -> Verdict {
    if header.qkey != attributes.qkey {
        return Verdict::Dropped(DropReason::BadQkey);
    }
    if length > attributes.packet_size() {
        return Verdict::Dropped(DropReason::Malformed);
    }
    let Some(capacity) = host.hold_receive() else {
        return Verdict::Dropped(DropReason::NoReceive);
    };
    let length = length + GRH_LEN as u32;
    if u64::from(length) > capacity {
        return Verdict::Fatal(Fatal::Receive(Status::LocalLength));
    }
    if host.place(Sink::Datagram).is_err() {
        return Verdict::Fatal(Fatal::Receive(Status::LocalProtection));
    }
    host.complete_receive(Ok(execute::arrival(header, length, header.source_qpn)));
    Verdict::Accepted
}
