//! Registered memory: who may touch which bytes, and the only code that touches them.
//!
//! [`Keys`] holds the regions and windows of the process. A lane turns a key and a range into a
//! [`Span`] through its [`KeyCache`], and moves data with [`copy`]. Nothing is pinned, so a copy
//! can hit a page that the program has unmapped; [`guard`] turns that into a [`Fault`].

mod advise;
mod cache;
mod device_memory;
mod dma_buf;
mod grant;
pub mod guard;
mod keys;
mod mappings;
mod region;
mod span;
#[cfg(test)]
mod tests;
mod window;

pub use cache::KeyCache;
pub use device_memory::{DeviceMemory, MAX_DEVICE_MEMORY};
pub use grant::{Accessor, Denied};
pub use keys::{Key, Keys, MAX_REGIONS, MAX_WINDOWS, Retired};
pub use region::PlainRegion;
pub use span::{Fault, Span, copy, copy_last_byte_last, final_store_len};
pub use window::{Binding, WindowError};
