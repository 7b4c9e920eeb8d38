//! Descriptors, queues and mappings that the operating system lends us.

pub mod shared;
