//! What a request does to memory, once it is known to be the next.

use wire::{Extra, Header, Operation, Remote};

use super::Fatal;
use super::owed::Answer;
use crate::qp::{Arrival, Atomic, Attributes, Host, Right, Rights, Sink, Status};

const MAX_MESSAGE: u32 = 1 << 31;

pub(super) enum Refused {
    NoReceive,
    Fatal(Fatal),
}

impl From<Fatal> for Refused {
    fn from(fatal: Fatal) -> Self {
        Self::Fatal(fatal)
    }
}

/// The SEND or WRITE that has begun to arrive.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Message {
    None,
    Send { offset: u32 },
    Write { target: Remote, offset: u32 },
}

impl Message {
    /// Places one packet. A refused packet leaves the message as it was.
    #[inline(always)]
    pub fn take(
        &mut self,
        header: &Header,
        length: u32,
        attributes: &Attributes,
        host: &mut impl Host,
    ) -> Result<Option<Arrival>, Refused> {
        let opcode = header.opcode;
        let (last, full) = (opcode.is_last(), attributes.packet_size());
        require(if last { length <= full } else { length == full })?;
        let (message, total) = match (*self, opcode.operation(), opcode.is_first()) {
            (Self::None, Operation::Send, true) => take_send(header, 0, length, host)?,
            (Self::Send { offset }, Operation::Send, false) => {
                take_send(header, offset, length, host)?
            }
            (Self::None, Operation::Write, true) => {
                require(attributes.rights.contains(Rights::WRITE))?;
                take_write(header, header.remote, 0, length, host)?
            }
            (Self::Write { target, offset }, Operation::Write, false) => {
                take_write(header, target, offset, length, host)?
            }
            _ => return Err(Fatal::InvalidRequest.into()),
        };
        *self = if last { Self::None } else { message };
        let consumes = opcode.operation() == Operation::Send || opcode.extra() != Extra::None;
        Ok((last && consumes).then(|| arrival(header, total, attributes.peer_qpn)))
    }
}

#[inline(always)]
fn take_send(
    header: &Header,
    offset: u32,
    length: u32,
    host: &mut impl Host,
) -> Result<(Message, u32), Refused> {
    let capacity = host.hold_receive().ok_or(Refused::NoReceive)?;
    let end = offset + length;
    if u64::from(end) > capacity || end > MAX_MESSAGE {
        return Err(Fatal::Receive(Status::LocalLength).into());
    }
    host.place(Sink::Receive { offset }).map_err(|_| Fatal::Receive(Status::LocalProtection))?;
    if header.opcode.extra() == Extra::Invalidate {
        host.invalidate(header.extra).map_err(|_| Fatal::AccessViolation)?;
    }
    Ok((Message::Send { offset: end }, end))
}

#[inline(always)]
fn take_write(
    header: &Header,
    target: Remote,
    offset: u32,
    length: u32,
    host: &mut impl Host,
) -> Result<(Message, u32), Refused> {
    let (last, end) = (header.opcode.is_last(), offset + length);
    require(target.length <= MAX_MESSAGE)?;
    require(if last { end == target.length } else { end < target.length })?;
    if header.opcode.extra() == Extra::Immediate {
        host.hold_receive().ok_or(Refused::NoReceive)?;
    }
    if offset == 0 && !last {
        // All of it, so that a refused WRITE leaves no part behind.
        host.check(target, Right::Write).map_err(|_| Fatal::AccessViolation)?;
    }
    if length > 0 {
        let address = target.address.wrapping_add(offset.into());
        let sink = Sink::Remote { address, key: target.key, last };
        host.place(sink).map_err(|_| Fatal::AccessViolation)?;
    }
    Ok((Message::Write { target, offset: end }, end))
}

/// Executes a READ, an atomic or a flush.
pub(super) fn answer(
    header: &Header,
    length: u32,
    attributes: &Attributes,
    host: &mut impl Host,
) -> Result<Answer, Refused> {
    let (remote, operation) = (header.remote, header.opcode.operation());
    let is_word = remote.length == 8 && remote.address.is_multiple_of(8);
    let may = |right| attributes.rights.contains(right) && attributes.max_peer_reads > 0;
    require(length == if operation == Operation::AtomicWrite { 8 } else { 0 })?;
    let outcome = match operation {
        Operation::Read => {
            require(may(Rights::READ) && remote.length <= MAX_MESSAGE)?;
            let checked = if remote.length > 0 { host.check(remote, Right::Read) } else { Ok(()) };
            checked.map(|()| Answer::Data(remote))
        }
        Operation::FetchAdd | Operation::CompareSwap => {
            require(may(Rights::ATOMIC) && is_word)?;
            let atomic = match operation {
                Operation::FetchAdd => Atomic::FetchAdd(header.operand),
                _ => Atomic::CompareSwap { compare: header.compare, swap: header.operand },
            };
            host.atomic(remote, atomic).map(Answer::Original)
        }
        Operation::AtomicWrite => {
            require(attributes.rights.contains(Rights::WRITE) && is_word)?;
            host.atomic(remote, Atomic::Write).map(|_| Answer::EMPTY)
        }
        _ => host.check(remote, Right::Flush(header.extra)).map(|()| Answer::EMPTY),
    };
    outcome.map_err(|_| Fatal::AccessViolation.into())
}

#[inline(always)]
pub(super) fn arrival(header: &Header, length: u32, source_qpn: u32) -> Arrival {
    Arrival {
        is_write: header.opcode.operation() == Operation::Write,
        length,
        solicited: header.solicited,
        extra: header.opcode.extra(),
        extra_value: header.extra,
        source_qpn,
    }
}

#[inline]
fn require(valid: bool) -> Result<(), Fatal> {
    if valid { Ok(()) } else { Err(Fatal::InvalidRequest) }
}
