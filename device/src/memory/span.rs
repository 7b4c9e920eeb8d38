//! Ranges of memory that others may change or unmap, and the operations on them.

#![allow(unsafe_code)]

use std::hint::black_box;
use std::ptr;

use super::dma_buf::{Direction, Exporter};
use super::guard;

/// Each copy past the cache ends by waiting for memory.
const SHORTEST_UNCACHED: usize = 2048;

/// The memory was unmapped, protected or cut off from its file, or an atomic was misaligned.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the registered memory is no longer mapped with the rights that the access needs")]
pub struct Fault;

/// What an access needs besides loads and stores: a constant, or a pointer to an [`Exporter`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Kind(usize);

impl Kind {
    pub const PLAIN: Self = Self(0);
    /// The null region: reads as zeros and discards writes.
    pub const NULL: Self = Self(1);
    /// Plain memory that is best written past the cache.
    const UNCACHED: Self = Self(2);

    pub fn dma_buf(exporter: &Exporter) -> Self {
        Self(ptr::from_ref(exporter).expose_provenance())
    }

    fn exporter(&self) -> Option<&Exporter> {
        // SAFETY: the region owns the exporter, and `Retired` keeps it for as long as a span of
        // that region may be in use.
        (self.0 > Self::UNCACHED.0).then(|| unsafe { &*ptr::with_exposed_provenance(self.0) })
    }
}

/// Checked bytes. One that came from a key is good until the lane's lock is released; it is not
/// `Send`, so it cannot be kept in the lane.
#[derive(Clone, Copy, Debug)]
pub struct Span {
    start: *mut u8,
    len: usize,
    kind: Kind,
}

impl Span {
    pub const EMPTY: Self = Self { start: ptr::dangling_mut(), len: 0, kind: Kind::PLAIN };

    /// Memory of our own, such as a piece of a ring.
    ///
    /// # Safety
    /// While the span is in use the bytes must stay mapped, and no reference may cover them,
    /// except a shared one if the span is only read.
    #[inline]
    pub const unsafe fn from_raw(start: *mut u8, len: usize) -> Self {
        Self { start, len, kind: Kind::PLAIN }
    }

    /// Bytes that a region or device memory has set aside for the device.
    #[inline]
    pub(super) fn granted(address: u64, len: usize, kind: Kind) -> Self {
        Self { start: ptr::with_exposed_provenance_mut(address as usize), len, kind }
    }

    #[inline]
    pub fn len(self) -> usize {
        self.len
    }

    #[inline]
    pub fn is_empty(self) -> bool {
        self.len == 0
    }

    /// A part of the span. Panics if it does not lie within.
    #[inline(always)]
    pub fn slice(self, offset: usize, len: usize) -> Self {
        assert!(offset <= self.len && len <= self.len - offset);
        Self { start: self.start.wrapping_add(offset), len, ..self }
    }

    /// The same bytes, which [`copy`] writes straight to memory if `bypasses` and they are plain.
    #[inline(always)]
    pub fn bypassing_cache(self, bypasses: bool) -> Self {
        if bypasses && self.kind == Kind::PLAIN {
            Self { kind: Kind::UNCACHED, ..self }
        } else {
            self
        }
    }

    /// For a system call, if plain loads and stores are all that the bytes need.
    pub fn as_plain_iovec(self) -> Option<libc::iovec> {
        let iovec = libc::iovec { iov_base: self.start.cast(), iov_len: self.len };
        (self.kind == Kind::PLAIN).then_some(iovec)
    }

    /// Fills `bytes`, which is as long as the span.
    #[inline]
    pub fn read(self, bytes: &mut [u8]) -> Result<(), Fault> {
        copy(Self { start: bytes.as_mut_ptr(), len: bytes.len(), kind: Kind::PLAIN }, self)
    }

    /// Stores `bytes`, which is as long as the span.
    #[inline]
    pub fn write(self, bytes: &[u8]) -> Result<(), Fault> {
        copy(self, Self::source(bytes))
    }

    /// [`Self::write`] with the order of [`copy_last_byte_last`].
    #[inline]
    pub fn write_last_byte_last(self, bytes: &[u8]) -> Result<(), Fault> {
        copy_last_byte_last(self, Self::source(bytes))
    }

    /// Adds to an aligned word of 8 bytes, and returns its old value.
    pub fn fetch_add(self, add: u64) -> Result<u64, Fault> {
        // SAFETY: `update` passes an aligned word of the span.
        self.update(|word, old| unsafe { guard::ferroce_guarded_fetch_add(word, add, old) })
    }

    /// Replaces an aligned word of 8 bytes if it holds `compare`, and returns its old value.
    pub fn compare_swap(self, compare: u64, swap: u64) -> Result<u64, Fault> {
        // SAFETY: `update` passes an aligned word of the span.
        self.update(|word, old| unsafe {
            guard::ferroce_guarded_compare_swap(word, compare, swap, old)
        })
    }

