//! A short cut on one host: the requester itself reads or writes a process that is not polling.
//!
//! Waking the target's helper takes ten times as long as `process_vm_writev`. So once a helper has
//! served a WRITE or a READ, it publishes a [`Permit`] for that QP and key. A requester uses it only
//! while its QP is idle, so order is kept and no PSN is spent. Where the kernel refuses the call,
//! the ring goes on serving; ferroce asks for no ptrace right.

mod issuer;
mod permit;
mod process_vm;

pub use issuer::Issuer;
pub use permit::{Board, Permit};
pub use process_vm::{Direction, transfer};
