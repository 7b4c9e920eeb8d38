//! The libibverbs provider: one front end for the kernel device and the built-in one.
//!
//! [`driver`] registers with the library that [`libibverbs`] describes. [`objects`] serves the
//! control verbs through a back end, and [`datapath`] posts and polls on the back end's rings.
//! [`hooks`] makes the built-in device appear where libibverbs and librdmacm look for one.

mod boundary;
mod datapath;
mod driver;
mod fork;
mod hooks;
mod libibverbs;
mod log;
mod objects;

use driver::register;
