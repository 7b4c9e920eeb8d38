//! Writing a send queue entry, part by part; `post_send` and the builders share each rule.

use std::num::NonZeroU32;

use kernel_abi::ring::{Producer, SlotMut};
use kernel_abi::rxe::{Bind, Datagram, SendWqe};
use kernel_abi::verbs::{MwType, QpCap, QpType, SendFlags, SendOps, Sge, WrOpcode};
use zerocopy::{IntoBytes, transmute};

use super::builder::Batch;
use super::refusal::{Refusal, require};
use crate::boundary::array;
use crate::libibverbs::public::ibv_mw_bind_info;
use crate::objects::{Ah, Mw};

use WrOpcode::*;

pub const INLINABLE: SendOps =
    SendOps::of(&[Send, SendWithImm, SendWithInv, RdmaWrite, RdmaWriteWithImm]);
pub const ATOMICS: SendOps = SendOps::of(&[CompareSwap, FetchAdd]);
pub const ATOMIC_BYTES: u32 = 8;

pub struct SendQueue {
    pub ring: Producer<SendWqe>,
    pub rules: SendRules,
    pub batch: Batch,
}

impl SendQueue {
    pub fn new(ring: Producer<SendWqe>, rules: SendRules) -> Self {
        let room = ring.tail_bytes();
        assert!(
            rules.max_sge.get() as usize * size_of::<Sge>() <= room
                && rules.max_inline as usize <= room
        );
        Self { ring, rules, batch: Batch::new(rules.qp_type, rules.ops) }
    }
}

/// What one queue pair's requests must keep to.
#[derive(Clone, Copy)]
pub struct SendRules {
    pub qp_type: QpType,
    pub ops: SendOps,
    /// The operations that need nothing but their operands copied and their data attached.
    pub plain: SendOps,
    max_sge: NonZeroU32,
    max_inline: u32,
    max_message: u32,
    /// The identity of the PD.
    domain: usize,
}

impl SendRules {
    pub fn new(qp_type: QpType, ops: SendOps, cap: QpCap, max_message: u32, domain: usize) -> Self {
        let plain = match qp_type {
            QpType::Rc | QpType::Uc => {
                ops.without(ATOMICS).without(SendOps::of(&[LocalInv, BindMw, Flush, AtomicWrite]))
            }
            _ => SendOps::default(),
        };
        let max_sge = NonZeroU32::new(cap.max_send_sge).unwrap_or(NonZeroU32::MIN);
        let max_inline = cap.max_inline_data;
        Self { qp_type, ops, plain, max_sge, max_inline, max_message, domain }
    }
}

/// A slot of a [`SendQueue`], with that queue's rules.
pub struct Entry<'a> {
    pub wqe: &'a mut SendWqe,
    tail: &'a mut [Sge],
    rules: &'a SendRules,
}

impl<'a> Entry<'a> {
    #[inline(always)]
    pub fn new(slot: SlotMut<'a, SendWqe>, rules: &'a SendRules) -> Self {
        Self { wqe: slot.entry, tail: slot.tail, rules }
    }

    /// Starts a request; its length must be set next. The slot is not cleared: the kernel works in
    /// it, but sets every other field of its own before reading it.
    #[inline(always)]
    pub fn begin(
        &mut self,
        wr_id: u64,
        opcode: u32,
        send_flags: u32,
        immediate: u32,
        operands: &[u64; 4],
    ) {
        let wqe = &mut *self.wqe;
        (wqe.wr_id, wqe.opcode) = (wr_id, opcode);
        (wqe.send_flags, wqe.immediate) = (send_flags, immediate);
        wqe.operands = *operands;
        (wqe.status, wqe.state, wqe.has_rd_atomic) = (0, 0, 0);
        (wqe.dma.cur_sge, wqe.dma.sge_offset) = (0, 0);
        wqe.iova = operands[0];
    }

    #[inline(always)]
    pub fn set_length(&mut self, length: u32, num_sge: u32) {
        let dma = &mut self.wqe.dma;
        (dma.length, dma.resid, dma.num_sge) = (length, length, num_sge);
    }

