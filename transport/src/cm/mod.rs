//! Connection management (IBTA volume 1, chapter 12): one machine for peers near and far.
//!
//! Times are nanoseconds from any origin. After each call, drain [`Manager::next_output`].

mod connection;
mod manager;
#[cfg(test)]
mod tests;

use serde::{Deserialize, Serialize};
use wire::Path;
use wire::cm::{Message, Offer};

pub use manager::Manager;

/// Our number for a connection; never zero.
pub type Id = u32;

/// Where a connection's messages go.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Peer {
    /// From us to the peer.
    pub path: Path,
    pub pkey: u16,
    /// `None` on the same host.
    pub interface: Option<u32>,
}

impl Peer {
    /// The sender of a packet that came along `path`.
    pub fn sender_of(path: &Path, pkey: u16, interface: Option<u32>) -> Self {
        let back = Path::new(path.destination, path.source);
        Self { path: Path { traffic_class: path.traffic_class, ..back }, pkey, interface }
    }
}

/// What a connection's owner asks of it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Action {
    /// Answers a request, or with `qkey` a lookup.
    Accept {
        offer: Offer,
        qkey: u32,
        private_data: Vec<u8>,
    },
    /// Answers a reply.
    Confirm,
    Reject {
        reason: u16,
        private_data: Vec<u8>,
    },
    /// Data has arrived, so the peer's confirmation need not be awaited.
    AssumeEstablished,
    Disconnect,
    /// The owner has gone. The peer is told whatever ends the connection from here.
    Release,
    /// Drops an unanswered request without a word, so that the peer will ask again.
    Ignore,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ActionError {
    #[error("the connection is not in a state for that")]
    WrongState,
    #[error("the connection is established already")]
    Established,
    #[error("the private data is longer than the message allows")]
    TooLong,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Event {
    /// The peer accepted; to be answered with [`Action::Confirm`].
    Replied {
        offer: Offer,
        private_data: Vec<u8>,
    },
    /// The peer confirmed our acceptance.
    Established,
    Rejected {
        reason: u16,
        private_data: Vec<u8>,
    },
    LookedUp {
        status: u8,
        qpn: u32,
        qkey: u32,
        private_data: Vec<u8>,
    },
    /// The peer never answered.
    Unreachable,
    Disconnected {
        timed_out: bool,
    },
    /// No packet of the connection can still be on its way.
    TimeWaitOver,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Output<Owner> {
    /// Without an owner, it answers for a connection that does not exist.
    Send {
        owner: Option<Owner>,
        peer: Peer,
        message: Message,
    },
    Event {
        owner: Owner,
        id: Id,
        event: Event,
    },
}
