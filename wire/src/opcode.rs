use std::fmt;

use bitflags::bitflags;

/// The transport service, which is the top three bits of an opcode.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Service {
    Rc = 0x00,
    Uc = 0x20,
    Ud = 0x60,
    Xrc = 0xa0,
}

impl Service {
    #[inline]
    pub const fn is_reliable(self) -> bool {
        matches!(self, Self::Rc | Self::Xrc)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    Send,
    Write,
    Read,
    CompareSwap,
    FetchAdd,
    Flush,
    AtomicWrite,
    ReadResponse,
    Ack,
    AtomicAck,
}

/// Where a packet stands in its message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Position {
    First,
    Middle,
    Last,
    Only,
}

impl Position {
    #[inline]
    pub const fn new(first: bool, last: bool) -> Self {
        match (first, last) {
            (true, true) => Self::Only,
            (true, false) => Self::First,
            (false, true) => Self::Last,
            (false, false) => Self::Middle,
        }
    }
}

/// The 32-bit value that the last packet of a message may carry.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Extra {
    None,
    Immediate,
    Invalidate,
}

bitflags! {
    /// The extension headers that follow the BTH, in their order on the wire, and the position.
    #[derive(Clone, Copy)]
    pub(crate) struct Parts: u16 {
        const XRCETH = 1 << 0;
        const DETH = 1 << 1;
        const FETH = 1 << 2;
        const RETH = 1 << 3;
        const ATOMIC_ETH = 1 << 4;
        const AETH = 1 << 5;
        const ATOMIC_ACK_ETH = 1 << 6;
        const IMMEDIATE = 1 << 7;
        const INVALIDATE = 1 << 8;
        const FIRST = 1 << 9;
        const LAST = 1 << 10;
    }
}

/// One of the opcodes of RC, UC, UD and XRC, with what it implies.
#[derive(Clone, Copy)]
#[repr(align(8))]
pub struct Opcode {
    byte: u8,
    service: Service,
    header_len: u8,
    operation: Operation,
    pub(crate) parts: Parts,
}

impl Opcode {
    /// `extra` counts only on a last packet, and only where the operation can carry it.
    ///
    /// # Panics
    /// If the service does not have the operation.
    #[inline(always)]
    pub const fn new(
        service: Service,
        operation: Operation,
        position: Position,
        extra: Extra,
    ) -> Self {
        let step = match (position, extra) {
            (Position::First, _) => 0,
            (Position::Middle, _) => 1,
            (Position::Last, Extra::Immediate) => 3,
            (Position::Last, _) => 2,
            (Position::Only, Extra::Immediate) => 5,
            (Position::Only, _) => 4,
        };
        let code = match (operation, position, extra) {
            (Operation::Send, Position::Last, Extra::Invalidate) => 0x16,
            (Operation::Send, Position::Only, Extra::Invalidate) => 0x17,
            (Operation::Send, ..) => step,
            (Operation::Write, ..) => 0x06 + step,
            (Operation::Read, ..) => 0x0c,
            (Operation::ReadResponse, ..) => 0x0d + position as u8,
            (Operation::Ack, ..) => 0x11,
            (Operation::AtomicAck, ..) => 0x12,
            (Operation::CompareSwap, ..) => 0x13,
            (Operation::FetchAdd, ..) => 0x14,
            (Operation::Flush, ..) => 0x1c,
            (Operation::AtomicWrite, ..) => 0x1d,
        };
        Self::from_byte(service as u8 | code).expect("the service has no such operation")
    }

    /// The opcode of a message of one packet, with nothing extra.
    #[inline(always)]
    pub const fn only(service: Service, operation: Operation) -> Self {
        Self::new(service, operation, Position::Only, Extra::None)
    }

    #[inline]
    pub const fn from_byte(byte: u8) -> Option<Self> {
        OPCODES[byte as usize]
    }

    #[inline]
    pub const fn to_byte(self) -> u8 {
        self.byte
    }

    #[inline]
    pub const fn service(self) -> Service {
        self.service
    }

    #[inline]
    pub const fn operation(self) -> Operation {
        self.operation
    }

    #[inline]
    pub const fn is_response(self) -> bool {
        matches!(self.operation, Operation::ReadResponse | Operation::Ack | Operation::AtomicAck)
    }

    #[inline]
    pub const fn is_first(self) -> bool {
        self.parts.contains(Parts::FIRST)
    }

    #[inline]
    pub const fn is_last(self) -> bool {
        self.parts.contains(Parts::LAST)
    }

    #[inline]
    pub const fn extra(self) -> Extra {
        if self.parts.contains(Parts::IMMEDIATE) {
            Extra::Immediate
        } else if self.parts.contains(Parts::INVALIDATE) {
            Extra::Invalidate
        } else {
            Extra::None
        }
    }

