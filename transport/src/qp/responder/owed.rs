//! The responses that have not been sent yet, in PSN order, and the atomics that may be asked again.

use std::collections::VecDeque;

use wire::{Extra, Header, Nak, Opcode, Operation, Position, Psn, Remote, Service, Syndrome};

use crate::qp::{Attributes, Fault, Host, MAX_READS, Refusal, Rights, Source};

#[derive(Clone, Copy)]
pub(super) enum Answer {
    /// What is left of a READ.
    Data(Remote),
    /// What an atomic found.
    Original(u64),
}

impl Answer {
    pub const EMPTY: Self = Self::Data(Remote { address: 0, key: 0, length: 0 });
}

#[derive(Clone, Copy)]
struct Response {
    psn: Psn,
    answer: Answer,
    has_begun: bool,
    is_repeat: bool,
}

#[derive(Clone, Copy)]
pub(super) struct Acknowledgement {
    pub psn: Psn,
    pub syndrome: Syndrome,
}

impl Acknowledgement {
    /// Says whether the link took it.
    #[inline(always)]
    pub fn send(
        self,
        service: Service,
        messages: u32,
        attributes: &Attributes,
        host: &mut impl Host,
    ) -> bool {
        let header = attributes.header(Opcode::only(service, Operation::Ack), self.psn);
        let header = Header { syndrome: self.syndrome, message_number: messages, ..header };
        host.send(&header, Source::Nothing).is_ok()
    }
}

pub(super) struct Owed {
    responses: VecDeque<Response>,
    /// Follows the responses. A later one says all that an earlier one did.
    acknowledgement: Option<Acknowledgement>,
    originals: VecDeque<(Psn, u64)>,
}

impl Owed {
    pub fn new() -> Self {
        Self {
            responses: VecDeque::with_capacity(MAX_READS),
            acknowledgement: None,
            originals: VecDeque::with_capacity(MAX_READS),
        }
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.acknowledgement.is_none() && self.responses.is_empty()
    }

    #[inline]
    pub fn acknowledge(&mut self, psn: Psn, syndrome: Syndrome) {
        self.acknowledgement = Some(Acknowledgement { psn, syndrome });
    }

    pub fn abandon_reads(&mut self) {
        self.responses.retain(|response| matches!(response.answer, Answer::Original(_)));
    }

    /// Says `false` if the peer has more requests under way than it may.
    pub fn make_room(&mut self) -> bool {
        if self.responses.len() == MAX_READS {
            self.responses.retain(|response| !response.is_repeat);
        }
        self.responses.len() < MAX_READS
    }

    /// Returns how many PSNs the answer takes.
    pub fn answer_first_time(&mut self, psn: Psn, answer: Answer, attributes: &Attributes) -> u32 {
        self.acknowledgement = None;
        self.responses.push_back(Response { psn, answer, has_begun: false, is_repeat: false });
        match answer {
            Answer::Data(remote) => attributes.packets(remote.length),
            Answer::Original(value) => {
                if self.originals.len() == MAX_READS {
                    self.originals.pop_back();
                }
                self.originals.push_front((psn, value));
                1
            }
        }
    }

    /// Answers a request that was executed before. A READ reads again; nothing else runs twice.
    /// A SEND or a WRITE gets an ACK up to `acknowledged`.
    pub fn repeat(
        &mut self,
        header: &Header,
        expected: Psn,
        acknowledged: Psn,
        attributes: &Attributes,
    ) {
        let psn = header.psn;
        let answer = match header.opcode.operation() {
            Operation::Read => {
                let was_asked = attributes.packets(header.remote.length) <= expected.since(psn);
                let allowed = attributes.rights.contains(Rights::READ);
                (was_asked && allowed).then_some(Answer::Data(header.remote))
            }
            Operation::FetchAdd | Operation::CompareSwap => {
                let known = self.originals.iter().find(|(known, _)| *known == psn);
                known.map(|&(_, value)| Answer::Original(value))
            }
            Operation::Flush | Operation::AtomicWrite => Some(Answer::EMPTY),
            _ => {
                if header.ack_request {
                    let latest = Acknowledgement { psn: acknowledged, syndrome: Syndrome::Ack };
                    self.acknowledgement.get_or_insert(latest);
                }
                None
            }
        };
        let Some(answer) = answer else { return };
        let place = self.responses.iter().take_while(|owed| owed.psn.precedes(psn)).count();
        let is_owed = self.responses.get(place).is_some_and(|owed| owed.psn == psn);
        if !is_owed && self.responses.len() < MAX_READS {
            self.responses
                .insert(place, Response { psn, answer, has_begun: false, is_repeat: true });
        }
    }

    /// Sends until the link is full. A READ whose memory has gone leaves its NAK owed, and fails.
    #[inline]
    pub fn transmit(
        &mut self,
        messages: u32,
        attributes: &Attributes,
        host: &mut impl Host,
    ) -> Result<(), Fault> {
        if !self.responses.is_empty() {
            self.transmit_responses(messages, attributes, host)?;
        }
        if self.responses.is_empty() {
            self.acknowledgement
                .take_if(|ack| ack.send(attributes.service, messages, attributes, host));
        }
        Ok(())
    }

    fn transmit_responses(
        &mut self,
        messages: u32,
        attributes: &Attributes,
        host: &mut impl Host,
    ) -> Result<(), Fault> {
        while let Some(response) = self.responses.front_mut() {
            match response.send_next(messages, attributes, host) {
                Ok(false) => continue,
                Ok(true) => {}
                Err(Refusal::Full) => break,
                Err(Refusal::Fault) => {
                    let Response { psn, is_repeat, .. } = *response;
                    self.acknowledge(psn, Syndrome::Nak(Nak::RemoteAccess));
                    // A stray copy of an old READ must not fail the QP for a key that has gone since.
                    if !is_repeat {
                        self.responses.clear();
                        return Err(Fault);
                    }
                }
            }
            self.responses.pop_front();
        }
        Ok(())
    }
}

impl Response {
    /// Says whether that was the last packet.
    fn send_next(
        &mut self,
        messages: u32,
        attributes: &Attributes,
        host: &mut impl Host,
    ) -> Result<bool, Refusal> {
        let header =
            |opcode| Header { message_number: messages, ..attributes.header(opcode, self.psn) };
        let left = match &mut self.answer {
            Answer::Data(left) => left,
            Answer::Original(value) => {
                let opcode = Opcode::only(attributes.service, Operation::AtomicAck);
                host.send(&Header { operand: *value, ..header(opcode) }, Source::Nothing)?;
                return Ok(true);
            }
        };
        let length = left.length.min(attributes.packet_size());
        let position = Position::new(!self.has_begun, length == left.length);
        let opcode =
            Opcode::new(attributes.service, Operation::ReadResponse, position, Extra::None);
        let source = match length {
            0 => Source::Nothing,
            length => Source::Remote(Remote { length, ..*left }),
        };
        host.send(&header(opcode), source)?;
        left.address = left.address.wrapping_add(length.into());
        left.length -= length;
        self.psn += 1;
        self.has_begun = true;
        Ok(left.length == 0)
    }
}
