//! One queue pair: RC, UC, UD or either half of XRC, over any link.
//!
//! A [`QueuePair`] owns sequence numbers, retries and the state. Queues, memory and the link belong
//! to its [`Host`], which every call borrows.

mod attributes;
mod host;
mod packetize;
mod requester;
mod responder;
mod retry;

use std::time::Instant;

pub use attributes::{Attributes, MAX_READS, Rights, State, srq_owner};
pub use host::{
    Arrival, Atomic, Event, Fault, Host, Refusal, Request, Right, Signal, Silence, Sink, Source,
    Status, Work,
};
use requester::Requester;
use responder::{Fatal, Responder, Verdict};
use wire::{Header, Opcode, Operation, Psn, Service};

use crate::DropReason;

pub struct QueuePair {
    pub attributes: Attributes,
    state: State,
    requester: Requester,
    responder: Responder,
    /// In SQD, with requests still under way.
    draining: bool,
    /// No request has arrived since RTR.
    awaits_first_request: bool,
}

impl QueuePair {
    /// A QP in RESET.
    pub fn new(attributes: Attributes) -> Self {
        Self {
            attributes,
            state: State::Reset,
            requester: Requester::default(),
            responder: Responder::new(),
            draining: false,
            awaits_first_request: true,
        }
    }

    #[inline]
    pub fn state(&self) -> State {
        self.state
    }

    pub fn is_draining(&self) -> bool {
        self.draining
    }

    /// The PSN of the next new request packet.
    pub fn send_psn(&self) -> Psn {
        self.requester.sent_end()
    }

    /// Only for an idle requester.
    pub fn set_send_psn(&mut self, psn: Psn) {
        self.requester = Requester::starting_at(psn);
    }

    /// The PSN that the responder expects, and the count of messages that it has completed.
    pub fn receive_position(&self) -> (Psn, u32) {
        self.responder.position()
    }

    /// Sets where the responder stands: at RTR, or after another process served this XRC QP.
    #[inline]
    pub fn set_receive_position(&mut self, psn: Psn, messages: u32) {
        self.responder.resume_at(psn, messages);
    }

    /// The packets that count against the link's [`Host::credit`].
    #[inline]
    pub fn in_flight(&self) -> u32 {
        self.requester.in_flight()
    }

    /// Whether every request that was begun has completed.
    #[inline]
    pub fn is_idle(&self) -> bool {
        self.requester.is_idle()
    }

    /// Whether [`Self::handle_time`] has anything to do.
    #[inline]
    pub fn needs_time(&self) -> bool {
        self.requester.needs_time()
    }

    /// Moves to `state`. The caller has checked that the transition is legal.
    pub fn enter(&mut self, state: State, host: &mut impl Host) {
        let previous = std::mem::replace(&mut self.state, state);
        self.draining = state == State::SendDrain && (self.draining || previous != state);
        match state {
            State::Reset => *self = Self::new(self.attributes),
            State::Error => self.responder.abandon_reads(),
            _ => {}
        }
        self.publish_state(previous, host);
        self.transmit(host);
    }

    /// Does all that can be done without a packet: sends what is owed and posted, or flushes it.
    #[inline(always)]
    pub fn transmit(&mut self, host: &mut impl Host) {
        if self.responder.owes() {
            let verdict = self.responder.transmit(&self.attributes, host);
            let _ = self.obey(verdict, host);
        }
        self.run_requester(host);
    }

    /// Takes a packet whose payload the host holds ready for [`Host::place`].
    /// The host has checked where it came from.
    #[inline(always)]
    pub fn handle_packet(
        &mut self,
        header: &Header,
        payload_len: u32,
        host: &mut impl Host,
    ) -> Result<(), DropReason> {
        let attributes = &self.attributes;
        if header.opcode.service() != attributes.service {
            return Err(DropReason::WrongService);
        }
        if matches!(self.state, State::Reset | State::Init | State::Error) {
            return Err(DropReason::QpNotReady);
        }
        if !wire::pkeys_match(header.pkey, attributes.pkey) {
            return Err(DropReason::BadPkey);
        }
        if header.opcode.is_response() {
            return self.handle_response(header, payload_len, host);
        }
        if self.awaits_first_request {
            self.awaits_first_request = false;
            if self.state == State::ReadyToReceive && attributes.service != Service::Ud {
                host.raise(Event::Established);
            }
        }
        let verdict = self.responder.handle_request(header, payload_len, attributes, host);
        self.obey(verdict, host)
    }

