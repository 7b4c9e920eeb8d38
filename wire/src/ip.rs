//! The IP and UDP headers around a packet.
//!
//! The kernel writes and strips them, but the ICRC covers them, a UD receive is handed one, and a
//! capture shows them.

use std::net::Ipv6Addr;

use crate::{GRH_LEN, ICRC_LEN, Opcode, Path, UDP_PORT, padding};

pub(crate) const IPV4_LEN: usize = 20;
const IPV6_LEN: usize = 40;
pub(crate) const UDP_LEN: usize = 8;
const PROTOCOL_UDP: u8 = 17;
const DONT_FRAGMENT: u8 = 0x40;

/// The bytes from a packet's BTH to the end of its ICRC: what UDP carries.
#[inline]
pub const fn packet_len(opcode: Opcode, payload_len: usize) -> usize {
    opcode.header_len() + payload_len + padding(payload_len) + ICRC_LEN
}

/// The IP and UDP headers of a packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Envelope {
    pub path: Path,
    pub source_port: u16,
    /// See [`packet_len`].
    pub packet_len: usize,
}

impl Envelope {
    pub const MAX_LEN: usize = IPV6_LEN + UDP_LEN;

    /// Writes the headers, with an IPv4 ID and a UDP checksum of zero, and returns their length.
    pub fn encode(&self, out: &mut [u8; Self::MAX_LEN]) -> usize {
        let length = self.encode_unsummed(out);
        if self.path.is_ipv4() {
            let words = out[..IPV4_LEN].as_chunks().0.iter();
            let sum: u32 = words.map(|word| u32::from(u16::from_be_bytes(*word))).sum();
            let folded = (sum & 0xffff) + (sum >> 16);
            out[10..12].copy_from_slice(&(!(folded + (folded >> 16)) as u16).to_be_bytes());
        }
        length
    }

    /// The headers as the ICRC sees them: what a router may change is all ones (IBTA A17.3.3).
    #[inline]
    pub(crate) fn encode_invariant(&self, out: &mut [u8; Self::MAX_LEN]) -> usize {
        let path =
            Path { flow_label: u32::MAX, traffic_class: u8::MAX, hop_limit: u8::MAX, ..self.path };
        let length = Self { path, ..*self }.encode_unsummed(out);
        if path.is_ipv4() {
            out[10..12].fill(0xff);
        }
        out[length - 2..length].fill(0xff);
        length
    }

    #[inline]
    fn encode_unsummed(&self, out: &mut [u8; Self::MAX_LEN]) -> usize {
        let Path { source, destination, flow_label, traffic_class, hop_limit } = self.path;
        let udp_len = (UDP_LEN + self.packet_len) as u16;
        let ip_len = if self.path.is_ipv4() {
            let [high, low] = udp_len.wrapping_add(IPV4_LEN as u16).to_be_bytes();
            let ipv4 = |gid: Ipv6Addr| (gid.to_bits() as u32).to_be_bytes();
            out[..8].copy_from_slice(&[0x45, traffic_class, high, low, 0, 0, DONT_FRAGMENT, 0]);
            out[8..12].copy_from_slice(&[hop_limit, PROTOCOL_UDP, 0, 0]);
            out[12..16].copy_from_slice(&ipv4(source));
            out[16..20].copy_from_slice(&ipv4(destination));
            IPV4_LEN
        } else {
            let first = 6 << 28 | u32::from(traffic_class) << 20 | flow_label & 0xf_ffff;
            out[..4].copy_from_slice(&first.to_be_bytes());
            out[4..6].copy_from_slice(&udp_len.to_be_bytes());
            out[6..8].copy_from_slice(&[PROTOCOL_UDP, hop_limit]);
            out[8..24].copy_from_slice(&source.octets());
            out[24..40].copy_from_slice(&destination.octets());
            IPV6_LEN
        };
        let udp = [self.source_port, UDP_PORT, udp_len, 0].map(u16::to_be_bytes);
        out[ip_len..ip_len + UDP_LEN].copy_from_slice(udp.as_flattened());
        ip_len + UDP_LEN
    }
}

impl Path {
    /// What a UD receive finds before its data: the IPv6 header, or 20 zeros and the IPv4 header.
    pub fn grh(&self, packet_len: usize) -> [u8; GRH_LEN] {
        let mut headers = [0; Envelope::MAX_LEN];
        let envelope = Envelope { path: *self, source_port: 0, packet_len };
        let ip_len = envelope.encode(&mut headers) - UDP_LEN;
        let mut grh = [0; GRH_LEN];
        grh[GRH_LEN - ip_len..].copy_from_slice(&headers[..ip_len]);
        grh
    }
}

#[test]
fn the_grh_holds_the_ip_header() {
    let path = |source: &str, destination: &str| Path {
        flow_label: 0x12345,
        traffic_class: 0x68,
        ..Path::new(source.parse().unwrap(), destination.parse().unwrap())
    };
    let ipv4 = path("::ffff:10.0.0.1", "::ffff:10.0.0.2").grh(24);
    assert_eq!(ipv4[..20], [0; 20]);
    assert_eq!(ipv4[20..], *b"\x45\x68\0\x34\0\0\x40\0\x40\x11\x26\x4f\x0a\0\0\x01\x0a\0\0\x02");
    let ipv6 = path("fd00::1", "fd00::2").grh(24);
    assert_eq!(ipv6[..9], *b"\x66\x81\x23\x45\0\x20\x11\x40\xfd");
    assert_eq!((ipv6[23], ipv6[39]), (1, 2));
}
