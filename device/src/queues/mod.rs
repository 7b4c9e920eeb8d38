//! The device's ends of the queues that it shares with the program.

mod completion;
mod events;
mod lane_lock;
mod receive;
mod send;

pub use completion::{CompletionQueue, Overrun, clock};
pub use events::{AsyncEvents, EventSource};
pub use receive::{ReceiveQueue, Receives, SharedReceiveQueue};
pub use send::SendQueue;

use kernel_abi::ring::{Consumer, Entry};

use crate::status::Depth;

fn depth<T: Entry>(ring: &mut Consumer<T>) -> Depth {
    Depth { used: ring.refresh(), capacity: ring.capacity() }
}
