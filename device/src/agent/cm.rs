//! What a process and the agent say to each other about rdma_cm.

use serde::{Deserialize, Serialize};
use transport::cm::{Action, Event, Id, Peer};
use wire::cm::Body;

/// What can be done with an ID, which comes from binding or from a request.
#[derive(Debug, Serialize, Deserialize)]
pub enum Command {
    Share(Sharing),
    Listen,
    Connect {
        peer: Peer,
        opening: Body,
        private_data: Vec<u8>,
    },
    /// Releasing an ID also frees its port.
    Act(Action),
}

/// How far a binding puts up with others on its port.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sharing {
    pub reuse_address: bool,
    /// An IPv6 binding leaves IPv4 alone.
    pub own_family_only: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Notice {
    /// The process now owns `id`, and must release it in the end.
    Request {
        listener: Id,
        id: Id,
        peer: Peer,
        opening: Body,
        private_data: Vec<u8>,
    },
    Event {
        id: Id,
        event: Event,
    },
}
