//! The extended polling interface.
//!
//! A successful `start_poll` keeps the queue locked until `end_poll`, whatever `next_poll` returns.
//! The other functions may be called only in between.

use std::ffi::c_int;
use std::hint::black_box;
use std::mem::{self, ManuallyDrop};
use std::ptr;
use std::time::SystemTime;

use kernel_abi::kernel::Repair;
use kernel_abi::ring::Slot;
use kernel_abi::rxe::Cqe;

use super::poll::{drive_device, finish_repairs};
use crate::boundary::guard;
use crate::libibverbs::Op;
use crate::objects::Cq;

/// The tail of `ibv_cq_ex`. The gaps are fields that creation refuses.
pub fn functions() -> [Op; 18] {
    let refused = ptr::null();
    [
        start_poll as Op,
        next_poll as Op,
        end_poll as Op,
        opcode as Op,
        vendor_err as Op,
        byte_len as Op,
        immediate as Op,
        qp_num as Op,
        src_qp as Op,
        wc_flags as Op,
        slid as Op,
        sl as Op,
        dlid_path_bits as Op,
        timestamp as Op,
        refused,
        refused,
        refused,
        wallclock_ns as Op,
    ]
}

/// Makes the oldest completion the current one, leaving it in the ring, or gives `ENOENT`.
#[inline(always)]
fn step(cq: &Cq, oldest: Option<Slot<Cqe>>) -> c_int {
    let Some(Slot { entry, .. }) = oldest else { return libc::ENOENT };
    cq.current.set(entry);
    cq.ibv.wr_id.set(entry.wc.wr_id);
    cq.ibv.status.set(entry.wc.status);
    if Repair::needs_look_up(&entry.wc) && cq.repair.is_some() { repair_current(cq) } else { 0 }
}

/// Makes a repaired copy of the current completion the current one.
#[cold]
#[inline(never)]
extern "C" fn repair_current(cq: &Cq) -> c_int {
    let mut cqe = *current(cq);
    // SAFETY: there is one completion.
    unsafe { finish_repairs(cq, 1, &mut cqe.wc) };
    cq.repaired.set(cqe);
    cq.current.set(cq.repaired.as_ptr());
    black_box(0)
}

fn current(cq: &Cq) -> &Cqe {
    // SAFETY: `step` pointed it at an entry that stays as it is until the next step or the end.
    unsafe { &*cq.current.get() }
}

extern "C" fn start_poll(cq: &Cq) -> c_int {
    guard(libc::EIO, || match drive_device(cq, 1) {
        Ok(Some(mut ring)) => {
            let found = step(cq, ring.start_walk());
            if found == 0 {
                mem::forget(ring);
            }
            found
        }
        Ok(None) => libc::ENOENT,
        Err(refusal) => refusal.report("ibv_start_poll", None),
    })
}

unsafe extern "C" fn next_poll(cq: &Cq) -> c_int {
    // SAFETY: `start_poll` locked the queue for this thread, and began the walk.
    unsafe { step(cq, cq.ring.resume().step()) }
}

/// After `ENOENT` the ring knows of no entry, so none is given back.
unsafe extern "C" fn end_poll(cq: &Cq) {
    // SAFETY: `start_poll` locked the queue for this thread.
    ManuallyDrop::into_inner(unsafe { cq.ring.resume() }).advance(1);
}

macro_rules! accessors {
    ($($field:ident: $type:ty),+) => {$(
        extern "C" fn $field(cq: &Cq) -> $type {
            current(cq).wc.$field as $type
        }
    )+};
}

accessors!(opcode: u32, vendor_err: u32, byte_len: u32, immediate: u32, qp_num: u32, src_qp: u32);
accessors!(slid: u32, sl: u8, dlid_path_bits: u8);

extern "C" fn wc_flags(cq: &Cq) -> u32 {
    let wc = &current(cq).wc;
    if cq.repair.is_some() { Repair::flags(wc) } else { wc.wc_flags }
}

extern "C" fn timestamp(cq: &Cq) -> u64 {
    current(cq).timestamp
}

/// The time of day, less the completion's age on the device's clock.
extern "C" fn wallclock_ns(cq: &Cq) -> u64 {
    guard(0, || {
        let device_now = cq.remote.session.backend.clock().unwrap_or_default().as_nanos() as u64;
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as u64;
        now.wrapping_sub(device_now.wrapping_sub(timestamp(cq)))
    })
}
