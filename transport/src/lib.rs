//! The requester, responder and CM state machines. No I/O, and time is an argument.

#![forbid(unsafe_code)]

mod drop_reason;
pub mod qp;

pub use drop_reason::DropReason;
