//! The BTH and its extensions (IBTA volume 1, 9.2 and 9.3).
//!
//! Every header is whole 32-bit words, so the codec works on words: a link can then write to and
//! read from shared memory directly, each word once.

use crate::opcode::Parts;
use crate::{Opcode, Psn, Syndrome};

const LOW_24: u32 = 0xff_ffff;

/// A place in the responder's memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Remote {
    pub address: u64,
    pub key: u32,
    /// Absent from an atomic's header, where it is always 8.
    pub length: u32,
}

/// The transport headers of one packet. The opcode says which fields count; the rest are zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Header {
    pub opcode: Opcode,
    pub solicited: bool,
    pub ack_request: bool,
    pub pkey: u16,
    pub destination_qpn: u32,
    pub psn: Psn,
    /// XRC requests.
    pub srq_number: u32,
    /// UD.
    pub qkey: u32,
    /// UD.
    pub source_qpn: u32,
    pub remote: Remote,
    /// What an atomic swaps in or adds; in its acknowledgement, the value that it found.
    pub operand: u64,
    pub compare: u64,
    pub syndrome: Syndrome,
    pub message_number: u32,
    /// Immediate data as a big-endian number, the key to invalidate, or a flush's FETH.
    pub extra: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ParseError {
    #[error("the packet is shorter than its headers and padding")]
    Truncated,
    #[error("opcode {0:#04x} is unknown")]
    Opcode(u8),
    #[error("transport header version {0} is unknown")]
    Version(u8),
    #[error("acknowledgement syndrome {0:#04x} is reserved")]
    Syndrome(u8),
}

/// The zero bytes that bring a payload to whole words.
#[inline]
pub const fn padding(payload_len: usize) -> usize {
    payload_len.wrapping_neg() % 4
}

impl Header {
    /// An XRC atomic.
    pub const MAX_LEN: usize = 44;

    #[inline]
    pub const fn new(opcode: Opcode, pkey: u16, destination_qpn: u32, psn: Psn) -> Self {
        Self {
            opcode,
            solicited: false,
            ack_request: false,
            pkey,
            destination_qpn,
            psn,
            srq_number: 0,
            qkey: 0,
            source_qpn: 0,
            remote: Remote { address: 0, key: 0, length: 0 },
            operand: 0,
            compare: 0,
            syndrome: Syndrome::Ack,
            message_number: 0,
            extra: 0,
        }
    }

    /// A copy to pass to a rare branch, so that the original can stay in registers.
    #[inline(always)]
    pub fn apart(&self) -> Self {
        let mut copy = *self;
        std::hint::black_box(&mut copy);
        copy
    }

    /// Writes the headers at the start of `out`, and returns their length.
    ///
    /// # Panics
    /// If `out` is shorter than [`Opcode::header_len`].
    #[inline]
    pub fn encode(&self, payload_len: usize, out: &mut [u8]) -> usize {
        let mut length = 0;
        self.encode_words(payload_len, |word| {
            out[length..length + 4].copy_from_slice(&word.to_be_bytes());
            length += 4;
        });
        length
    }

    /// Splits a packet, which runs from its BTH to just before its ICRC, into headers and payload.
    #[inline]
    pub fn parse(packet: &[u8]) -> Result<(Self, &[u8]), ParseError> {
        let mut rest = packet;
        let mut next = || {
            let (word, tail) = rest.split_first_chunk()?;
            rest = tail;
            Some(u32::from_be_bytes(*word))
        };
        let first = next().ok_or(ParseError::Truncated)?;
        let code = (first >> 24) as u8;
        let opcode = Opcode::from_byte(code).ok_or(ParseError::Opcode(code))?;
        let mut header = Self::new(opcode, 0, 0, Psn::default());
        header.read_words(first, next)?;
        let padding = (first >> 20 & 3) as usize;
        let length = rest.len().checked_sub(padding).filter(|_| rest.len().is_multiple_of(4));
        Ok((header, &rest[..length.ok_or(ParseError::Truncated)?]))
    }

    #[inline(always)]
    pub fn encode_words(&self, payload_len: usize, mut put: impl FnMut(u32)) {
        let parts = self.opcode.parts;
        let halves = |value: u64| [(value >> 32) as u32, value as u32];
        put(u32::from(self.opcode.to_byte()) << 24
            | u32::from(self.solicited) << 23
            | (padding(payload_len) as u32) << 20
            | u32::from(self.pkey));
        put(self.destination_qpn & LOW_24);
        put(u32::from(self.ack_request) << 31 | self.psn.get());
        if parts.contains(Parts::XRCETH) {
            put(self.srq_number & LOW_24);
        }
        if parts.contains(Parts::DETH) {
            put(self.qkey);
            put(self.source_qpn & LOW_24);
        }
        if parts.contains(Parts::FETH) {
            put(self.extra);
        }
        if parts.intersects(Parts::RETH | Parts::ATOMIC_ETH) {
            halves(self.remote.address).into_iter().for_each(&mut put);
            put(self.remote.key);
            if parts.contains(Parts::RETH) {
                put(self.remote.length);
            } else {
                halves(self.operand).into_iter().for_each(&mut put);
                halves(self.compare).into_iter().for_each(&mut put);
            }
        }
        if parts.contains(Parts::AETH) {
            put(u32::from(self.syndrome.to_byte()) << 24 | self.message_number & LOW_24);
            if parts.contains(Parts::ATOMIC_ACK_ETH) {
                halves(self.operand).into_iter().for_each(&mut put);
            }
        }
        if parts.intersects(Parts::IMMEDIATE | Parts::INVALIDATE) {
            put(self.extra);
        }
    }

