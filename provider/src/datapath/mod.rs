//! Posting and polling, written once for both devices, over rings in rxe's format.
//!
//! Nothing here allocates. A request is checked while it is written to a slot that the device
//! cannot see, so one that is refused leaves no trace. The device is called with no queue locked.

pub mod builder;
mod callee;
pub mod poll;
pub mod poll_ex;
pub mod post_recv;
pub mod post_send;
mod queue_lock;
mod refusal;
mod send_entry;

pub use callee::Callee;
pub use post_recv::ReceiveQueue;
pub use queue_lock::QueueLock;
pub use send_entry::{SendQueue, SendRules};
