//! RoCEv2 through ordinary UDP sockets, bound to one interface.
//!
//! The agent's [`Group`] holds port 4791 and steers each packet to the [`Receiver`] of the lane
//! that it is for. A lane's [`Sender`] gathers packets into batches that the kernel segments.

mod batch;
mod group;
mod receiver;
mod sender;
mod socket;
mod steering;
#[cfg(test)]
mod tests;

pub use batch::packets_per_batch;
pub use group::{Group, describe_holder, port_holders};
pub use receiver::{Datagram, Receiver};
pub use sender::{Route, Sender};
