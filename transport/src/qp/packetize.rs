//! Cuts a send request into packets.

use wire::{Extra, Header, Opcode, Operation, Position, Psn, Service};

use super::{Attributes, Host, Refusal, Request, Source, Work};

/// A Q_Key with this bit stands for the QP's own.
const OWN_QKEY: u32 = 1 << 31;

/// One packet of the send queue.
#[derive(Clone, Copy, Default)]
pub(super) struct Cursor {
    pub place: u32,
    /// Counted from the start of its request.
    pub packet: u32,
    pub psn: Psn,
}

/// What decides a request's opcodes.
#[derive(Clone, Copy)]
pub(super) struct Shape {
    pub service: Service,
    pub operation: Operation,
    pub extra: Extra,
    pub packets: u32,
}

impl Shape {
    pub const fn usual(operation: Operation) -> Self {
        Self { service: Service::Rc, operation, extra: Extra::None, packets: 1 }
    }

    #[inline]
    pub fn of(operation: Operation, request: &Request, attributes: &Attributes) -> Self {
        let packets = packets(request, attributes);
        Self { service: attributes.service, operation, extra: request.extra, packets }
    }

    #[inline]
    pub fn awaits_data(self) -> bool {
        !matches!(self.operation, Operation::Send | Operation::Write)
    }
}

/// The PSNs that a request takes.
#[inline]
pub(super) fn packets(request: &Request, attributes: &Attributes) -> u32 {
    match request.work {
        Work::Remote(Operation::Send | Operation::Write | Operation::Read) => {
            attributes.packets(request.remote.length)
        }
        _ => 1,
    }
}

/// The packets from `packet` to the end of its part of a READ.
#[inline]
pub(super) fn rest_of_read_part(packet: u32, total: u32, attributes: &Attributes) -> u32 {
    let part = 1 << attributes.read_part_shift;
    (part - packet % part).min(total.saturating_sub(packet))
}

/// Sends the packet at the cursor, and returns how many PSNs it takes.
#[inline(always)]
pub(super) fn send(
    Cursor { place, packet, psn }: Cursor,
    Shape { service, operation, extra, packets }: Shape,
    request: &Request,
    hurry: bool,
    attributes: &Attributes,
    host: &mut impl Host,
) -> Result<u32, Refusal> {
    let offset = packet << attributes.packet_shift;
    let left = request.remote.length.saturating_sub(offset);
    let mut remote = request.remote;
    let (count, length, last) = match operation {
        Operation::Send | Operation::Write if packet + 1 == packets => (1, left, true),
        Operation::Send | Operation::Write => (1, attributes.packet_size(), false),
        Operation::Read => {
            let count = rest_of_read_part(packet, packets, attributes);
            remote.address = remote.address.wrapping_add(offset.into());
            remote.length = (u64::from(count) << attributes.packet_shift).min(left.into()) as u32;
            (count, 0, true)
        }
        Operation::AtomicWrite => (1, 8, true),
        _ => (1, 0, true),
    };
    let opcode = Opcode::new(service, operation, Position::new(packet == 0, last), extra);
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
