//! The entries of rxe's queues, as in `<rdma/rdma_user_rxe.h>`.
//!
//! A work queue entry is followed in its slot by SGEs or inline bytes. The built-in device uses two
//! places that the kernel ignores: [`Dma::remote_srq`] and [`Cqe::timestamp`].

use zerocopy::{FromBytes, Immutable, IntoBytes, transmute};

use crate::Result;
use crate::ring::Slot;
use crate::verbs::{GlobalRoute, SendFlags, Sge, WrOpcode};

/// `rxe_dma_info`: describes the payload that follows an entry.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Dma {
    /// The sum of the SGEs, the number of inline bytes, or the range of a flush.
    pub length: u32,
    pub resid: u32,
    pub cur_sge: u32,
    pub num_sge: u32,
    pub sge_offset: u32,
    /// The XRC SRQ that a request names.
    pub remote_srq: u32,
}

impl Dma {
    #[inline]
    pub fn new(length: u32, num_sge: u32) -> Self {
        Self { length, resid: length, num_sge, ..Self::default() }
    }
}

/// `rxe_send_wqe`. The front end has checked the opcode against the queue pair's type, the length
/// against its limits, and that an atomic has 8 aligned bytes. It leaves keys to the device.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct SendWqe {
    pub wr_id: u64,
    pub num_sge: u32,
    pub opcode: u32,
    pub send_flags: u32,
    /// Immediate data in network order, or the key to invalidate.
    pub immediate: u32,
    /// One of the operand structures below, chosen by the opcode.
    pub operands: [u64; 4],
    pub av_link: [u8; 8],
    /// A datagram's destination, when its address handle has no index.
    pub route: GlobalRoute,
    pub av_sockets: [u8; 56],
    pub status: u32,
    pub state: u32,
    pub iova: u64,
    pub requester_scratch: [u32; 5],
    pub has_rd_atomic: u32,
    pub dma: Dma,
}

/// Operands of a write, a read or an atomic write.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Rdma {
    pub remote_addr: u64,
    pub rkey: u32,
    pub reserved: [u32; 5],
}

/// Operands of compare-and-swap and fetch-and-add.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Atomic {
    pub remote_addr: u64,
    pub compare_add: u64,
    pub swap: u64,
    pub rkey: u32,
    pub reserved: u32,
}

/// Operands of a send on a UD queue pair.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Datagram {
    pub remote_qpn: u32,
    pub remote_qkey: u32,
    pub pkey_index: u32,
    pub ah_num: u32,
    pub reserved: [u32; 4],
}

/// Operands of a memory window bind.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Bind {
    pub addr: u64,
    /// Zero unbinds a type 1 window; `mr_lkey` then means nothing.
    pub length: u64,
    pub mr_lkey: u32,
    /// The window's key so far.
    pub mw_rkey: u32,
    /// The key that it is to have; only the low 8 bits count.
    pub rkey: u32,
    pub access: u32,
}

/// Operands of a flush.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Flush {
    pub remote_addr: u64,
    pub length: u32,
    pub rkey: u32,
    /// `ibv_placement_type` bits.
    pub placement: u8,
    /// `ibv_selectivity_level`.
    pub level: u8,
    pub reserved: [u8; 14],
}

impl SendWqe {
    #[inline]
    pub fn opcode(&self) -> Result<WrOpcode> {
        self.opcode.try_into()
    }

    #[inline]
    pub fn flags(&self) -> SendFlags {
        SendFlags::from_bits_retain(self.send_flags)
    }

    #[inline]
    pub fn rdma(&self) -> Rdma {
        transmute!(self.operands)
    }

    #[inline]
    pub fn atomic(&self) -> Atomic {
        transmute!(self.operands)
    }

    #[inline]
    pub fn datagram(&self) -> Datagram {
        transmute!(self.operands)
    }

    #[inline]
    pub fn bind(&self) -> Bind {
        transmute!(self.operands)
    }

    #[inline]
    pub fn flush(&self) -> Flush {
        transmute!(self.operands)
    }
}

/// Where a send request's bytes are.
#[derive(Clone, Copy, Debug)]
pub enum Payload<'a> {
    Inline(&'a [u8]),
    Sges(&'a [Sge]),
}

impl<'a> Slot<'a, SendWqe> {
    /// An atomic write's 8 bytes are inline. Binds, invalidations and flushes have no SGEs.
    #[inline(always)]
    pub fn payload(self) -> Payload<'a> {
        let Dma { length, num_sge, .. } = self.entry.dma;
        if self.entry.flags().contains(SendFlags::INLINE) {
            Payload::Inline(&self.tail.as_bytes()[..length as usize])
        } else {
            Payload::Sges(&self.tail[..num_sge as usize])
        }
    }
}

/// `rxe_recv_wqe`.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct RecvWqe {
    pub wr_id: u64,
    pub num_sge: u32,
    pub padding: u32,
    pub dma: Dma,
}

impl<'a> Slot<'a, RecvWqe> {
    #[inline(always)]
    pub fn sges(self) -> &'a [Sge] {
        &self.tail[..self.entry.dma.num_sge as usize]
    }
}

/// `ib_uverbs_wc`, which has the layout of `ibv_wc`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Wc {
    pub wr_id: u64,
    /// A [`WcStatus`](crate::verbs::WcStatus).
    pub status: u32,
    /// A [`WcOpcode`](crate::verbs::WcOpcode).
    pub opcode: u32,
    pub vendor_err: u32,
    pub byte_len: u32,
    /// Immediate data in network order, or the invalidated key.
    pub immediate: u32,
    pub qp_num: u32,
    pub src_qp: u32,
    /// [`WcFlags`](crate::verbs::WcFlags).
    pub wc_flags: u32,
    pub pkey_index: u16,
    pub slid: u16,
    pub sl: u8,
    pub dlid_path_bits: u8,
    pub port_num: u8,
    pub reserved: u8,
}

impl Wc {
    /// The `sl` of a UD receive that came over IPv4. Hardware reports it so, and UCX relies on it.
    pub const SL_IPV4: u8 = 2;
}

/// An entry of a completion queue.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Cqe {
    pub wc: Wc,
    /// In ticks of the device's clock, if the queue was created with timestamps.
    pub timestamp: u64,
}
