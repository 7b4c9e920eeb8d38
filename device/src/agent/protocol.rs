//! What the agent and its clients say to each other.
//!
//! The agent opens with [`GREETING`]. Then each [`Request`] gets one `Result<_, Refusal>`. What the
//! agent says unasked, a [`Bulletin`], travels on a second socket.

use std::ffi::OsString;
use std::io;
use std::net::{Ipv6Addr, SocketAddr};

use rustix::io::Errno;
use serde::{Deserialize, Serialize};

use super::{Endpoint, cm};
use crate::status::ProcessReport;

/// Both sides must agree on every byte. Raise the number with any change to a message.
pub const GREETING: &str = concat!("ferroce ", env!("CARGO_PKG_VERSION"), ", protocol 1");

/// A client's request. Each comment gives the descriptors that come with it, and the answer.
#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    /// Answer: `Totals`.
    PortCounters,
    /// Answer: `Status`.
    Status,
    /// With the wake and presence descriptors. Answer: the process number, with the table and the
    /// bulletin socket. Every request below needs this one first.
    Attach(Launch),
    /// Answer: the block.
    ClaimBlock {
        lane: u8,
    },
    /// Answer: `Option<Introduction>`.
    Locate {
        block: u16,
    },
    /// With the ring.
    OfferRing {
        from_lane: u8,
        to: Endpoint,
    },
    /// Answer: a socket.
    WireSocket {
        lane: u8,
    },
    /// Answer: the domain.
    OpenXrcd {
        inode: Option<(u64, u64)>,
        create: bool,
        exclusive: bool,
    },
    CloseXrcd {
        xrcd: u32,
    },
    /// Answer: the QP number.
    CreateXrcQp {
        xrcd: u32,
    },
    OpenXrcQp {
        xrcd: u32,
        qpn: u32,
    },
    ReleaseXrcQp {
        qpn: u32,
    },
    RaiseXrcEvent {
        qpn: u32,
        event: u32,
    },
    Join {
        gid: Ipv6Addr,
        lane: u8,
    },
    Leave {
        gid: Ipv6Addr,
        lane: u8,
    },
    /// Answer: a block of each member.
    Members {
        gid: Ipv6Addr,
    },
    Report {
        token: u64,
        report: ProcessReport,
    },
    /// Port zero asks for any. Answer: an rdma_cm ID and the port.
    Bind {
        space: u16,
        address: SocketAddr,
        sharing: cm::Sharing,
    },
    Cm {
        id: u32,
        command: cm::Command,
    },
}

/// What the agent must know of a process's launch.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Launch {
    pub device: String,
    pub netdev: Option<Interface>,
    pub fault: Option<String>,
    pub capture: Option<OsString>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Interface {
    pub name: String,
    pub index: u32,
}

/// Travels with the process's wake and presence descriptors.
#[derive(Debug, Serialize, Deserialize)]
pub struct Introduction {
    pub endpoint: Endpoint,
    pub pid: u32,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Bulletin {
    /// The ring follows the introduction's descriptors.
    Ring {
        from: Introduction,
        lane: u8,
    },
    Gone {
        process: u32,
    },
    XrcEvent {
        qpn: u32,
        event: u32,
    },
    Report {
        token: u64,
    },
    Cm(cm::Notice),
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Refusal {
    Errno(i32),
    Explained(String),
}

impl From<Errno> for Refusal {
    fn from(errno: Errno) -> Self {
        Self::Errno(errno.raw_os_error())
    }
}

impl From<io::Error> for Refusal {
    fn from(error: io::Error) -> Self {
        error.raw_os_error().map_or_else(|| Self::Explained(error.to_string()), Self::Errno)
    }
}

impl From<Refusal> for io::Error {
    fn from(refusal: Refusal) -> Self {
        match refusal {
            Refusal::Errno(errno) => Self::from_raw_os_error(errno),
            Refusal::Explained(text) => Self::other(text),
        }
    }
}
