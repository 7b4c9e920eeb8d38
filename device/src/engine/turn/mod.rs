//! The transport's host: one QP with the use of its lane, for one step.

mod buffers;
mod completions;
mod sending;

use std::time::Instant;

pub use buffers::Buffers;
use kernel_abi::verbs::{Access, EventType, QpState, WrOpcode};
use transport::qp::{
    Arrival, Atomic, Event, Fault, Host, Refusal, Request, Right, Signal, Silence, Sink, Source,
    State, Status,
};
use wire::{Header, Path, Psn, Remote};

use super::Common;
use super::qp::Parts;
use super::xrc::Record;
use crate::memory::{Accessor, Binding, Span};
use crate::queues::Receives;

/// The packet being handled.
#[derive(Clone, Copy)]
pub struct Incoming<'a> {
    pub payload: Span,
    /// A datagram's path, and its length as a packet.
    pub datagram: Option<(&'a Path, usize)>,
}

impl Incoming<'_> {
    pub const NONE: Self = Self { payload: Span::EMPTY, datagram: None };
}

pub struct Turn<'a> {
    pub qp: &'a mut Parts,
    common: &'a mut Common,
    incoming: Incoming<'a>,
    /// The QP was first in its link's queue.
    pub has_turn: bool,
    wants_credit: bool,
}

impl<'a> Turn<'a> {
    #[inline(always)]
    pub fn new(qp: &'a mut Parts, common: &'a mut Common, incoming: Incoming<'a>) -> Self {
        Self { qp, common, incoming, has_turn: false, wants_credit: false }
    }

    pub fn raise_event(&self, event: EventType) {
        match &self.qp.made_of.owner {
            Some(owner) => owner.events.raise(event),
            // If the agent is gone, everyone hears of that instead.
            None => {
                drop(self.common.platform.session.raise_xrc_event(self.qp.number, event as u32))
            }
        }
    }

    #[inline]
    fn accessor(&self) -> Accessor {
        Accessor { pd: self.qp.made_of.pd, qpn: self.qp.number }
    }

    fn xrc_record(&self) -> Option<Record<'_>> {
        Record::find(&self.common.platform.session, self.qp.id.xrc_qpn)
    }
}

impl Host for Turn<'_> {
    #[inline(always)]
    fn request(&mut self, place: u32) -> Option<Request> {
        self.qp.made_of.sends.as_mut()?.request(place)
    }

    #[cold]
    fn run_local_request(&mut self) -> Status {
        let (who, keys) = (self.accessor(), &self.common.platform.keys);
        let Some(wqe) = self.qp.made_of.sends.as_ref().and_then(|sends| sends.ring.get(0)) else {
            return Status::LocalOperation;
        };
        let bind = wqe.bind();
        let outcome = match wqe.opcode() {
            Ok(WrOpcode::LocalInv) => keys.invalidate_local(who, wqe.immediate),
            Ok(WrOpcode::BindMw) => keys.bind(
                who,
                Binding {
                    window_key: bind.mw_rkey,
                    new_key: bind.rkey,
                    region_key: bind.mr_lkey,
                    iova: bind.addr,
                    length: bind.length,
                    access: Access::from_bits_retain(bind.access),
                },
            ),
            _ => return Status::LocalOperation,
        };
        match self.common.memory.blame(outcome) {
            Ok(()) => Status::Success,
            Err(Fault) => Status::WindowBind,
        }
    }

    #[inline(always)]
    fn retire_request(&mut self, status: Status) {
        self.complete_request(status);
    }

    #[inline(always)]
    fn hold_receive(&mut self) -> Option<u64> {
        self.qp.made_of.receives.as_mut()?.receives.hold()
    }

    #[inline(always)]
    fn complete_receive(&mut self, arrival: Result<Arrival, Status>) {
        match arrival {
            Ok(arrival) => self.complete_arrival(arrival),
            Err(status) => drop(self.fail_receive(status)),
        }
    }

    fn flush_receives(&mut self) {
        while self.fail_receive(Status::Flushed) {}
    }

    #[inline(always)]
    fn send(&mut self, header: &Header, payload: Source) -> Result<(), Refusal> {
        self.send_packet(header, payload)
    }

    #[inline(always)]
    fn credit(&mut self) -> u32 {
        self.packets_allowed()
    }

    #[inline(always)]
    fn place(&mut self, sink: Sink) -> Result<(), Fault> {
        self.place_payload(sink)
    }

    fn check(&mut self, remote: Remote, right: Right) -> Result<(), Fault> {
        let who = self.accessor();
        self.common.memory.check(who, remote, right)
    }

    fn atomic(&mut self, remote: Remote, atomic: Atomic) -> Result<u64, Fault> {
        let who = self.accessor();
        self.common.memory.atomic(who, remote, atomic, self.incoming.payload)
    }

    fn return_original(&mut self, value: u64) -> Result<(), Fault> {
        crate::link::lend(&value.to_ne_bytes(), |original| self.place_response(0, original))
    }

    fn invalidate(&mut self, key: u32) -> Result<(), Fault> {
        let outcome = self.common.platform.keys.invalidate_remote(self.accessor(), key);
        self.common.memory.blame(outcome)
    }

    #[inline(always)]
    fn advance(&mut self, expected: Psn, messages: u32) {
        if self.qp.id.xrc_qpn != 0 {
            std::hint::cold_path();
            self.xrc_record().inspect(|record| record.set_position(expected, messages));
        }
    }

    fn set_state(&mut self, state: State) {
        // Every `modify_qp` comes by here, so a change of rights is covered too.
        self.common.platform.revoke_permits(|permit| permit.qpn == self.qp.number);
        match &self.qp.made_of.owner {
            Some(owner) => {
                owner.state.set(QpState::try_from(state as u32).unwrap_or(QpState::Error))
            }
            None if state == State::Error => {
                self.xrc_record().inspect(|record| record.set_state(state));
            }
            None => {}
        }
    }

    #[cold]
    fn raise(&mut self, event: Event) {
        let receives = self.qp.made_of.receives.as_ref().map(|queue| &queue.receives);
        let event = match event {
            Event::Established => EventType::CommEst,
            Event::Drained if self.qp.settings.notifies_drained != 0 => EventType::SqDrained,
            Event::LastReceiveReached if matches!(receives, Some(Receives::Shared { .. })) => {
                EventType::QpLastWqeReached
            }
            Event::Drained | Event::LastReceiveReached => return,
            Event::InvalidRequest => {
                tracing::warn!(
                    "QP {:#x} failed: its peer sent a request that its access flags, \
                     max_dest_rd_atomic or path MTU rule out, a misaligned atomic, or an unknown SRQ",
                    self.qp.number
                );
                EventType::QpReqErr
            }
            Event::AccessViolation => {
                let cause = self.common.memory.take_cause();
                tracing::warn!("QP {:#x} failed on its peer's request: {cause}", self.qp.number);
                EventType::QpAccessErr
            }
        };
        self.raise_event(event);
    }

    #[inline(always)]
    fn signal(&mut self, signal: Signal) {
        self.note_signal(signal);
    }

    fn silence(&mut self, since: Instant) -> Silence {
        self.explain_silence(since)
    }
}
