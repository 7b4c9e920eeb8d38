use std::net::Ipv6Addr;

use serde::{Deserialize, Serialize};

/// The room that a UD receive keeps for the network header.
pub const GRH_LEN: usize = 40;

/// What the IP header says of a packet. GIDs are IPv6 addresses; IPv4 ones are mapped.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Path {
    pub source: Ipv6Addr,
    pub destination: Ipv6Addr,
    pub flow_label: u32,
    pub traffic_class: u8,
    pub hop_limit: u8,
}

impl Path {
    /// A path with the usual hop limit, and no class or label.
    pub const fn new(source: Ipv6Addr, destination: Ipv6Addr) -> Self {
        Self { source, destination, flow_label: 0, traffic_class: 0, hop_limit: 64 }
    }

    pub fn is_ipv4(&self) -> bool {
        self.destination.to_ipv4_mapped().is_some()
    }

    pub fn is_multicast(&self) -> bool {
        self.destination.to_canonical().is_multicast()
    }
}
