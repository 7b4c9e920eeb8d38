//! The extended polling interface.
//!
//! A successful `start_poll` keeps the queue locked until `end_poll`, whatever `next_poll` returns.
//! The other functions may be called only in between.

use std::ffi::c_int;
use std::mem::{self, ManuallyDrop};
use std::ptr;
use std::time::SystemTime;

use kernel_abi::kernel::Repair;
use kernel_abi::ring::Consumer;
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

/// Makes the oldest completion the current one, or gives `ENOENT`.
#[inline(always)]
fn step(cq: &Cq, ring: &mut Consumer<Cqe>) -> c_int {
    // SAFETY: only the thread that holds the queue's lock uses `current`.
    let current = unsafe { &mut *cq.current.as_ptr() };
    if ring.peek(0).is_none() {
        return libc::ENOENT;
    }
    ring.take(1, |cqe| *current = *cqe);
    cq.ibv.wr_id.set(current.wc.wr_id);
    cq.ibv.status.set(current.wc.status);
    if cq.repair.is_some() && Repair::begin(&mut current.wc) {
        // SAFETY: there is one completion.
        unsafe { finish_repairs(cq, 1, &mut current.wc) };
    }
    0
}

extern "C" fn start_poll(cq: &Cq) -> c_int {
    guard(libc::EIO, || match drive_device(cq, 1) {
        Ok(Some(mut ring)) => {
            let found = step(cq, &mut ring);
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
    // SAFETY: `start_poll` locked the queue for this thread.
    step(cq, &mut *unsafe { cq.ring.resume() })
}

unsafe extern "C" fn end_poll(cq: &Cq) {
    // SAFETY: `start_poll` locked the queue for this thread.
    drop(ManuallyDrop::into_inner(unsafe { cq.ring.resume() }));
}

macro_rules! accessors {
    ($($field:ident: $type:ty),+) => {$(
        extern "C" fn $field(cq: &Cq) -> $type {
            cq.current.get().wc.$field as $type
        }
    )+};
}

accessors!(opcode: u32, vendor_err: u32, byte_len: u32, immediate: u32, qp_num: u32, src_qp: u32);
accessors!(wc_flags: u32, slid: u32, sl: u8, dlid_path_bits: u8);

extern "C" fn timestamp(cq: &Cq) -> u64 {
    cq.current.get().timestamp
}

/// The time of day, less the completion's age on the device's clock.
extern "C" fn wallclock_ns(cq: &Cq) -> u64 {
    guard(0, || {
        let device_now = cq.remote.session.backend.clock().unwrap_or_default().as_nanos() as u64;
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as u64;
        now.wrapping_sub(device_now.wrapping_sub(timestamp(cq)))
    })
}
