//! The two ways that a packet travels: shared memory on one host, UDP between hosts.

pub mod udp;
