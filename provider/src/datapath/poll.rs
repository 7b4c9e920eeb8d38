//! `ibv_poll_cq`.

use std::ffi::c_int;

use kernel_abi::kernel::Repair;
use kernel_abi::lock::SpinGuard;
use kernel_abi::ring::Consumer;
use kernel_abi::rxe::{Cqe, Wc};

use crate::boundary::guard;
use crate::objects::Cq;

/// Returns the number of completions, or a negative errno.
///
/// Whatever calls other code is left to a function of its own, so that this one saves no register.
/// Each of them needs `out` to have room for `most` completions, as the program promises.
pub unsafe extern "C" fn poll_cq(cq: &Cq, most: c_int, out: *mut Wc) -> c_int {
    let Some(ring) = cq.ring.try_lock() else {
        std::hint::cold_path();
        // SAFETY: see above.
        return unsafe { poll_contended(cq, most, out) };
    };
    // SAFETY: see above.
    unsafe {
        match take(cq, ring, most, out) {
            count if cq.progress.is_none() => count,
            0 => poll_after_progress(cq, most, out),
            count => note_poll(cq, count),
        }
    }
}

#[inline(never)]
unsafe extern "C" fn poll_contended(cq: &Cq, most: c_int, out: *mut Wc) -> c_int {
    // SAFETY: as for `poll_cq`.
    unsafe {
        match poll_waiting(cq, most, out) {
            0 => poll_after_progress(cq, most, out),
            count => count,
        }
    }
}

#[inline(never)]
extern "C" fn note_poll(cq: &Cq, count: c_int) -> c_int {
    guard((), || cq.progress.iter().for_each(|device| device.note_poll()));
    count
}

/// Gives a device that works in the polling thread a turn, and looks again.
#[inline(never)]
unsafe extern "C" fn poll_after_progress(cq: &Cq, most: c_int, out: *mut Wc) -> c_int {
    guard((), || cq.progress.iter().for_each(|device| device.progress()));
    // SAFETY: as for `poll_cq`.
    unsafe { poll_waiting(cq, most, out) }
}

#[inline(never)]
unsafe extern "C" fn poll_waiting(cq: &Cq, most: c_int, out: *mut Wc) -> c_int {
    match cq.ring.lock() {
        // SAFETY: as for `poll_cq`.
        Ok(ring) => unsafe { take(cq, ring, most, out) },
        Err(refusal) => -refusal.report("ibv_poll_cq", None),
    }
}

/// Copies completions out, unlocks, and repairs those of the kernel.
///
/// # Safety
/// `out` must have room for `most` completions.
#[inline(always)]
unsafe fn take(cq: &Cq, mut ring: SpinGuard<Consumer<Cqe>>, most: c_int, out: *mut Wc) -> c_int {
    let (most, mut next, mut unusual) = (most.max(0) as u32, out, false);
    // SAFETY: by the caller's guarantee.
    let mut copy = |cqe: &Cqe| unsafe {
        next.write(cqe.wc);
        next = next.add(1);
        &mut *next.sub(1)
    };
    if cq.repair.is_none() {
        return ring.take(most, |cqe| _ = copy(cqe)) as c_int;
    }
    let count = ring.take(most, |cqe| unusual |= Repair::begin(copy(cqe))) as c_int;
    drop(ring);
    // SAFETY: that many have just been written.
    if unusual { unsafe { finish_repairs(cq, count, out) } } else { count }
}

/// # Safety
/// `first` must point to `count` completions.
#[cold]
#[inline(never)]
pub(super) unsafe extern "C" fn finish_repairs(cq: &Cq, count: c_int, first: *mut Wc) -> c_int {
    // SAFETY: by the caller's guarantee.
    let completions = unsafe { std::slice::from_raw_parts_mut(first, count as usize) };
    if let Some(repair) = &cq.repair {
        guard((), || completions.iter_mut().for_each(|wc| repair.finish(wc)));
    }
    count
}
