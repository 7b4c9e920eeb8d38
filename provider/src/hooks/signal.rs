//! Keeps the fault guard in front of SIGSEGV and SIGBUS handlers that the program installs later.

use std::ffi::c_int;

use device::memory::guard::exchange_action;
use libc::{SA_NODEFER, SA_RESETHAND, SA_RESTART, sighandler_t};

interpose! {
    fn [sigaction](number: c_int, new: *const libc::sigaction, old: *mut libc::sigaction) -> c_int =
        |next| match exchange_action(number, new.as_ref().copied()) {
            Some(action) => {
                if let Some(old) = old.as_mut() {
                    *old = action;
                }
                0
            }
            None => next(number, new, old),
        };

    fn [signal, bsd_signal](number: c_int, handler: sighandler_t) -> sighandler_t =
        |next| exchange_handler(number, handler, SA_RESTART)
            .unwrap_or_else(|| next(number, handler));

    // What `signal` means in strict ISO C.
    fn [sysv_signal, __sysv_signal](number: c_int, handler: sighandler_t) -> sighandler_t =
        |next| exchange_handler(number, handler, SA_RESETHAND | SA_NODEFER)
            .unwrap_or_else(|| next(number, handler));
}

/// # Safety
/// As for `signal`.
unsafe fn exchange_handler(
    number: c_int,
    handler: sighandler_t,
    flags: c_int,
) -> Option<sighandler_t> {
    if handler == libc::SIG_ERR {
        return None;
    }
    // SAFETY: all zeros is a valid action with an empty mask, and the caller vouches for the handler.
    let old = unsafe {
        let new = libc::sigaction { sa_sigaction: handler, sa_flags: flags, ..std::mem::zeroed() };
        exchange_action(number, Some(new))?
    };
    Some(old.sa_sigaction)
}
