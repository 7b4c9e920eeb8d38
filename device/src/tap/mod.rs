//! What a launch can do to its packets on either link: spoil them on purpose, and record them.

mod capture;
mod fault_spec;
mod injector;

pub use capture::Capture;
pub use fault_spec::{FaultSpec, FaultSpecError};
pub use injector::{Fate, Injector};
