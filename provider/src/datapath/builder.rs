//! The `ibv_wr_*` interface. A batch is all or nothing: its first fault is remembered, and
//! `wr_complete` then discards every request of it.
//!
//! Each function but `start` may be called only between `start` and `complete` or `abort`.

use std::ffi::c_int;
use std::mem::{self, ManuallyDrop};
use std::ptr;

use bitflags::bitflags;
use kernel_abi::lock::SpinGuard;
use kernel_abi::rxe::{Atomic, Flush, Rdma};
use kernel_abi::verbs::{MwType, QpType, SendFlags, SendOps, Sge, WrOpcode};
use zerocopy::transmute;

use super::post_send::submit;
use super::refusal::{Refusal, require};
use super::send_entry::{ATOMICS, Entry, INLINABLE, SendQueue};
use crate::boundary::{array, guard};
use crate::libibverbs::private::VERBS_QP_EX;
use crate::libibverbs::public::{ibv_data_buf, ibv_mw_bind_info};
use crate::libibverbs::{Op, Release};
use crate::objects::{Ah, Mw, Qp};

/// Where `wr_atomic_write` and `wr_flush` are in `ibv_qp_ex`, in the releases that have them.
const LATE_BUILDERS: [(usize, WrOpcode); 2] = [(20, WrOpcode::AtomicWrite), (21, WrOpcode::Flush)];

/// `IBV_FLUSH_GLOBAL | IBV_FLUSH_PERSISTENT`, and `IBV_FLUSH_MR`.
const ALL_PLACEMENTS: u8 = 0b11;
const WIDEST_LEVEL: u8 = 1;

/// The tail of an extended queue pair: the functions that `release` has room for, then its mask.
pub fn functions(release: &Release) -> [Op; 24] {
    let all = [
        atomic_cmp_swp as Op,
        atomic_fetch_add as Op,
        bind_mw as Op,
        local_inv as Op,
        rdma_read as Op,
        rdma_write as Op,
        rdma_write_imm as Op,
        send as Op,
        send_imm as Op,
        send_inv as Op,
        send_tso as Op,
        set_ud_addr as Op,
        set_xrc_srqn as Op,
        set_inline_data as Op,
        set_inline_data_list as Op,
        set_sge as Op,
        set_sge_list as Op,
        start as Op,
        complete as Op,
        abort as Op,
        atomic_write as Op,
        flush as Op,
    ];
    let mut tail = [ptr::null(); _];
    tail[..release.builders].copy_from_slice(&all[..release.builders]);
    tail[release.builders] = ptr::without_provenance(VERBS_QP_EX);
    tail
}

/// The operations that `release` has a builder for.
pub fn ops_in(release: &Release) -> SendOps {
    let absent = LATE_BUILDERS.iter().filter(|(slot, _)| *slot >= release.builders);
    absent.fold(SendOps::legal_on(QpType::Rc), |ops, &(_, opcode)| {
        ops.without(SendOps::of(&[opcode]))
    })
}

bitflags! {
    #[derive(Clone, Copy)]
    struct Setters: u8 {
        const SGES = 1;
        const INLINE = 1 << 1;
        const UD_ADDR = 1 << 2;
        const XRC_SRQN = 1 << 3;
    }
}

/// The state between `wr_start` and `wr_complete`.
pub struct Batch {
    fault: Option<Refusal>,
    /// The setters that the newest request can still take, and those that it must get.
    open: Setters,
    owed: Setters,
    /// What every request that leaves this queue pair owes.
    addressing: Setters,
    ops: SendOps,
}

impl Batch {
    pub(super) fn new(qp_type: QpType, ops: SendOps) -> Self {
        let addressing = match qp_type {
            QpType::Ud => Setters::UD_ADDR,
            QpType::XrcSend => Setters::XRC_SRQN,
            _ => Setters::empty(),
        };
        Self { fault: None, open: Setters::empty(), owed: Setters::empty(), addressing, ops }
    }

    #[inline(always)]
    fn reset(&mut self) {
        (self.fault, self.open, self.owed) = (None, Setters::empty(), Setters::empty());
    }

    #[inline(always)]
    fn check_setters_paid(&self) -> Result<(), Refusal> {
        require(self.owed.is_empty(), Refusal::MissingSetter)
    }
}

/// # Safety
/// The calling thread must be inside the queue pair's batch.
#[inline(always)]
unsafe fn resume(qp: &Qp) -> ManuallyDrop<SpinGuard<'_, SendQueue>> {
    // SAFETY: only a queue pair with a send queue gets these functions, and `start` has locked it.
    unsafe { qp.send.as_ref().unwrap_unchecked().resume() }
}

