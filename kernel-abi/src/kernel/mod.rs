//! The kernel device: a [`Backend`](crate::backend::Backend) that drives the `rdma_rxe` module.

mod channel;
mod client;
mod convert;
mod methods;
mod queue_pair;
mod repair;

pub use client::Client;
pub use repair::Repair;
