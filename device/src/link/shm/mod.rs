//! Packets between the lanes of one host, through one-way rings in shared memory.
//!
//! The link has large packets, no ICRC and no loss. The sender makes the ring on first use, and the
//! agent passes it to the receiver.

mod inbound;
mod memory;
mod outbound;
mod peer;
mod prefetch;
mod ring;
mod stores;

use std::sync::atomic;

pub use inbound::Inbound;
pub use outbound::Outbound;
pub use peer::{Peer, Peers};
pub use ring::{Ack, Damage};

/// A packet holds 16 KiB: small enough that both cores copy at once for most of a 64 KiB message.
pub const PACKET_SHIFT: u8 = 14;
const SLOTS: usize = 512;
const BULK_BYTES: usize = 512 << 10;
