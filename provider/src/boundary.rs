//! The edge of every entry point: results in C's conventions, and no panic across it.
//!
//! Entry points take references where verbs requires a valid pointer, and raw pointers where a
//! field is optional or a value is an array.

use std::ffi::c_int;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr::NonNull;

use kernel_abi::{Errno, Result};

/// Logs why a call is refused, and gives the error: `refuse!(INVAL, "why")`.
macro_rules! refuse {
    ($errno:ident, $($why:tt)+) => {{
        tracing::warn!($($why)+);
        kernel_abi::Errno::$errno
    }};
}
pub(crate) use refuse;

/// Runs `body`, with `fallback` as the result if it panics.
#[inline(always)]
pub fn guard<T>(fallback: T, body: impl FnOnce() -> T) -> T {
    catch_unwind(AssertUnwindSafe(body)).unwrap_or(fallback)
}

/// For verbs that return zero or a positive errno, which is also left in `errno`.
pub fn status(body: impl FnOnce() -> Result<()>) -> c_int {
    guard(Err(Errno::IO), body).map_or_else(set_errno, |()| 0)
}

/// For verbs that return an object, or NULL with `errno` set.
pub fn object<T>(body: impl FnOnce() -> Result<NonNull<T>>) -> Option<NonNull<T>> {
    guard(Err(Errno::IO), body).map_err(set_errno).ok()
}

pub fn set_errno(errno: Errno) -> c_int {
    // SAFETY: libc returns the calling thread's errno, which lives as long as the thread.
    unsafe { *libc::__errno_location() = errno.raw_os_error() };
    errno.raw_os_error()
}

/// A C array, whose pointer may be anything when it is empty.
///
/// # Safety
/// Otherwise `first` must point to `count` elements that stay unchanged for `'a`.
#[inline(always)]
pub unsafe fn array<'a, T>(first: *const T, count: usize) -> &'a [T] {
    // SAFETY: by the caller's guarantee.
    if count == 0 { &[] } else { unsafe { std::slice::from_raw_parts(first, count) } }
}

/// Refuses a `comp_mask` or flags word that has bits outside `known`.
pub fn check_mask(what: &str, mask: impl Into<u64>, known: impl Into<u64>) -> Result<()> {
    match mask.into() & !known.into() {
        0 => Ok(()),
        unknown => Err(refuse!(OPNOTSUPP, "{what} has the unsupported bits {unknown:#x}")),
    }
}
