//! One connection, or one lookup of a UD service, from either end (12.9.7).

use wire::cm::{Body, Message, Offer, Subject, Transport, lookup_status, reason};

use super::{Action, ActionError, Event, Id};

const MILLISECOND: u64 = 1_000_000;
const SECOND: u64 = 1000 * MILLISECOND;
/// The wait before a message is repeated doubles from the first value to the second.
const FIRST_WAIT: u64 = 50 * MILLISECOND;
const LONGEST_WAIT: u64 = 2 * SECOND;
/// How long a silent peer is asked, and one that keeps asking for more time.
const PATIENCE: u64 = 20 * SECOND;
const UTMOST_PATIENCE: u64 = 900 * SECOND;
/// How long an ended connection still answers a peer that missed the end. Linux repeats after 4.3 s.
const QUARANTINE: u64 = 10 * SECOND;
/// The time that we ask for while the owner makes up its mind: 69 s.
const SERVICE_TIMEOUT: u8 = 24;

/// The protocol's way of writing a time.
fn nanoseconds(exponent: u8) -> u64 {
    4096 << (exponent & 31)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum State {
    RequestSent,
    RequestReceived,
    ReplySent,
    ReplyReceived,
    Established,
    DisconnectSent,
    DisconnectReceived,
    TimeWait,
    Quarantine,
    Closed,
}

/// What one step has produced.
#[derive(Default)]
pub struct Effects {
    pub messages: Vec<Message>,
    pub events: Vec<Event>,
}

#[derive(Default)]
struct Retries {
    started: u64,
    wait: u64,
    give_up_at: u64,
}

pub struct Connection {
    state: State,
    id: Id,
    /// Zero until the peer has answered.
    remote_id: Id,
    remote_qpn: u32,
    transaction: u64,
    /// The request or lookup that began it.
    opening: Body,
    /// Repeated when it goes unanswered, and when the peer repeats what it answers.
    last_sent: Option<Message>,
    retries: Retries,
    deadline: Option<u64>,
}

impl Connection {
    /// Sends `opening`, a request or a lookup.
    pub fn initiate(
        now: u64,
        id: Id,
        opening: Body,
        private_data: Vec<u8>,
        effects: &mut Effects,
    ) -> Result<Self, ActionError> {
        opening.service().ok_or(ActionError::WrongState)?;
        check_length(&opening, &private_data)?;
        let mut connection = Self::new(id, u64::from(id), opening);
        connection.ask(now, State::RequestSent, opening, private_data, effects);
        Ok(connection)
    }

    /// Takes on a request or lookup that has arrived.
    pub fn admit(id: Id, message: &Message) -> Self {
        let remote_qpn =
            if let Body::Request(request) = message.body { request.offer.qpn } else { 0 };
        let connection = Self::new(id, message.transaction, message.body);
        Self { remote_id: message.sender, remote_qpn, ..connection }
    }

    fn new(id: Id, transaction: u64, opening: Body) -> Self {
        let (state, retries) = (State::RequestReceived, Retries::default());
        let (remote_id, remote_qpn, last_sent, deadline) = Default::default();
        Self {
            state,
            id,
            remote_id,
            remote_qpn,
            transaction,
            opening,
            last_sent,
            retries,
            deadline,
        }
    }

    pub fn deadline(&self) -> Option<u64> {
        self.deadline
    }

    pub fn is_closed(&self) -> bool {
        self.state == State::Closed
    }

    /// Whether `sender` may be the peer's number. A peer that refuses may not have chosen one.
    pub fn is_with(&self, sender: Id) -> bool {
        self.remote_id == 0 || self.remote_id == sender
    }

    pub fn act(
        &mut self,
        now: u64,
        action: Action,
        effects: &mut Effects,
    ) -> Result<(), ActionError> {
        use State::*;
        match (action, self.state) {
            (Action::Accept { offer, qkey, private_data }, RequestReceived) => {
                self.accept(now, offer, qkey, private_data, effects)?;
            }
            (Action::Confirm, ReplyReceived) => {
                self.send(Body::ReadyToUse, Vec::new(), effects);
                self.enter(Established, None);
            }
            (
                Action::Reject { reason, private_data },
                RequestReceived | ReplySent | ReplyReceived,
            ) => {
                self.reject(now, reason, private_data, effects)?;
            }
            (Action::AssumeEstablished, ReplySent) => self.establish(effects),
            (Action::AssumeEstablished, Established) => return Err(ActionError::Established),
            (Action::Release, RequestSent) if self.is_lookup() => self.enter(Closed, None),
            (Action::Release, RequestSent) => {
                self.reject(now, reason::TIMEOUT, Vec::new(), effects)?
            }
            (Action::Release, RequestReceived | ReplySent | ReplyReceived) => {
                self.reject(now, reason::CONSUMER, Vec::new(), effects)?;
            }
            (Action::Disconnect | Action::Release, ReplySent | Established) => {
                self.transaction = !u64::from(self.id);
                let request = Body::DisconnectRequest { qpn: self.remote_qpn };
                self.ask(now, DisconnectSent, request, Vec::new(), effects);
            }
            (Action::Disconnect | Action::Release, DisconnectReceived) => {
                self.send(Body::DisconnectReply, Vec::new(), effects);
                self.enter_time_wait(now);
            }
            (Action::Disconnect | Action::Release, _) => {}
            (Action::Ignore, RequestReceived) => self.enter(Closed, None),
            _ => return Err(ActionError::WrongState),
        }
        Ok(())
    }

    pub fn receive(&mut self, now: u64, message: Message, effects: &mut Effects) {
        use State::*;
        let Message { body, private_data, sender, transaction, .. } = message;
        match (body, self.state) {
            (Body::LookupReply { status, qpn, qkey, .. }, RequestSent) if self.is_lookup() => {
                effects.events.push(Event::LookedUp { status, qpn, qkey, private_data });
                self.enter(Closed, None);
            }
            (Body::Lookup { .. }, Quarantine) => self.repeat(effects),
            _ if self.is_lookup() => {}

            (Body::Request(_), RequestReceived) => self.ask_for_time(Subject::Request, effects),
            (Body::Reply { .. }, ReplyReceived) => self.ask_for_time(Subject::Reply, effects),
            (Body::Request(_), ReplySent) | (Body::Reply { .. }, Established) => {
                self.repeat(effects)
            }
            (Body::Request(_) | Body::Reply { .. }, Quarantine) if self.has_rejected() => {
                self.repeat(effects);
            }
            (Body::Receipt { service_timeout, .. }, RequestSent | ReplySent) => {
                let wanted = now + nanoseconds(service_timeout);
                let Retries { started, give_up_at, .. } = &mut self.retries;
                *give_up_at = wanted.clamp(*give_up_at, *started + UTMOST_PATIENCE);
            }

            (Body::Reply { mut offer, xrc_qpn }, RequestSent) => {
                if self.is_xrc() {
                    offer.qpn = xrc_qpn;
                }
                (self.remote_id, self.remote_qpn) = (sender, offer.qpn);
                effects.events.push(Event::Replied { offer, private_data });
                self.enter(ReplyReceived, None);
            }
            (Body::ReadyToUse, ReplySent) => self.establish(effects),
            (
                Body::Reject { reason, .. },
                RequestSent | RequestReceived | ReplySent | ReplyReceived,
            ) => {
                effects.events.push(Event::Rejected { reason, private_data });
                self.enter(Quarantine, Some(now + QUARANTINE));
            }
            (Body::Reject { .. }, Established | DisconnectSent)
            | (Body::DisconnectReply, DisconnectSent) => self.end(now, false, effects),

            (Body::DisconnectRequest { .. }, ReplySent | ReplyReceived | Established) => {
                // Only an established peer disconnects: its confirmation was lost.
                if self.state == ReplySent {
                    self.establish(effects);
                }
                self.transaction = transaction;
                effects.events.push(Event::Disconnected { timed_out: false });
                self.enter(DisconnectReceived, None);
            }
            (Body::DisconnectRequest { .. }, DisconnectSent | TimeWait | Quarantine | Closed) => {
                let reply = self.message(Body::DisconnectReply, Vec::new());
                effects.messages.push(Message { transaction, recipient: sender, ..reply });
                if self.state == DisconnectSent {
                    self.end(now, false, effects);
                }
            }
            _ => {}
        }
    }

    /// To be called at the deadline.
    pub fn time_out(&mut self, now: u64, effects: &mut Effects) {
        use State::*;
        match self.state {
            TimeWait => {
                effects.events.push(Event::TimeWaitOver);
                self.enter(Quarantine, Some(now + QUARANTINE));
            }
            Quarantine => self.enter(Closed, None),
            _ if now < self.retries.give_up_at => {
                self.repeat(effects);
                self.retries.wait = (self.retries.wait * 2).min(LONGEST_WAIT);
                self.deadline = Some((now + self.retries.wait).min(self.retries.give_up_at));
            }
            DisconnectSent => self.end(now, true, effects),
            _ => {
                effects.events.push(Event::Unreachable);
                if !self.is_lookup() {
                    self.send(self.rejection(reason::TIMEOUT), Vec::new(), effects);
                }
                self.enter(Quarantine, Some(now + QUARANTINE));
            }
        }
    }

    fn accept(
        &mut self,
        now: u64,
        offer: Offer,
        qkey: u32,
        private_data: Vec<u8>,
        effects: &mut Effects,
    ) -> Result<(), ActionError> {
        let body = match self.opening {
            Body::Lookup { service, .. } => {
                Body::LookupReply { service, status: lookup_status::FOUND, qpn: offer.qpn, qkey }
            }
            _ if self.is_xrc() => {
                Body::Reply { offer: Offer { qpn: 0, srq: true, ..offer }, xrc_qpn: offer.qpn }
            }
            _ => Body::Reply { offer, xrc_qpn: 0 },
        };
        check_length(&body, &private_data)?;
        if self.is_lookup() {
            self.send(body, private_data, effects);
            self.enter(State::Quarantine, Some(now + QUARANTINE));
        } else {
            self.ask(now, State::ReplySent, body, private_data, effects);
        }
        Ok(())
    }

    fn reject(
        &mut self,
        now: u64,
        reason: u16,
        private_data: Vec<u8>,
        effects: &mut Effects,
    ) -> Result<(), ActionError> {
        let body = self.rejection(reason);
        check_length(&body, &private_data)?;
        self.send(body, private_data, effects);
        self.enter(State::Quarantine, Some(now + QUARANTINE));
        Ok(())
    }

    fn rejection(&self, reason: u16) -> Body {
        let (subject, guid) = match (self.state, self.opening, &self.last_sent) {
            (State::RequestReceived, ..) => return refusal(&self.opening, reason),
            (State::ReplyReceived, ..) => (Subject::Reply, 0),
            (.., Some(Message { body: Body::Reply { offer, .. }, .. })) => {
                (Subject::Other, offer.guid)
            }
            (_, Body::Request(request), _) => (Subject::Other, request.offer.guid),
            _ => (Subject::Other, 0),
        };
        Body::Reject { subject, reason, guid }
    }

    fn has_rejected(&self) -> bool {
        matches!(self.last_sent, Some(Message { body: Body::Reject { .. }, .. }))
    }

    fn establish(&mut self, effects: &mut Effects) {
        effects.events.push(Event::Established);
        self.enter(State::Established, None);
    }

    fn end(&mut self, now: u64, timed_out: bool, effects: &mut Effects) {
        effects.events.push(Event::Disconnected { timed_out });
        self.enter_time_wait(now);
    }

    /// A packet lives no longer than the connection's ACK timeout.
    fn enter_time_wait(&mut self, now: u64) {
        let timeout =
            if let Body::Request(request) = self.opening { request.ack_timeout } else { 0 };
        self.enter(State::TimeWait, Some(now + nanoseconds(timeout).min(QUARANTINE)));
    }

    fn enter(&mut self, state: State, deadline: Option<u64>) {
        (self.state, self.deadline) = (state, deadline);
    }

    /// Sends a message that needs an answer.
    fn ask(&mut self, now: u64, state: State, body: Body, data: Vec<u8>, effects: &mut Effects) {
        self.send(body, data, effects);
        self.retries = Retries { started: now, wait: FIRST_WAIT, give_up_at: now + PATIENCE };
        self.enter(state, Some(now + FIRST_WAIT));
    }

    fn ask_for_time(&self, subject: Subject, effects: &mut Effects) {
        let receipt = Body::Receipt { subject, service_timeout: SERVICE_TIMEOUT };
        effects.messages.push(self.message(receipt, Vec::new()));
    }

    fn send(&mut self, body: Body, private_data: Vec<u8>, effects: &mut Effects) {
        self.last_sent = Some(self.message(body, private_data));
        self.repeat(effects);
    }

    fn repeat(&self, effects: &mut Effects) {
        effects.messages.extend(self.last_sent.clone());
    }

    fn message(&self, body: Body, private_data: Vec<u8>) -> Message {
        let (transaction, sender, recipient) = (self.transaction, self.id, self.remote_id);
        Message { transaction, sender, recipient, body, private_data }
    }

    fn is_lookup(&self) -> bool {
        matches!(self.opening, Body::Lookup { .. })
    }

    fn is_xrc(&self) -> bool {
        matches!(self.opening, Body::Request(request) if request.transport == Transport::Xrc)
    }
}

/// The answer that turns down a request or a lookup.
pub fn refusal(opening: &Body, reason: u16) -> Body {
    let Body::Lookup { service, .. } = *opening else {
        return Body::Reject { subject: Subject::Request, reason, guid: 0 };
    };
    let unserved = reason == reason::NO_LISTENER;
    let status = if unserved { lookup_status::NO_LISTENER } else { lookup_status::REJECTED };
    Body::LookupReply { service, status, qpn: 0, qkey: 0 }
}

fn check_length(body: &Body, private_data: &[u8]) -> Result<(), ActionError> {
    if private_data.len() <= body.private_capacity() { Ok(()) } else { Err(ActionError::TooLong) }
}
