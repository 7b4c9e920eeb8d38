//! The header that rdma_cm puts before a request's private data (IBTA annex A11).

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Addresses {
    pub source: SocketAddr,
    /// Its port is in the service ID.
    pub destination: IpAddr,
}

impl Addresses {
    pub const LEN: usize = 36;

    /// The header, then the user's data. The destination decides the IP version.
    pub fn prepend_to(&self, user_data: &[u8]) -> Vec<u8> {
        let version = if self.destination.is_ipv4() { 4 } else { 6 };
        let [source, destination] = [self.source.ip(), self.destination].map(|ip| match ip {
            IpAddr::V4(ip) => ip.to_ipv6_compatible().octets(),
            IpAddr::V6(ip) => ip.octets(),
        });
        let port = self.source.port().to_be_bytes();
        [&[0, version << 4], &port[..], &source, &destination, user_data].concat()
    }

    /// Splits private data into the header and the user's part.
    pub fn parse(private_data: &[u8]) -> Option<(Self, &[u8])> {
        let (&[0, version, high, low], rest) = private_data.split_first_chunk()? else {
            return None;
        };
        let (source, rest) = rest.split_first_chunk()?;
        let (destination, user_data) = rest.split_first_chunk()?;
        let address = |bytes: &[u8; 16]| match version >> 4 {
            4 => Some(IpAddr::from(Ipv4Addr::from(*bytes.last_chunk::<4>()?))),
            6 => Some(Ipv6Addr::from(*bytes).into()),
            _ => None,
        };
        let source = SocketAddr::new(address(source)?, u16::from_be_bytes([high, low]));
        Some((Self { source, destination: address(destination)? }, user_data))
    }
}

#[test]
fn an_ipv4_address_fills_the_last_four_bytes() {
    let source = "10.0.0.1:258".parse().unwrap();
    let addresses = Addresses { source, destination: [10, 0, 0, 2].into() };
    let golden = [&[0, 0x40, 1, 2][..], &[0; 12], &[10, 0, 0, 1], &[0; 12], &[10, 0, 0, 2], b"hi"];
    assert_eq!(addresses.prepend_to(b"hi"), golden.concat());
    assert_eq!(Addresses::parse(&golden.concat()), Some((addresses, &b"hi"[..])));
    assert_eq!(Addresses::parse(&golden.concat()[..35]), None);
}
