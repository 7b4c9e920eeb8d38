//! Memory accesses that survive an unmapped or protected page.
//!
//! The accesses are leaf routines in assembly that leave the stack alone. When one faults, the
//! handler finds the program counter among them and resumes at a stub that returns 1. So an access
//! that succeeds pays nothing.

#![allow(unsafe_code)]

#[cfg_attr(target_arch = "aarch64", path = "aarch64.rs")]
#[cfg_attr(target_arch = "x86_64", path = "x86_64.rs")]
mod arch;
mod handler;

pub(super) use arch::{copy, copy_past_cache, thread_pointer};
pub use handler::exchange_action;
pub(super) use handler::{install, unblock_in_this_thread};

/// [`copy_past_cache`] takes multiples of this, to an address that is one too.
pub(super) const LINE: usize = 64;

// Each routine returns 0, or 1 after a fault.
unsafe extern "C" {
    /// Copies 1, 2, 4 or 8 bytes in one store, after all earlier stores. `to` is aligned to `len`.
    pub(super) fn ferroce_guarded_publish(to: *mut u8, from: *const u8, len: usize) -> u32;
    pub(super) fn ferroce_guarded_fetch_add(word: *mut u8, add: u64, old: &mut u64) -> u32;
    pub(super) fn ferroce_guarded_compare_swap(
        word: *mut u8,
        compare: u64,
        swap: u64,
        old: &mut u64,
    ) -> u32;

    /// The first of the routines.
    fn ferroce_guarded_copy(to: *mut u8, from: *const u8, len: usize) -> u32;
    /// The stub, which follows the last of them.
    fn ferroce_guarded_fault() -> u32;
}

/// Where to resume after a fault at `pc`, if that is in one of the routines.
fn recovery_point(pc: usize) -> Option<usize> {
    let first = ferroce_guarded_copy as *const () as usize;
    let stub = ferroce_guarded_fault as *const () as usize;
    (first..stub).contains(&pc).then_some(stub)
}