/// Runs one call of a batch, and remembers its fault unless there was one before.
///
/// # Safety
/// As for [`resume`].
#[inline(always)]
unsafe fn step(qp: &Qp, call: impl FnOnce(&mut SendQueue) -> Result<(), Refusal>) {
    // SAFETY: by the caller's guarantee.
    let queue = &mut **unsafe { resume(qp) };
    if let Err(refusal) = guard(Err(Refusal::Unusable), || call(queue)) {
        std::hint::cold_path();
        queue.batch.fault.get_or_insert(refusal);
        queue.batch.open = Setters::empty();
    }
}

/// Adds a request, which `finish` may add to.
///
/// # Safety
/// As for [`resume`].
#[inline(always)]
unsafe fn build(
    qp: &Qp,
    opcode: WrOpcode,
    immediate: u32,
    operands: [u64; 4],
    finish: impl FnOnce(&mut Entry) -> Result<(), Refusal>,
) {
    let call = |SendQueue { ring, rules, batch }: &mut SendQueue| {
        batch.check_setters_paid()?;
        require(batch.ops.contains(opcode as u32), Refusal::Opcode)?;
        ring.stage(Refusal::Full, |slot| {
            let mut entry = Entry::new(slot, rules);
            // Whether data is inline is for the setter to say.
            let flags = qp.ibv.wr_flags.get() & !SendFlags::INLINE.bits();
            entry.begin(qp.ibv.wr_id.get(), opcode as u32, flags, immediate, &operands);
            entry.set_length(0, 0);
            finish(&mut entry)
        })?;
        let data = match opcode {
            WrOpcode::LocalInv | WrOpcode::BindMw | WrOpcode::Flush | WrOpcode::AtomicWrite => {
                Setters::empty()
            }
            _ if INLINABLE.contains(opcode as u32) => Setters::SGES | Setters::INLINE,
            _ => Setters::SGES,
        };
        batch.open = data | batch.addressing;
        batch.owed = match opcode {
            WrOpcode::LocalInv | WrOpcode::BindMw => Setters::empty(),
            _ if ATOMICS.contains(opcode as u32) => batch.addressing | Setters::SGES,
            _ => batch.addressing,
        };
        Ok(())
    };
    // SAFETY: by the caller's guarantee.
    unsafe { step(qp, call) }
}

/// Applies a setter to the newest request. `apply` is told whether the request must have it.
///
/// # Safety
/// As for [`resume`].
#[inline(always)]
unsafe fn set(
    qp: &Qp,
    setter: Setters,
    apply: impl FnOnce(&mut Entry, bool) -> Result<(), Refusal>,
) {
    let call = |SendQueue { ring, rules, batch }: &mut SendQueue| {
        require(batch.open.contains(setter), Refusal::StraySetter)?;
        let mut entry = Entry::new(ring.last_staged().ok_or(Refusal::StraySetter)?, rules);
        apply(&mut entry, batch.owed.contains(setter))?;
        let data = Setters::SGES | Setters::INLINE;
        batch.open.remove(if setter.intersects(data) { data } else { setter });
        batch.owed.remove(setter);
        Ok(())
    };
    // SAFETY: by the caller's guarantee.
    unsafe { step(qp, call) }
}

unsafe extern "C" fn start(qp: &Qp) {
    let Some(send) = &qp.send else { return };
    match send.lock() {
        Ok(queue) => mem::forget(queue),
        // No builder may touch the ring, so none is allowed from now on.
        Err(refusal) => {
            // SAFETY: the lock is refused to every thread.
            let batch = &mut unsafe { send.resume() }.batch;
            (batch.fault, batch.open, batch.ops) =
                (Some(refusal), Setters::empty(), SendOps::default());
        }
    }
}

unsafe extern "C" fn complete(qp: &Qp) -> c_int {
    // SAFETY: the program is inside the batch, which this ends.
    let mut queue = ManuallyDrop::into_inner(unsafe { resume(qp) });
    let verdict =
        queue.batch.fault.map_or(Ok(()), Err).and_then(|()| queue.batch.check_setters_paid());
    let verdict = verdict.and_then(|()| require(qp.state.accepts_sends(), Refusal::BeforeRts));
    queue.batch.reset();
    if let Err(refusal) = verdict {
        queue.ring.discard();
        drop(queue);
        return refusal.report("ibv_wr_complete", Some(qp.number()));
    }
    guard(libc::EIO, || {
        submit(qp, queue);
        0
    })
}

unsafe extern "C" fn abort(qp: &Qp) {
    // SAFETY: the program is inside the batch, which this ends.
    let mut queue = ManuallyDrop::into_inner(unsafe { resume(qp) });
    queue.batch.reset();
    queue.ring.discard();
}

#[inline(always)]
fn rdma(remote_addr: u64, rkey: u32) -> [u64; 4] {
    transmute!(Rdma { remote_addr, rkey, ..Rdma::default() })
}

#[inline(always)]
fn atomic(remote_addr: u64, rkey: u32, compare_add: u64, swap: u64) -> [u64; 4] {
    transmute!(Atomic { remote_addr, compare_add, swap, rkey, reserved: 0 })
}

