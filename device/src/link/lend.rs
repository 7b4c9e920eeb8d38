//! Lets a packet in our own buffers pass through the routines that copy registered memory.

#![allow(unsafe_code)]

use crate::memory::Span;

/// `read` must neither write to the span nor keep it.
#[inline]
pub fn lend<R>(bytes: &[u8], read: impl FnOnce(Span) -> R) -> R {
    // SAFETY: the bytes are borrowed for the whole call, and only read.
    read(unsafe { Span::from_raw(bytes.as_ptr().cast_mut(), bytes.len()) })
}

/// `fill` must not keep the span.
#[inline]
pub fn lend_mut<R>(bytes: &mut [u8], fill: impl FnOnce(Span) -> R) -> R {
    // SAFETY: the bytes are borrowed exclusively for the whole call, and not used otherwise.
    fill(unsafe { Span::from_raw(bytes.as_mut_ptr(), bytes.len()) })
}
