//! Descriptors, queues and mappings that the operating system lends us.

pub mod descriptor;
mod event_queue;
mod fd_table;
pub mod files;
pub mod shared;

pub use descriptor::Descriptor;
pub use event_queue::EventQueue;
