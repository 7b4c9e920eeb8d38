//! The guarded routines for AArch64.

use std::arch::{asm, global_asm};

global_asm!(include_str!("aarch64.s"), options(raw));

pub use copy as copy_past_cache;

/// Copies `len` bytes. Returns 0, or 1 after a fault.
///
/// # Safety
/// Whatever is mapped at `to` must be ours to overwrite.
#[inline]
pub unsafe fn copy(to: *mut u8, from: *const u8, len: usize) -> u32 {
    // SAFETY: the caller vouches for the ranges.
    unsafe { super::ferroce_guarded_copy(to, from, len) }
}

/// A number that no other running thread has.
#[inline]
pub fn thread_pointer() -> usize {
    let pointer;
    // SAFETY: reads a register that user space may always read.
    unsafe {
        asm!("mrs {}, tpidr_el0", out(reg) pointer, options(nostack, pure, nomem, preserves_flags));
    }
    pointer
}

pub fn program_counter(context: &mut libc::ucontext_t) -> &mut libc::c_ulonglong {
    &mut context.uc_mcontext.pc
}