    /// Takes a plain ACK from a link that has no need of headers to vouch for it.
    #[inline(always)]
    pub fn handle_ack(&mut self, psn: Psn, host: &mut impl Host) {
        let ack = Opcode::only(Service::Rc, Operation::Ack);
        let _ = self.handle_response(&self.attributes.header(ack, psn), 0, host);
    }

    /// Takes a request that cannot be valid, such as one for an XRC SRQ that does not exist.
    pub fn refuse_packet(
        &mut self,
        header: &Header,
        host: &mut impl Host,
    ) -> Result<(), DropReason> {
        // No operation has a payload of this length.
        self.handle_packet(header, u32::MAX, host)
    }

    #[inline(always)]
    fn handle_response(
        &mut self,
        header: &Header,
        payload_len: u32,
        host: &mut impl Host,
    ) -> Result<(), DropReason> {
        match self.requester.handle_response(header, payload_len, &self.attributes, host) {
            Ok(accepted) => {
                if self.draining || self.requester.has_unsent(host) {
                    self.run_requester(host);
                }
                accepted
            }
            Err(status) => {
                self.fail_request(status, host);
                Ok(())
            }
        }
    }

    /// Runs the timers, and says when to call again. A timer starts at the first call after the
    /// event that set it, so that the data path never reads a clock.
    pub fn handle_time(&mut self, now: Instant, host: &mut impl Host) -> Option<Instant> {
        match self.requester.handle_time(now, &self.attributes, host) {
            Ok(true) => self.run_requester(host),
            Ok(false) => {}
            Err(status) => self.fail_request(status, host),
        }
        self.requester.deadline(now, &self.attributes)
    }

    #[inline(never)]
    fn run_requester(&mut self, host: &mut impl Host) {
        let may_begin = match self.state {
            State::ReadyToSend => true,
            State::SendDrain => false,
            State::SendError | State::Error => return self.flush(host),
            State::Reset | State::Init | State::ReadyToReceive => return,
        };
        if let Err(status) = self.requester.transmit(may_begin, &self.attributes, host) {
            self.fail_request(status, host);
        } else if self.draining && self.requester.is_idle() {
            self.draining = false;
            host.raise(Event::Drained);
        }
    }

    /// The oldest request fails with `status`, and the rest are flushed.
    #[cold]
    fn fail_request(&mut self, status: Status, host: &mut impl Host) {
        let reliable = self.attributes.service.is_reliable();
        let state = if reliable { State::Error } else { State::SendError };
        // The state first: a program that sees the completion may query it at once.
        host.set_state(state);
        host.retire_request(status);
        self.enter(state, host);
    }

    #[inline(always)]
    fn obey(&mut self, verdict: Verdict, host: &mut impl Host) -> Result<(), DropReason> {
        match verdict {
            Verdict::Accepted => Ok(()),
            Verdict::Dropped(reason) => Err(reason),
            Verdict::Fatal(fatal) => Err(self.fail_response(fatal, host)),
        }
    }

    #[cold]
    fn fail_response(&mut self, fatal: Fatal, host: &mut impl Host) -> DropReason {
        let previous = std::mem::replace(&mut self.state, State::Error);
        self.draining = false;
        host.set_state(State::Error);
        fatal.report(host);
        self.publish_state(previous, host);
        // The NAK goes last, so that a peer that has seen it finds this side failed.
        let _ = self.responder.transmit(&self.attributes, host);
        fatal.reason()
    }

    fn publish_state(&mut self, previous: State, host: &mut impl Host) {
        host.set_state(self.state);
        if self.state == State::Error && previous != State::Error {
            self.flush(host);
            host.raise(Event::LastReceiveReached);
        }
    }

    #[cold]
    fn flush(&mut self, host: &mut impl Host) {
        self.set_send_psn(self.send_psn());
        while host.request(0).is_some() {
            host.retire_request(Status::Flushed);
        }
        if self.state == State::Error {
            host.flush_receives();
        }
    }
}
