//! The libc functions that we stand in front of, so that stock libibverbs and librdmacm find the
//! built-in device in their usual way.
//!
//! A hook first decides, without a lock or an allocation, whether the call is about one of our
//! paths or descriptors, and otherwise hands it to libc. Thread cancellation unwinds through that
//! hand-over, so no hook holds anything to drop there; our own work runs inside [`serve`].

#[macro_use]
mod interpose;

mod descriptors;
mod directories;
mod metadata;
mod netlink;
mod open;
mod paths;
mod signal;
mod uverbs;
mod view;
mod working_directory;

use std::ffi::c_int;
use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

/// The built-in device's name in `/dev/infiniband`, by which the provider knows it.
pub const DEVICE_NODE: &str = "uverbs_ferroce";

/// Whether this launch selects the built-in device. Async-signal-safe once the library is loaded.
#[inline]
pub fn active() -> bool {
    const UNDECIDED: u8 = 2;
    static ACTIVE: AtomicU8 = AtomicU8::new(UNDECIDED);

    #[cold]
    fn decide() -> bool {
        // SAFETY: the name ends in a NUL, and so does any value.
        let selected = unsafe {
            let value = libc::getenv(device::port::DEVICE_VARIABLE.as_ptr());
            !value.is_null() && *value != 0
        };
        ACTIVE.store(selected.into(), Relaxed);
        selected
    }

    match ACTIVE.load(Relaxed) {
        UNDECIDED => decide(),
        decided => decided != 0,
    }
}

on_load!({
    if active() {
        working_directory::inherit();
    }
});

/// What a libc function returns, beside `errno`, when it fails.
trait Outcome: Copy + PartialEq {
    const FAILURE: Self;
}

impl Outcome for c_int {
    const FAILURE: Self = -1;
}

impl Outcome for isize {
    const FAILURE: Self = -1;
}

impl<T> Outcome for *mut T {
    const FAILURE: Self = std::ptr::null_mut();
}

/// Runs our own answer to a call, shielded from cancellation, and keeps panics from C.
fn serve<T: Outcome>(answer: impl FnOnce() -> io::Result<T>) -> T {
    unsafe extern "C" {
        fn pthread_setcancelstate(state: c_int, previous: *mut c_int) -> c_int;
    }
    const PTHREAD_CANCEL_DISABLE: c_int = 1;

    let errno_before = errno();
    let mut state = 0;
    // SAFETY: `state` is writable.
    unsafe { pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &raw mut state) };
    let (outcome, errno_after) = match catch_unwind(AssertUnwindSafe(answer)) {
        Ok(Ok(outcome)) => (outcome, errno_before),
        Ok(Err(error)) => (T::FAILURE, error.raw_os_error().unwrap_or(libc::EIO)),
        Err(_) => (T::FAILURE, libc::EIO),
    };
    // SAFETY: `state` is what the call above found.
    unsafe { pthread_setcancelstate(state, &raw mut state) };
    set_errno(errno_after);
    outcome
}

fn errno() -> c_int {
    // SAFETY: every thread has an `errno`.
    unsafe { *libc::__errno_location() }
}

fn set_errno(value: c_int) {
    // SAFETY: every thread has an `errno`.
    unsafe { *libc::__errno_location() = value }
}

fn fail<T: Outcome>(errno: c_int) -> T {
    set_errno(errno);
    T::FAILURE
}