    /// Stores an aligned word of 8 bytes in one piece, after all earlier writes.
    pub fn store_u64(self, value: u64) -> Result<(), Fault> {
        let bytes = value.to_ne_bytes();
        // SAFETY: `update` passes an aligned word of the span, and `bytes` is as long.
        self.update(|word, _| unsafe { guard::ferroce_guarded_publish(word, bytes.as_ptr(), 8) })
            .map(drop)
    }

    #[inline]
    fn source(bytes: &[u8]) -> Self {
        Self { start: bytes.as_ptr().cast_mut(), len: bytes.len(), kind: Kind::PLAIN }
    }

    fn update(self, routine: impl FnOnce(*mut u8, &mut u64) -> u32) -> Result<u64, Fault> {
        if self.len != 8 || !self.start.cast::<u64>().is_aligned() {
            return Err(Fault);
        }
        let mut old = 0;
        if self.kind != Kind::NULL {
            self.bracketed(Direction::Both, || outcome(routine(self.start, &mut old)))?;
        }
        Ok(old)
    }

    fn bracketed(
        self,
        direction: Direction,
        access: impl FnOnce() -> Result<(), Fault>,
    ) -> Result<(), Fault> {
        match self.kind.exporter() {
            Some(exporter) => exporter.with_cpu_access(direction, access),
            None => access(),
        }
    }
}

/// Copies between spans of one length. After a fault, any part of the data may have arrived.
#[inline(always)]
pub fn copy(to: Span, from: Span) -> Result<(), Fault> {
    transfer::<false>(to, from)
}

/// [`copy`] for the end of a WRITE, on which programs poll. The last byte lands after all the
/// others and exactly once, in one store with the rest of its aligned word.
#[inline(always)]
pub fn copy_last_byte_last(to: Span, from: Span) -> Result<(), Fault> {
    transfer::<true>(to, from)
}

#[inline(always)]
fn transfer<const IN_ORDER: bool>(to: Span, from: Span) -> Result<(), Fault> {
    assert!(to.len == from.len);
    if to.kind != Kind::PLAIN || from.kind != Kind::PLAIN {
        let routine = if IN_ORDER { copy_in_order } else { copy_as_advised };
        // Copies, so that the spans can otherwise stay in registers.
        transfer_special(black_box(to), black_box(from), routine)
    } else if IN_ORDER {
        copy_in_order(to, from.start)
    } else {
        copy_in_any_order(to, from.start)
    }
}

#[cold]
fn transfer_special(
    to: Span,
    from: Span,
    routine: fn(Span, *const u8) -> Result<(), Fault>,
) -> Result<(), Fault> {
    static ZEROS: [u8; 4096] = [0; 4096];

    if to.kind == Kind::NULL {
        return Ok(());
    }
    to.bracketed(Direction::Write, || {
        if from.kind != Kind::NULL {
            return from.bracketed(Direction::Read, || routine(to, from.start));
        }
        (0..to.len).step_by(ZEROS.len()).try_for_each(|offset| {
            routine(to.slice(offset, ZEROS.len().min(to.len - offset)), ZEROS.as_ptr())
        })
    })
}

#[inline(always)]
fn copy_in_any_order(to: Span, from: *const u8) -> Result<(), Fault> {
    // SAFETY: a span's bytes are ours to overwrite, and the source is at least as long.
    outcome(unsafe { guard::copy(to.start, from, to.len) })
}

fn copy_as_advised(to: Span, from: *const u8) -> Result<(), Fault> {
    let head = to.start.addr().wrapping_neg() % guard::LINE;
    if to.kind != Kind::UNCACHED || to.len < head + SHORTEST_UNCACHED {
        return copy_in_any_order(to, from);
    }
    let lines = to.slice(head, (to.len - head) / guard::LINE * guard::LINE);
    let end = head + lines.len;
    copy_in_any_order(to.slice(0, head), from)?;
    // SAFETY: as in `copy_in_any_order`; these are whole, aligned lines, and at least one.
    outcome(unsafe { guard::copy_past_cache(lines.start, from.wrapping_add(head), lines.len) })?;
    copy_in_any_order(to.slice(end, to.len - end), from.wrapping_add(end))
}

/// How many bytes at the end of a WRITE, which is not empty, land last: the widest aligned word.
#[inline(always)]
pub fn final_store_len(address: usize, len: usize) -> usize {
    let end_alignment = (address.wrapping_add(len) | 8).trailing_zeros();
    1 << end_alignment.min(len.ilog2())
}

#[inline(always)]
fn copy_in_order(to: Span, from: *const u8) -> Result<(), Fault> {
    if to.is_empty() {
        return Ok(());
    }
    let last = final_store_len(to.start.addr(), to.len);
    let body = to.len - last;
    if body > 0 {
        copy_in_any_order(Span { len: body, ..to }, from)?;
    }
    // SAFETY: as in `copy_in_any_order`; `last` is a power of two up to 8 that divides the end.
    outcome(unsafe {
        guard::ferroce_guarded_publish(to.start.wrapping_add(body), from.wrapping_add(body), last)
    })
}

#[inline]
fn outcome(faulted: u32) -> Result<(), Fault> {
    if faulted == 0 { Ok(()) } else { Err(Fault) }
}
