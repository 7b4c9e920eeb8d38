//! The invariant CRC (IBTA volume 1, 7.8.1 and A17.3.3).
//!
//! It covers the IPv4 ID, which a UDP socket neither sets nor sees. A CRC is linear, so the sender
//! adds the ID that the kernel will choose, and the receiver solves for it: 16 of the 32 bits then
//! remain as a check.

use crate::ip::{IPV4_LEN, UDP_LEN};
use crate::{Envelope, Header};

pub const ICRC_LEN: usize = 4;
/// A BTH and an ICRC.
const MIN_PACKET_LEN: usize = 12 + ICRC_LEN;
/// The longest packet at the largest path MTU.
pub const MAX_PACKET_LEN: usize = Header::MAX_LEN + 4096 + ICRC_LEN;

/// Ones stand in for InfiniBand's local route header.
const ROUTE_HEADER_LEN: usize = 8;
/// The byte of the BTH where switches mark congestion.
const CONGESTION_BYTE: usize = 4;
/// From the start of the IPv4 ID to the BTH.
const ID_TO_BTH: usize = IPV4_LEN - 4 + UDP_LEN;

/// The part of the ICRC that packets of one envelope share.
#[derive(Clone, Copy, Debug)]
pub struct Icrc {
    of_envelope: u32,
    covers_id: bool,
}

impl Icrc {
    #[inline]
    pub fn new(envelope: &Envelope) -> Self {
        let mut covered = [0xff; ROUTE_HEADER_LEN + Envelope::MAX_LEN];
        let headers = covered.last_chunk_mut().expect("the array ends with the headers");
        let length = ROUTE_HEADER_LEN + envelope.encode_invariant(headers);
        Self {
            of_envelope: crc32fast::hash(&covered[..length]),
            covers_id: envelope.path.is_ipv4(),
        }
    }

    /// Writes the ICRC into the last four bytes of a packet that will travel with this IPv4 ID.
    ///
    /// # Panics
    /// If the packet is shorter than a BTH and an ICRC.
    #[inline]
    pub fn seal(self, packet: &mut [u8], id: u16) {
        let (covered, icrc) = packet.split_last_chunk_mut().expect("a packet has an ICRC");
        *icrc = self.compute(covered, id).to_le_bytes();
    }

    /// Whether some IPv4 ID makes the packet's ICRC right. `likely_id` is only a short cut.
    /// The packet is left as it was.
    #[inline]
    pub fn verify(self, packet: &mut [u8], likely_id: u16) -> bool {
        if !Self::fits(packet.len()) {
            return false;
        }
        let (covered, icrc) = packet.split_last_chunk_mut().expect("a packet has an ICRC");
        let difference = self.compute(covered, likely_id) ^ u32::from_le_bytes(*icrc);
        let explained_by_id = || multiply(difference, REWIND[(ID_TO_BTH + covered.len()) / 4]);
        difference == 0 || self.covers_id && explained_by_id() >> 16 == 0
    }

    /// Whether a packet from the wire can be this long.
    #[inline]
    pub fn fits(packet_len: usize) -> bool {
        (MIN_PACKET_LEN..=MAX_PACKET_LEN).contains(&packet_len) && packet_len.is_multiple_of(4)
    }

    /// Damages a sealed packet in a way that no choice of ID hides.
    pub fn corrupt(packet: &mut [u8]) {
        packet[packet.len() - ICRC_LEN - 1] ^= 1;
    }

    #[inline]
    fn compute(self, covered: &mut [u8], id: u16) -> u32 {
        let [high, low] = if self.covers_id { id.to_be_bytes() } else { [0; 2] };
        let start = self.of_envelope ^ OF_ID[0][usize::from(high)] ^ OF_ID[1][usize::from(low)];
        // One pass over the packet in place is far quicker than three over its pieces.
        let congestion = std::mem::replace(&mut covered[CONGESTION_BYTE], 0xff);
        let mut crc = crc32fast::Hasher::new_with_initial(start);
        crc.update(covered);
        covered[CONGESTION_BYTE] = congestion;
        crc.finalize()
    }
}

/// Remembers [`Icrc::new`] for the two latest envelopes: messages often alternate with ACKs.
#[derive(Default)]
pub struct IcrcCache {
    known: [Option<(Envelope, Icrc)>; 2],
    older: usize,
}

