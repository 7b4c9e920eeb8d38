//! The two ways that a packet travels: shared memory on one host, UDP between hosts.
//!
//! A lane's [`Egress`] chooses between them, and remembers who waits for room.

pub(crate) mod direct;
mod egress;
mod lend;
pub(crate) mod shm;
pub mod udp;

pub(crate) use egress::{Destination, Egress, LinkId, Next, Waiter};
pub(crate) use lend::{lend, lend_mut};
