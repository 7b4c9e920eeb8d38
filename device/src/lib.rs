//! The built-in device.
//!
//! A [`Context`] answers the provider's control commands. The process's [`Device`] runs the
//! transport in lanes (`engine`), over `queues`, registered [`memory`] and two kinds of [`link`];
//! `progress` decides which thread does so. The [`agent`] joins the processes of a host.

#![deny(unsafe_code)]

/// Explains a refused call in the log, and evaluates to its errno.
macro_rules! refused {
    ($errno:ident, $($why:tt)+) => {{
        tracing::warn!($($why)+);
        kernel_abi::Errno::$errno
    }};
}

pub mod agent;
pub mod cm;
mod context;
pub mod counters;
mod device;
mod engine;
pub mod link;
pub mod memory;
mod platform;
pub mod port;
pub mod presence;
mod progress;
mod queues;
pub mod status;
pub mod sys;
pub mod tap;

pub use context::Context;
pub use device::{Device, Lease};
