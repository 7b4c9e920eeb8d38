//! Tells what this process made from what it inherited.
//!
//! A forked child shares the parent's rings and kernel objects, so it must not use or destroy them.

use std::sync::atomic::{AtomicU32, Ordering};

/// Counts the forks that led to this process, from one; zero is never current.
static GENERATION: AtomicU32 = AtomicU32::new(1);

#[inline(always)]
pub fn generation() -> u32 {
    GENERATION.load(Ordering::Relaxed)
}

pub fn watch() {
    extern "C" fn in_child() {
        GENERATION.fetch_add(1, Ordering::Relaxed);
    }
    // SAFETY: the handler is async-signal-safe, and the library is never unloaded.
    unsafe { libc::pthread_atfork(None, None, Some(in_child)) };
}
