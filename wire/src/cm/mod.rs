//! Connection management messages (IBTA volume 1, chapter 12), which travel as MADs to QP1.

mod addresses;
mod layout;

use serde::{Deserialize, Serialize};

pub use addresses::Addresses;
pub use layout::{MAD_LEN, ParseError};

use crate::{Header, Opcode, Operation, Path, Psn, Service};

pub const QPN: u32 = 1;
pub const QKEY: u32 = 0x8001_0000;

/// The headers of a packet that carries a MAD.
pub fn header(pkey: u16) -> Header {
    let opcode = Opcode::only(Service::Ud, Operation::Send);
    Header { qkey: QKEY, source_qpn: QPN, ..Header::new(opcode, pkey, QPN, Psn::new(0)) }
}

/// Why a connection was refused (12.6.7.2).
pub mod reason {
    pub const TIMEOUT: u16 = 4;
    pub const UNKNOWN_CONNECTION: u16 = 6;
    pub const NO_LISTENER: u16 = 8;
    pub const WRONG_TRANSPORT: u16 = 9;
    pub const BAD_GID: u16 = 12;
    pub const BAD_MTU: u16 = 26;
    pub const CONSUMER: u16 = 28;
    pub const VENDOR_OPTION: u16 = 35;
}

/// How a lookup ended (12.11.2.1).
pub mod lookup_status {
    pub const FOUND: u8 = 0;
    pub const NO_LISTENER: u8 = 1;
    pub const REJECTED: u8 = 2;
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Message {
    pub transaction: u64,
    /// The sender's number for the connection; zero in a lookup's reply.
    pub sender: u32,
    /// The recipient's number for it; zero where the sender cannot know it.
    pub recipient: u32,
    pub body: Body,
    /// At most [`Body::private_capacity`] bytes; on receipt, padded to exactly that.
    pub private_data: Vec<u8>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Body {
    /// REQ.
    Request(Request),
    /// MRA: the answer will take a while, up to 4.096 µs times two to the `service_timeout`.
    Receipt { subject: Subject, service_timeout: u8 },
    /// REJ. The GUID is sent with a timeout, where it identifies a connection never answered.
    Reject { subject: Subject, reason: u16, guid: u64 },
    /// REP. An XRC target has its QP number in a field of its own.
    Reply { offer: Offer, xrc_qpn: u32 },
    /// RTU.
    ReadyToUse,
    /// DREQ, naming the recipient's QP.
    DisconnectRequest { qpn: u32 },
    /// DREP.
    DisconnectReply,
    /// SIDR_REQ: which UD QP serves this port?
    Lookup { service: u64, pkey: u16 },
    /// SIDR_REP.
    LookupReply { service: u64, status: u8, qpn: u32, qkey: u32 },
}

/// The message that a receipt or rejection is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Subject {
    Request,
    Reply,
    Other,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Transport {
    Rc,
    Uc,
    Xrc,
    /// Reliable datagram, or a type yet to be defined.
    Other,
}

/// What each side says of its own QP.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Offer {
    pub guid: u64,
    pub qpn: u32,
    /// As Linux uses it: the first PSN that the offering side expects to receive.
    pub psn: u32,
    pub responder_resources: u8,
    pub initiator_depth: u8,
    pub flow_control: bool,
    /// For the other side's requester.
    pub rnr_retry_count: u8,
    pub srq: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Request {
    pub service: u64,
    pub transport: Transport,
    pub offer: Offer,
    pub retry_count: u8,
    /// From the requesting side.
    pub path: Path,
    pub pkey: u16,
    /// As in `enum ibv_mtu`.
    pub mtu: u8,
    pub ack_timeout: u8,
}

impl Body {
    /// The service that a request or lookup asks for.
    pub fn service(&self) -> Option<u64> {
        match *self {
            Self::Request(Request { service, .. }) | Self::Lookup { service, .. } => Some(service),
            _ => None,
        }
    }
}

/// The service that stands for a port of one of rdma_cm's port spaces (annex A11).
pub fn service_id(space: u16, port: u16) -> u64 {
    u64::from(space) << 16 | u64::from(port)
}
