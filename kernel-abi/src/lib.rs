//! What a provider and a kernel agree on.
//!
//! [`backend`] is the contract: control commands, ring memory and a doorbell. [`verbs`] is its
//! vocabulary, [`ring`] the queue protocol, and [`rxe`] the entries that travel in the queues.
//! [`kernel`] fulfils the contract by sending [`uverbs`] commands to the `rdma_rxe` module.

pub mod backend;
pub mod event;
pub mod kernel;
pub mod lock;
pub mod ring;
pub mod rxe;
pub mod state;
mod sync;
pub mod ucm;
pub mod uverbs;
pub mod verbs;

pub use rustix::io::{Errno, Result};
