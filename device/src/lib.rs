//! The built-in device: keys and memory, links, progress and the agent.

#![deny(unsafe_code)]

pub mod agent;
pub mod cm;
pub mod counters;
pub mod link;
pub mod memory;
pub mod port;
pub mod presence;
pub mod status;
pub mod sys;
pub mod tap;
