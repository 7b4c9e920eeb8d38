//! Two queue pairs in virtual time, joined by a network that loses, reorders and repeats packets.
//!
//! A failing schedule names its seed. `SCHEDULES=1000000` runs more of them.

mod endpoint;
mod model;
mod network;
mod pair;
mod recovery;
mod schedules;