impl IcrcCache {
    #[inline]
    pub fn get(&mut self, envelope: &Envelope) -> Icrc {
        if let Some(&(_, icrc)) = self.known.iter().flatten().find(|(it, _)| it == envelope) {
            return icrc;
        }
        self.older ^= 1;
        self.known[self.older ^ 1].insert((*envelope, Icrc::new(envelope))).1
    }
}

// Polynomials over GF(2) modulo CRC-32's, bit-reversed as the CRC keeps them. Each bit that the
// CRC reads multiplies what came before by x.
const POLYNOMIAL: u32 = 0xedb8_8320;
const ONE: u32 = 1 << 31;

const fn times_x(value: u32) -> u32 {
    value >> 1 ^ POLYNOMIAL & (value & 1).wrapping_neg()
}

const fn over_x(value: u32) -> u32 {
    if value & ONE == 0 { value << 1 } else { (value ^ POLYNOMIAL) << 1 | 1 }
}

fn multiply(a: u32, mut b: u32) -> u32 {
    let mut product = 0;
    for bit in (0..32).rev() {
        product ^= b & (a >> bit & 1).wrapping_neg();
        b = times_x(b);
    }
    product
}

/// What each value of the ID's two bytes has added to the CRC when the BTH begins.
static OF_ID: [[u32; 256]; 2] = {
    let mut table = [[0; 256]; 2];
    let mut entry = 0;
    while entry < 512 {
        let (byte, value) = (entry / 256, entry % 256);
        let (mut term, mut bits) = (value as u32, 8 * (ID_TO_BTH - byte));
        while bits > 0 {
            (term, bits) = (times_x(term), bits - 1);
        }
        table[byte][value] = term;
        entry += 1;
    }
    table
};

/// Entry n takes a difference between two CRCs back over n words that did not differ.
static REWIND: [u32; (ID_TO_BTH + MAX_PACKET_LEN) / 4] = {
    let mut table = [0; _];
    let (mut factor, mut bit) = (ONE, 0);
    while bit < 32 * table.len() {
        if bit % 32 == 0 {
            table[bit / 32] = factor;
        }
        (factor, bit) = (over_x(factor), bit + 1);
    }
    table
};

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Path;

    const IPV4: [&str; 2] = ["::ffff:10.0.0.1", "::ffff:10.0.0.2"];
    const IPV6: [&str; 2] = ["fd00::1", "fd00::2"];
    const SEND: &[u8; 20] = b"\x04\x00\xff\xff\x00\x00\x00\x11\x80\x00\x00\x07ping\0\0\0\0";

    fn icrc([source, destination]: [&str; 2], packet_len: usize) -> Icrc {
        let path = Path::new(source.parse().unwrap(), destination.parse().unwrap());
        Icrc::new(&Envelope { path, source_port: 0xc001, packet_len })
    }

    /// The IPv4 values are scapy's; the IPv6 one is zlib's over headers that scapy built.
    #[test]
    fn known_packets_have_their_icrc() {
        for (ends, id, expected) in
            [(IPV4, 0, 0xbfc9a4ad), (IPV4, 0x1234, 0x51313569), (IPV6, 9, 0x880ccf0a)]
        {
            let mut packet = *SEND;
            icrc(ends, packet.len()).seal(&mut packet, id);
            assert_eq!(packet[..16], SEND[..16]);
            assert_eq!(packet[16..], u32::to_be_bytes(expected));
        }
    }

    #[test]
    fn at_every_length_an_unknown_id_passes_and_corruption_does_not() {
        for length in (MIN_PACKET_LEN..=MAX_PACKET_LEN).step_by(4) {
            for ends in [IPV4, IPV6] {
                let (icrc, mut packet) = (icrc(ends, length), vec![length as u8; length]);
                icrc.seal(&mut packet, (length as u16).wrapping_mul(40_503));
                assert!(icrc.verify(&mut packet, 3));
                packet[CONGESTION_BYTE] ^= 0xc0;
                assert!(icrc.verify(&mut packet, 3));
                Icrc::corrupt(&mut packet);
                assert!(!icrc.verify(&mut packet, 3), "{length}");
            }
        }
    }

    #[test]
    fn impossible_lengths_are_refused() {
        for length in [0, 3, 12, 18, MAX_PACKET_LEN + 4] {
            assert!(!icrc(IPV4, length).verify(&mut vec![0; length], 0));
        }
    }
}
