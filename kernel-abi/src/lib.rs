//! What a provider and a kernel agree on.
//!
//! [`backend`] is the contract: control commands, ring memory and a doorbell. [`verbs`] is its
//! vocabulary, [`ring`] the queue protocol, and [`rxe`] the entries that travel in the queues.

pub mod backend;
pub mod event;
pub mod lock;
pub mod ring;
pub mod rxe;
pub mod state;
mod sync;
pub mod ucm;
pub mod verbs;

pub use rustix::io::{Errno, Result};