    /// # Safety
    /// `sges` must point to `count` SGEs, unless that is more than the queue allows.
    #[inline(always)]
    pub unsafe fn set_sges(&mut self, sges: *const Sge, count: usize) -> Result<(), Refusal> {
        // SAFETY: by the caller's guarantee, and `SendQueue::new` checked the room in its slots.
        let length = unsafe { copy_sges(self.tail, self.rules.max_sge.get(), sges, count) }?;
        require(length <= self.rules.max_message.into(), Refusal::TooLong)?;
        self.set_length(length as u32, count as u32);
        Ok(())
    }

    pub fn check_sge_count(&self, count: u32) -> Result<(), Refusal> {
        require(count <= self.rules.max_sge.get(), Refusal::TooManySges)
    }

    /// Copies `pieces` in, one after another.
    ///
    /// # Safety
    /// Each piece that fits the inline limit must be readable.
    #[inline(always)]
    pub unsafe fn set_inline(
        &mut self,
        pieces: impl Iterator<Item = (*const u8, usize)>,
    ) -> Result<(), Refusal> {
        let mut room = &mut self.tail.as_mut_bytes()[..self.rules.max_inline as usize];
        for (from, length) in pieces {
            let to = room.split_off_mut(..length).ok_or(Refusal::TooMuchInline)?;
            // SAFETY: by the caller's guarantee.
            to.copy_from_slice(unsafe { array(from, length) });
        }
        let length = self.rules.max_inline - room.len() as u32;
        self.wqe.send_flags |= SendFlags::INLINE.bits();
        self.set_length(length, 0);
        Ok(())
    }

    /// The value of an atomic write, which is inline whatever the queue's limit.
    pub fn set_atomic_value(&mut self, value: [u8; ATOMIC_BYTES as usize]) {
        self.tail[0].addr = u64::from_ne_bytes(value);
        self.wqe.send_flags |= SendFlags::INLINE.bits();
        self.set_length(ATOMIC_BYTES, 0);
    }

    #[inline(always)]
    pub fn check_atomic(&self) -> Result<(), Refusal> {
        let aligned = self.wqe.iova.is_multiple_of(ATOMIC_BYTES.into());
        require(aligned && self.wqe.dma.length == ATOMIC_BYTES, Refusal::Atomic)
    }

    #[inline(always)]
    pub fn set_destination(
        &mut self,
        ah: Option<&Ah>,
        remote_qpn: u32,
        remote_qkey: u32,
    ) -> Result<(), Refusal> {
        let ah = ah.filter(|ah| ah.domain == self.rules.domain).ok_or(Refusal::AddressHandle)?;
        self.wqe.operands = transmute!(Datagram {
            remote_qpn,
            remote_qkey,
            ah_num: ah.index,
            ..Datagram::default()
        });
        self.wqe.route = ah.route;
        Ok(())
    }

    /// # Safety
    /// The region in `info` must be valid or null.
    pub unsafe fn set_binding(
        &mut self,
        mw: Option<&Mw>,
        mw_type: MwType,
        rkey: u32,
        info: &ibv_mw_bind_info,
    ) -> Result<(), Refusal> {
        let mw = mw.filter(|mw| mw.ibv.r#type == mw_type as u32).ok_or(Refusal::WindowType)?;
        // SAFETY: by the caller's guarantee.
        let mr = unsafe { info.mr.as_ref() };
        require(mr.is_some() || info.length == 0, Refusal::NoRegion)?;
        self.wqe.operands = transmute!(Bind {
            addr: info.addr,
            length: info.length,
            mr_lkey: mr.map_or(0, |mr| mr.ibv.lkey.get()),
            mw_rkey: mw.ibv.rkey.get(),
            rkey,
            access: info.mw_access_flags,
        });
        Ok(())
    }
}

/// Copies a list of at most `limit` SGEs into a slot, and returns their total length.
///
/// # Safety
/// The slot must have room for `limit` SGEs. `sges` must point to `count`, unless that is more.
#[inline(always)]
pub unsafe fn copy_sges(
    slot: &mut [Sge],
    limit: u32,
    sges: *const Sge,
    count: usize,
) -> Result<u64, Refusal> {
    require(count <= limit as usize, Refusal::TooManySges)?;
    let mut total = 0;
    for index in 0..count {
        // SAFETY: by the caller's guarantee.
        unsafe {
            *slot.get_unchecked_mut(index) = *sges.add(index);
            total += u64::from((*sges.add(index)).length);
        }
    }
    Ok(total)
}
