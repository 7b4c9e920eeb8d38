//! What a process tells `ferroce status` about itself.

use std::net::Ipv6Addr;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ProcessReport {
    pub qps: Vec<QpReport>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct QpReport {
    pub number: u32,
    /// `RC`, `UC`, `UD`, `XRC_SEND` or `XRC_RECV`.
    pub kind: String,
    pub state: String,
    pub pkey: u16,
    pub peer: Option<PeerReport>,
    pub send_queue: Depth,
    /// The QP's own receive queue, or its SRQ.
    pub receive_queue: Depth,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PeerReport {
    pub gid: Ipv6Addr,
    pub qpn: u32,
    pub same_host: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Depth {
    pub used: u32,
    pub capacity: u32,
}
