//! The requester, responder and CM state machines. No I/O, and time is an argument.

#![forbid(unsafe_code)]

pub mod cm;
mod drop_reason;
pub mod qp;

pub use drop_reason::DropReason;