    /// The bytes of the BTH and its extensions.
    #[inline]
    pub const fn header_len(self) -> usize {
        self.header_len as usize
    }

    const fn describe(byte: u8) -> Option<Self> {
        use Operation::*;
        const ONLY: Parts = Parts::FIRST.union(Parts::LAST);
        let code = byte & 0x1f;
        let (operation, position, extensions) = match code {
            0x00 => (Send, Parts::FIRST, Parts::empty()),
            0x01 => (Send, Parts::empty(), Parts::empty()),
            0x02 => (Send, Parts::LAST, Parts::empty()),
            0x03 => (Send, Parts::LAST, Parts::IMMEDIATE),
            0x04 => (Send, ONLY, Parts::empty()),
            0x05 => (Send, ONLY, Parts::IMMEDIATE),
            0x06 => (Write, Parts::FIRST, Parts::RETH),
            0x07 => (Write, Parts::empty(), Parts::empty()),
            0x08 => (Write, Parts::LAST, Parts::empty()),
            0x09 => (Write, Parts::LAST, Parts::IMMEDIATE),
            0x0a => (Write, ONLY, Parts::RETH),
            0x0b => (Write, ONLY, Parts::RETH.union(Parts::IMMEDIATE)),
            0x0c => (Read, ONLY, Parts::RETH),
            0x0d => (ReadResponse, Parts::FIRST, Parts::AETH),
            0x0e => (ReadResponse, Parts::empty(), Parts::empty()),
            0x0f => (ReadResponse, Parts::LAST, Parts::AETH),
            0x10 => (ReadResponse, ONLY, Parts::AETH),
            0x11 => (Ack, ONLY, Parts::AETH),
            0x12 => (AtomicAck, ONLY, Parts::AETH.union(Parts::ATOMIC_ACK_ETH)),
            0x13 => (CompareSwap, ONLY, Parts::ATOMIC_ETH),
            0x14 => (FetchAdd, ONLY, Parts::ATOMIC_ETH),
            0x16 => (Send, Parts::LAST, Parts::INVALIDATE),
            0x17 => (Send, ONLY, Parts::INVALIDATE),
            0x1c => (Flush, ONLY, Parts::FETH.union(Parts::RETH)),
            0x1d => (AtomicWrite, ONLY, Parts::RETH),
            _ => return None,
        };
        let (service, of_service) = match (byte & 0xe0, code) {
            (0x00, _) => (Service::Rc, Parts::empty()),
            (0x20, ..=0x0b) => (Service::Uc, Parts::empty()),
            (0x60, 0x04 | 0x05) => (Service::Ud, Parts::DETH),
            (0xa0, 0x0d..=0x12) => (Service::Xrc, Parts::empty()),
            (0xa0, _) => (Service::Xrc, Parts::XRCETH),
            _ => return None,
        };
        let parts = position.union(extensions).union(of_service);
        Some(Self { byte, service, header_len: parts.header_len(), operation, parts })
    }
}

impl Parts {
    const fn header_len(self) -> u8 {
        let one_word = Self::XRCETH.bits()
            | Self::FETH.bits()
            | Self::AETH.bits()
            | Self::IMMEDIATE.bits()
            | Self::INVALIDATE.bits();
        12 + 4 * (self.bits() & one_word).count_ones() as u8
            + 8 * self.intersects(Self::DETH.union(Self::ATOMIC_ACK_ETH)) as u8
            + 16 * self.contains(Self::RETH) as u8
            + 28 * self.contains(Self::ATOMIC_ETH) as u8
    }
}

static OPCODES: [Option<Opcode>; 256] = {
    let mut table = [None; 256];
    let mut byte = 0;
    while byte < table.len() {
        table[byte] = Opcode::describe(byte as u8);
        byte += 1;
    }
    table
};

impl PartialEq for Opcode {
    fn eq(&self, other: &Self) -> bool {
        self.byte == other.byte
    }
}

impl Eq for Opcode {}

impl fmt::Debug for Opcode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let position = Position::new(self.is_first(), self.is_last());
        write!(f, "{:?} {:?} {position:?} ({:#04x})", self.service(), self.operation, self.byte)
    }
}

#[test]
fn every_opcode_is_rebuilt_from_its_meaning() {
    let all: Vec<_> = (0..=u8::MAX).filter_map(Opcode::from_byte).collect();
    assert_eq!(all.len(), 25 + 12 + 2 + 25);
    for opcode in all {
        let position = Position::new(opcode.is_first(), opcode.is_last());
        let rebuilt = Opcode::new(opcode.service(), opcode.operation(), position, opcode.extra());
        assert_eq!(rebuilt, opcode);
    }
}
