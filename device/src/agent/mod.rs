//! The agent, which is to the built-in device what the kernel is to a NIC, and its clients.
//!
//! There is one for each user and network namespace. It hands out QP numbers, introduces processes
//! to each other, keeps XRC domains, multicast groups and connections, and cleans up after the dead.

pub mod cm;
mod connect;
mod protocol;
mod query;
mod server;
mod session;
mod socket;
mod spawn;
pub mod table;

use serde::{Deserialize, Serialize};

pub use protocol::Request;
pub use query::{Listener, ProcessStatus, Status, is_running, port_counters, status};
pub use server::serve;
pub use session::{Contact, Notice, Session};

/// Names the `ferroce` executable, which becomes the agent when none runs.
pub const AGENT_VARIABLE: &str = "FERROCE_AGENT";

/// A QP or XRC SRQ number is a block, followed by this many bits of index.
pub const BLOCK_SHIFT: u32 = 12;

/// One lane of one process. Process numbers are the agent's, and are never reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Endpoint {
    pub process: u32,
    pub lane: u8,
}
