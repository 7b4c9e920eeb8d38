//! Who runs the engines, and when.
//!
//! Posting and polling do the work inline, each in its own [`Lane`]. One helper thread does it when
//! the program does not.

mod armed;
mod backoff;
pub mod helper;
mod lane;
mod lingering;
mod pacing;
mod poller;
mod wakeup;

use std::sync::atomic;

pub use armed::Armed;
pub use backoff::Backoff;
pub use lane::{Lane, Lanes, QpDoorbell};
pub use lingering::Lingerer;
pub use wakeup::{Wakeup, kick};
