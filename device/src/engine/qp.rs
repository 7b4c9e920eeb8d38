//! A queue pair in its lane: the transport's machine, and all that the machine leaves to its host.

use std::sync::Arc;
use std::time::Instant;

use kernel_abi::state::StateCell;
use kernel_abi::verbs::EventType;
use transport::qp::{QueuePair, State};
use wire::Service;

use super::direct::StreamUntil;
use super::turn::{Incoming, Turn};
use super::{Common, Settings};
use crate::link::{Destination, LinkId, Waiter};
use crate::queues::{AsyncEvents, ReceiveQueue, SendQueue};
use crate::status::QpReport;

pub struct Qp {
    pub machine: QueuePair,
    pub parts: Parts,
}

/// What a QP is made from.
pub struct Blueprint {
    pub service: Service,
    pub pd: u32,
    pub sends: Option<SendQueue>,
    pub receives: Option<ReceiveQueue>,
    /// `None` for an XRC responder, whose state and events go through the agent.
    pub owner: Option<Owner>,
    pub blocks_own_multicast: bool,
}

/// How the program that made a QP learns of it.
pub struct Owner {
    pub state: Arc<StateCell>,
    pub events: AsyncEvents,
}

pub struct Parts {
    pub number: u32,
    pub id: Waiter,
    pub made_of: Blueprint,
    pub settings: Settings,
    pub destination: Destination,
    pub packet_shift: u8,
    /// The ring's mark after this QP's latest request.
    pub mark: u32,
    /// The window of a reliable QP to another host, and its bytes in flight there.
    pub charge: Option<(u8, u32)>,
    pub waits_for: Option<LinkId>,
    pub stream_until: Option<StreamUntil>,
    pub is_timed: bool,
    pub has_overrun: bool,
    /// Since the last RESET.
    pub has_flushed: bool,
    /// An earlier connection sent requests on this host, which a stopped peer may yet acknowledge.
    pub has_former_peer: bool,
    /// Unreliable packets wait for a receive until then.
    pub holds_until: Option<Instant>,
}

impl Qp {
    pub fn new(id: Waiter, made_of: Blueprint) -> Self {
        let number = if id.xrc_qpn == 0 { id.number } else { id.xrc_qpn };
        let settings = Settings::default();
        let machine = QueuePair::new(settings.attributes(made_of.service, number));
        let parts = Parts {
            number,
            id,
            made_of,
            settings,
            destination: settings.destination(number),
            packet_shift: 0,
            mark: 0,
            charge: None,
            waits_for: None,
            stream_until: None,
            is_timed: false,
            has_overrun: false,
            has_flushed: false,
            has_former_peer: false,
            holds_until: None,
        };
        Self { machine, parts }
    }

    pub fn configure(&mut self, settings: Settings) {
        let Self { machine, parts } = self;
        machine.attributes = settings.attributes(parts.made_of.service, parts.number);
        parts.packet_shift = machine.attributes.packet_shift;
        parts.destination = settings.destination(parts.number);
        parts.settings = settings;
    }

    /// Runs the machine, and then settles what follows for the lane.
    #[inline(always)]
    pub fn step<R>(
        &mut self,
        common: &mut Common,
        incoming: Incoming<'_>,
        run: impl FnOnce(&mut QueuePair, &mut Turn<'_>) -> R,
    ) -> R {
        let Self { machine, parts } = self;
        let mut turn = Turn::new(parts, common, incoming);
        let result = run(machine, &mut turn);
        if turn.qp.has_overrun {
            fail_after_overrun(machine, &mut turn);
        }
        if turn.qp.charge.is_some() {
            turn.settle_charge(machine.in_flight());
        }
        if !parts.is_timed && machine.needs_time() {
            parts.is_timed = true;
            common.timed.push(parts.id);
        }
        result
    }

    /// Sends what is owed and what is posted.
    #[inline(never)]
    pub fn transmit(&mut self, common: &mut Common, has_turn: bool) {
        self.step(common, Incoming::NONE, |machine, turn| {
            turn.has_turn = has_turn;
            machine.transmit(turn);
        });
    }

    pub fn enter(&mut self, common: &mut Common, state: State) {
        self.step(common, Incoming::NONE, |machine, turn| machine.enter(state, turn));
        if state == State::Reset {
            self.parts.has_former_peer |= self.parts.mark != 0;
            (self.parts.mark, self.parts.has_flushed) = (0, false);
            (self.parts.waits_for, self.parts.holds_until) = (None, None);
            let Blueprint { sends, receives, .. } = &mut self.parts.made_of;
            sends.iter_mut().for_each(|sends| sends.ring.clear());
            receives.iter_mut().for_each(|queue| while queue.receives.release().is_some() {});
        }
    }

    pub fn report(&mut self) -> QpReport {
        let Parts { number, made_of, settings, .. } = &mut self.parts;
        let kind = match made_of.service {
            Service::Rc => "RC",
            Service::Uc => "UC",
            Service::Ud => "UD",
            Service::Xrc => "XRC_SEND",
        };
        let receives = made_of.receives.as_mut().map(|queue| queue.receives.depth());
        QpReport {
            send_queue: made_of.sends.as_mut().map(SendQueue::depth).unwrap_or_default(),
            receive_queue: receives.unwrap_or_default(),
            ..settings.report(kind, *number, self.machine.state())
        }
    }
}

#[cold]
fn fail_after_overrun(machine: &mut QueuePair, turn: &mut Turn<'_>) {
    if machine.state() != State::Error {
        machine.enter(State::Error, turn);
        turn.raise_event(EventType::QpFatal);
    }
    turn.qp.has_overrun = false;
}
