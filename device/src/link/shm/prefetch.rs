//! Asks for a ring's cache lines ahead of their use. Locks order every later load, so without this
//! each line of a stream would be waited for in turn.

#![allow(unsafe_code)]

use std::arch::asm;

macro_rules! prefetch {
    ($place:expr, x86_64: $x86_64:literal, aarch64: $aarch64:literal) => {
        // SAFETY: a prefetch changes nothing, and cannot fault.
        unsafe {
            #[cfg(target_arch = "x86_64")]
            asm!($x86_64, in(reg) $place, options(nostack, readonly, preserves_flags));
            #[cfg(target_arch = "aarch64")]
            asm!($aarch64, in(reg) $place, options(nostack, readonly, preserves_flags));
        }
    };
}

#[inline(always)]
pub fn for_reading<T>(place: *const T) {
    prefetch!(place, x86_64: "prefetcht0 [{}]", aarch64: "prfm pldl1keep, [{}]");
}

#[inline(always)]
pub fn for_writing<T>(place: *const T) {
    prefetch!(place, x86_64: "prefetchw [{}]", aarch64: "prfm pstl1keep, [{}]");
}