/// Defines functions of a batch, each as one call of [`build`], [`set`] or [`step`].
macro_rules! batch_functions {
    ($($name:ident($qp:ident $(, $argument:ident: $type:ty)*) => $body:expr;)+) => {$(
        unsafe extern "C" fn $name($qp: &Qp $(, $argument: $type)*) {
            // SAFETY: the program calls this inside the queue pair's batch, with valid pointers.
            unsafe { $body }
        }
    )+};
}

batch_functions! {
    send(qp) => build(qp, WrOpcode::Send, 0, [0; 4], |_| Ok(()));
    send_imm(qp, immediate: u32) => build(qp, WrOpcode::SendWithImm, immediate, [0; 4], |_| Ok(()));
    send_inv(qp, rkey: u32) => build(qp, WrOpcode::SendWithInv, rkey, [0; 4], |_| Ok(()));
    send_tso(qp) => step(qp, |_| Err(Refusal::Opcode));
    local_inv(qp, rkey: u32) => build(qp, WrOpcode::LocalInv, rkey, [0; 4], |_| Ok(()));
    rdma_read(qp, rkey: u32, addr: u64) =>
        build(qp, WrOpcode::RdmaRead, 0, rdma(addr, rkey), |_| Ok(()));
    rdma_write(qp, rkey: u32, addr: u64) =>
        build(qp, WrOpcode::RdmaWrite, 0, rdma(addr, rkey), |_| Ok(()));
    rdma_write_imm(qp, rkey: u32, addr: u64, immediate: u32) =>
        build(qp, WrOpcode::RdmaWriteWithImm, immediate, rdma(addr, rkey), |_| Ok(()));
    atomic_cmp_swp(qp, rkey: u32, addr: u64, compare: u64, swap: u64) =>
        build(qp, WrOpcode::CompareSwap, 0, atomic(addr, rkey, compare, swap), |_| Ok(()));
    atomic_fetch_add(qp, rkey: u32, addr: u64, add: u64) =>
        build(qp, WrOpcode::FetchAdd, 0, atomic(addr, rkey, add, 0), |_| Ok(()));
    atomic_write(qp, rkey: u32, addr: u64, value: &[u8; 8]) =>
        build(qp, WrOpcode::AtomicWrite, 0, rdma(addr, rkey), |entry| {
            entry.set_atomic_value(*value);
            entry.check_atomic()
        });
    bind_mw(qp, mw: Option<&Mw>, rkey: u32, info: &ibv_mw_bind_info) =>
        build(qp, WrOpcode::BindMw, 0, [0; 4], |entry| {
            entry.set_binding(mw, MwType::Type2, rkey, info)
        });
    flush(qp, rkey: u32, remote_addr: u64, length: usize, placement: u8, level: u8) =>
        build(qp, WrOpcode::Flush, 0, rdma(remote_addr, rkey), |entry| {
            let known = (1..=ALL_PLACEMENTS).contains(&placement) && level <= WIDEST_LEVEL;
            require(known, Refusal::Flush)?;
            let length = u32::try_from(length).or(Err(Refusal::TooLong))?;
            let flush = Flush { remote_addr, length, rkey, placement, level, reserved: [0; _] };
            entry.wqe.operands = transmute!(flush);
            entry.set_length(length, 0);
            Ok(())
        });

    set_sge(qp, lkey: u32, addr: u64, length: u32) => set_sges(qp, &Sge { addr, length, lkey }, 1);
    set_sge_list(qp, count: usize, sges: *const Sge) => set_sges(qp, sges, count);
    set_inline_data(qp, addr: *const u8, length: usize) =>
        set(qp, Setters::INLINE, |entry, _| entry.set_inline([(addr, length)].into_iter()));
    set_inline_data_list(qp, count: usize, list: *const ibv_data_buf) =>
        set(qp, Setters::INLINE, |entry, _| {
            entry.set_inline(array(list, count).iter().map(|piece| (piece.addr, piece.length)))
        });
    set_ud_addr(qp, ah: Option<&Ah>, remote_qpn: u32, remote_qkey: u32) =>
        set(qp, Setters::UD_ADDR, |entry, _| entry.set_destination(ah, remote_qpn, remote_qkey));
    set_xrc_srqn(qp, remote_srq: u32) =>
        set(qp, Setters::XRC_SRQN, |entry, _| {
            entry.wqe.dma.remote_srq = remote_srq;
            Ok(())
        });
}

/// # Safety
/// As for [`resume`] and [`Entry::set_sges`].
#[inline(always)]
unsafe fn set_sges(qp: &Qp, sges: *const Sge, count: usize) {
    // SAFETY: by the caller's guarantee.
    unsafe {
        set(qp, Setters::SGES, |entry, is_atomic| {
            entry.set_sges(sges, count)?;
            if is_atomic { entry.check_atomic() } else { Ok(()) }
        })
    }
}
