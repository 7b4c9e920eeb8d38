//! The control verbs, one module for each kind of object.
//!
//! Each object starts with its C structure, so the program's pointer is ours. It lives from its
//! creation until the back end agrees to destroy it; `'static` references to it mean that long.

pub mod ah;
pub mod buffer;
pub mod context;
pub mod cq;
pub mod device_memory;
pub mod domain;
pub mod mr;
pub mod mw;
mod placement;
pub mod qp;
pub mod query;
mod remote;
pub mod srq;
pub mod xrcd;

pub use ah::Ah;
pub use context::Context;
pub use cq::Cq;
pub use domain::{Pd, Td};
pub use mr::Mr;
pub use mw::Mw;
pub use qp::Qp;
pub use srq::Srq;
pub use xrcd::Xrcd;
