//! The guarded routines for x86-64.

use std::arch::{asm, global_asm, is_x86_feature_detected};

use super::ferroce_guarded_copy;

global_asm!(include_str!("x86_64.s"), options(raw));

/// Shorter copies are a few plain moves.
const SHORTEST_LOOP: usize = 65;
/// From this length on, a CPU with a fast `rep movsb` takes whole cache lines without first reading
/// them. That is four times as fast into a ring whose reader shares no cache with the writer.
const SHORTEST_STRING: usize = 4096;

unsafe extern "C" {
    fn ferroce_guarded_copy_words(to: *mut u8, from: *const u8, len: usize) -> u32;
    fn ferroce_guarded_copy_avx2(to: *mut u8, from: *const u8, len: usize) -> u32;
    #[link_name = "ferroce_guarded_copy_past_cache"]
    pub fn copy_past_cache(to: *mut u8, from: *const u8, len: usize) -> u32;
}

/// Copies `len` bytes. Returns 0, or 1 after a fault.
///
/// # Safety
/// Whatever is mapped at `to` must be ours to overwrite.
#[inline(always)]
pub unsafe fn copy(to: *mut u8, from: *const u8, len: usize) -> u32 {
    // SAFETY: the caller vouches for the ranges; the length and the CPU suit the routine chosen.
    unsafe {
        if len < SHORTEST_LOOP || len >= SHORTEST_STRING && is_x86_feature_detected!("ermsb") {
            ferroce_guarded_copy(to, from, len)
        } else if is_x86_feature_detected!("avx2") {
            ferroce_guarded_copy_avx2(to, from, len)
        } else {
            ferroce_guarded_copy_words(to, from, len)
        }
    }
}

/// A number that no other running thread has.
#[inline]
pub fn thread_pointer() -> usize {
    let pointer;
    // SAFETY: the TLS ABI keeps the thread pointer readable at this address.
    unsafe {
        asm!("mov {}, fs:0", out(reg) pointer, options(nostack, pure, nomem, preserves_flags))
    };
    pointer
}

pub fn program_counter(context: &mut libc::ucontext_t) -> &mut libc::greg_t {
    &mut context.uc_mcontext.gregs[libc::REG_RIP as usize]
}