    /// Fills in a new header, which has the opcode of the packet's `first` word.
    #[inline(always)]
    pub fn read_words(
        &mut self,
        first: u32,
        mut next: impl FnMut() -> Option<u32>,
    ) -> Result<(), ParseError> {
        let mut word = || next().ok_or(ParseError::Truncated);
        let join = |high: u32, low: u32| u64::from(high) << 32 | u64::from(low);
        let (flags, parts) = ((first >> 16) as u8, self.opcode.parts);
        if flags & 0x0f != 0 {
            return Err(ParseError::Version(flags & 0x0f));
        }
        (self.solicited, self.pkey) = (flags & 0x80 != 0, first as u16);
        self.destination_qpn = word()? & LOW_24;
        let sequence = word()?;
        (self.ack_request, self.psn) = (sequence >> 31 != 0, Psn::new(sequence));
        if parts.contains(Parts::XRCETH) {
            self.srq_number = word()? & LOW_24;
        }
        if parts.contains(Parts::DETH) {
            self.qkey = word()?;
            self.source_qpn = word()? & LOW_24;
        }
        if parts.contains(Parts::FETH) {
            self.extra = word()?;
        }
        if parts.intersects(Parts::RETH | Parts::ATOMIC_ETH) {
            self.remote = Remote { address: join(word()?, word()?), key: word()?, length: 8 };
            if parts.contains(Parts::RETH) {
                self.remote.length = word()?;
            } else {
                self.operand = join(word()?, word()?);
                self.compare = join(word()?, word()?);
            }
        }
        if parts.contains(Parts::AETH) {
            let aeth = word()?;
            let syndrome = (aeth >> 24) as u8;
            self.syndrome = Syndrome::from_byte(syndrome).ok_or(ParseError::Syndrome(syndrome))?;
            self.message_number = aeth & LOW_24;
            if parts.contains(Parts::ATOMIC_ACK_ETH) {
                self.operand = join(word()?, word()?);
            }
        }
        if parts.intersects(Parts::IMMEDIATE | Parts::INVALIDATE) {
            self.extra = word()?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Extra, Operation, Position, Service};

    #[test]
    fn a_write_with_immediate_has_its_golden_bytes() {
        let opcode = Opcode::new(Service::Xrc, Operation::Write, Position::Only, Extra::Immediate);
        let header = Header {
            solicited: true,
            ack_request: true,
            srq_number: 0x0a0b0c,
            remote: Remote { address: 0x1122_3344_5566_7788, key: 0x99aa_bbcc, length: 1 },
            extra: 0xdead_beef,
            ..Header::new(opcode, 0x8001, 0x123456, Psn::new(0xabcdef))
        };
        let golden = b"\xab\xb0\x80\x01\x00\x12\x34\x56\x80\xab\xcd\xef\x00\x0a\x0b\x0c\
            \x11\x22\x33\x44\x55\x66\x77\x88\x99\xaa\xbb\xcc\x00\x00\x00\x01\xde\xad\xbe\xefx\0\0\0";
        let mut out = [0; Header::MAX_LEN];
        let length = header.encode(1, &mut out);
        assert_eq!(out[..length], golden[..36]);
        assert_eq!(Header::parse(golden), Ok((header, &b"x"[..])));
    }

    #[test]
    fn every_opcode_round_trips_and_refuses_truncation() {
        for opcode in (0..=u8::MAX).filter_map(Opcode::from_byte) {
            let mut packet: Vec<u8> = (0..opcode.header_len() as u8).collect();
            packet[..2].copy_from_slice(&[opcode.to_byte(), 0]);
            let (header, payload) = Header::parse(&packet).unwrap();
            assert!(payload.is_empty());
            let mut out = [0; Header::MAX_LEN];
            let length = header.encode(0, &mut out);
            assert_eq!(Header::parse(&out[..length]), Ok((header, payload)));
            for cut in 0..packet.len() {
                assert_eq!(Header::parse(&packet[..cut]), Err(ParseError::Truncated));
            }
        }
    }
}
