//! `ibv_poll_cq`.
//!
//! Taking no completion or one is straight-line code. Loops and calls into the device are in
//! functions of their own, reached by tail calls, so that the usual poll saves no register. (Those
//! that hand a count back hide it from the compiler, which would otherwise keep it across the call.)
//! In all of them `out` must have room for `most` or `count` completions, as the program promises.

use std::ffi::c_int;
use std::hint::black_box;
use std::mem::{self, ManuallyDrop};
use std::sync::atomic::Ordering::Relaxed;

use kernel_abi::kernel::Repair;
use kernel_abi::lock::SpinGuard;
use kernel_abi::ring::Consumer;
use kernel_abi::rxe::{Cqe, Wc};

use super::refusal::Refusal;
use crate::boundary::guard;
use crate::objects::Cq;

type Locked<'a> = SpinGuard<'a, Consumer<Cqe>>;

/// Returns the number of completions, or a negative errno.
pub unsafe extern "C" fn poll_cq(cq: &Cq, most: c_int, out: *mut Wc) -> c_int {
    // SAFETY: `out` is as the module says.
    unsafe {
        if cq.progress.is_some() {
            return drive_and_poll(cq, most, out);
        }
        match cq.ring.try_lock() {
            Some(ring) => poll(cq, ring, most, out),
            None => lock_and_poll(cq, most, out),
        }
    }
}

#[inline(never)]
unsafe extern "C" fn lock_and_poll(cq: &Cq, most: c_int, out: *mut Wc) -> c_int {
    match cq.ring.lock() {
        // SAFETY: `out` is as the module says.
        Ok(ring) => unsafe { poll(cq, ring, most, out) },
        Err(refusal) => -refusal.report("ibv_poll_cq", None),
    }
}

#[inline(never)]
unsafe extern "C" fn drive_and_poll(cq: &Cq, most: c_int, out: *mut Wc) -> c_int {
    match drive_device(cq, most.max(0) as u32) {
        // SAFETY: `out` is as the module says.
        Ok(Some(ring)) => unsafe { poll(cq, ring, most, out) },
        Ok(None) => 0,
        Err(refusal) => -refusal.report("ibv_poll_cq", None),
    }
}

/// Gives a device that works in the polling thread its turn. Locks the ring unless it is known to
/// be empty; the caller must then take `wanted` completions, or all.
#[inline(always)]
pub(super) fn drive_device(cq: &Cq, wanted: u32) -> Result<Option<Locked<'_>>, Refusal> {
    let Some(device) = cq.progress.as_ref().filter(|_| cq.ring.is_usable()) else {
        return cq.ring.lock().map(Some);
    };
    loop {
        let drained_at = cq.drained_at.load(Relaxed);
        let pushed = guard(drained_at, || device.progress(drained_at));
        if pushed == drained_at {
            return Ok(None);
        }
        let mut ring = cq.ring.lock()?;
        let waiting = ring.refresh();
        if waiting <= wanted {
            cq.drained_at.store(pushed, Relaxed);
        }
        // If it was emptied some other way, the device has not had its turn yet.
        if waiting > 0 {
            return Ok(Some(ring));
        }
    }
}

#[inline(always)]
unsafe fn poll(cq: &Cq, mut ring: Locked, most: c_int, out: *mut Wc) -> c_int {
    let waiting = ring.refresh();
    // SAFETY: `out` is as the module says, and the lock passes to `deliver_many`.
    unsafe {
        if waiting == 0 || most <= 0 {
            return 0;
        }
        if waiting == 1 || most == 1 {
            return deliver(cq, ring, 1, out);
        }
        mem::forget(ring);
        deliver_many(cq, waiting.min(most as u32), out)
    }
}

/// Takes over the queue's lock from the caller.
#[inline(never)]
unsafe extern "C" fn deliver_many(cq: &Cq, count: u32, out: *mut Wc) -> c_int {
    // SAFETY: the caller has forgotten its guard, and `out` is as the module says.
    unsafe { deliver(cq, ManuallyDrop::into_inner(cq.ring.resume()), count, out) }
}

/// Copies `count` waiting completions out, unlocks, and repairs those of the kernel.
#[inline(always)]
unsafe fn deliver(cq: &Cq, mut ring: Locked, count: u32, out: *mut Wc) -> c_int {
    let mut next = out;
    // SAFETY: `out` is as the module says.
    ring.take(count, |cqe| unsafe {
        next.write(cqe.wc);
        next = next.add(1);
    });
    drop(ring);
    if cq.repair.is_none() {
        return count as c_int;
    }
    // SAFETY: that many have just been written.
    unsafe {
        let mut unusual = false;
        for wc in std::slice::from_raw_parts_mut(out, count as usize) {
            unusual |= Repair::needs_look_up(wc);
            if wc.wc_flags != 0 {
                wc.wc_flags = Repair::flags(wc);
            }
        }
        if unusual { finish_repairs(cq, count as c_int, out) } else { count as c_int }
    }
}

/// # Safety
/// `first` must point to `count` completions.
#[cold]
#[inline(never)]
pub(super) unsafe extern "C" fn finish_repairs(cq: &Cq, count: c_int, first: *mut Wc) -> c_int {
    // SAFETY: by the caller's guarantee.
    let completions = unsafe { std::slice::from_raw_parts_mut(first, count as usize) };
    if let Some(repair) = &cq.repair {
        guard((), || completions.iter_mut().for_each(|wc| repair.look_up(wc)));
    }
    black_box(count)
}
