//! The structures of `<infiniband/verbs.h>`, under their C names.
//!
//! A pointer to a verbs object is typed as our object, which starts with the C one. Fields that
//! the library or the program changes are cells; fields that a mask may leave unset are raw.

#![allow(non_camel_case_types)]

use std::cell::{Cell, UnsafeCell};
use std::ffi::{c_int, c_void};

use kernel_abi::verbs::{DeviceLimits, OdpCaps, QpCap, Sge, SrqAttr};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::Op;
use crate::objects::{Ah, Context, Cq, Mr, Mw, Pd, Srq, Td, Xrcd};

#[repr(C)]
pub struct ibv_device {
    ops: [usize; 2],
    node_type: c_int,
    transport_type: c_int,
    name: [u8; 64],
    pub dev_name: [u8; 64],
    paths: [u8; 512],
}

#[repr(C)]
pub struct ibv_context {
    pub device: &'static ibv_device,
    pub ops: UnsafeCell<[Op; 32]>,
    pub cmd_fd: c_int,
    pub async_fd: Cell<c_int>,
    pub num_comp_vectors: Cell<u32>,
    mutex: UnsafeCell<libc::pthread_mutex_t>,
    pub abi_compat: usize,
}

/// How a program acknowledges an object's events: `N` counters under a mutex.
#[repr(C)]
pub struct Acknowledged<const N: usize> {
    mutex: UnsafeCell<libc::pthread_mutex_t>,
    cond: UnsafeCell<libc::pthread_cond_t>,
    counts: UnsafeCell<[u32; N]>,
}

impl<const N: usize> Acknowledged<N> {
    pub fn new() -> Self {
        Self {
            mutex: libc::PTHREAD_MUTEX_INITIALIZER.into(),
            cond: libc::PTHREAD_COND_INITIALIZER.into(),
            counts: [0; N].into(),
        }
    }

    /// Blocks until every event that the program has read is acknowledged.
    pub fn wait_for(&self, read: [u32; N]) {
        // SAFETY: both primitives are initialised, and the library changes `counts` under the mutex.
        unsafe {
            libc::pthread_mutex_lock(self.mutex.get());
            while self.counts.get().read() != read {
                libc::pthread_cond_wait(self.cond.get(), self.mutex.get());
            }
            libc::pthread_mutex_unlock(self.mutex.get());
        }
    }
}

#[repr(C)]
pub struct ibv_pd {
    pub context: &'static Context,
    pub handle: u32,
}

#[repr(C)]
pub struct ibv_mr {
    pub context: &'static Context,
    pub pd: Cell<*const Pd>,
    pub addr: Cell<u64>,
    pub length: Cell<u64>,
    pub handle: u32,
    pub lkey: Cell<u32>,
    pub rkey: Cell<u32>,
}

#[repr(C)]
pub struct ibv_mw {
    pub context: &'static Context,
    pub pd: *const Pd,
    pub rkey: Cell<u32>,
    pub handle: u32,
    pub r#type: u32,
}

#[repr(C)]
pub struct ibv_dm {
    pub context: &'static Context,
    pub memcpy_to_dm: Op,
    pub memcpy_from_dm: Op,
    pub comp_mask: u32,
    pub handle: u32,
}

#[repr(C)]
pub struct ibv_ah {
    pub context: &'static Context,
    pub pd: *const Pd,
    pub handle: u32,
}

#[repr(C)]
pub struct ibv_comp_channel {
    pub context: *const Context,
    pub fd: c_int,
    refcnt: UnsafeCell<c_int>,
}

/// `ibv_cq` is its first part.
#[repr(C)]
pub struct ibv_cq_ex {
    pub context: &'static Context,
    pub channel: *const ibv_comp_channel,
    pub cq_context: Cell<usize>,
    pub handle: u32,
    pub cqe: Cell<u32>,
    /// Completion events, then asynchronous ones.
    pub mutex: Acknowledged<2>,
    pub comp_mask: u32,
    pub status: Cell<u32>,
    pub wr_id: Cell<u64>,
    pub start_poll: [Op; 18],
}

#[repr(C)]
pub struct ibv_srq {
    pub context: &'static Context,
    pub srq_context: Cell<usize>,
    pub pd: *const Pd,
    pub handle: u32,
    pub mutex: Acknowledged<1>,
}

#[repr(C)]
pub struct ibv_qp {
    pub context: &'static Context,
    pub qp_context: Cell<usize>,
    pub pd: *const Pd,
    pub send_cq: *const Cq,
    pub recv_cq: *const Cq,
    pub srq: *const Srq,
    pub handle: u32,
    pub qp_num: u32,
    pub state: Cell<u32>,
    pub qp_type: u32,
    pub mutex: Acknowledged<1>,
}

#[repr(C)]
pub struct ibv_qp_ex {
    pub qp_base: ibv_qp,
    pub comp_mask: u64,
    pub wr_id: Cell<u64>,
    pub wr_flags: Cell<u32>,
    /// The release's functions, then two private words, of which the first is a mask.
    pub builders: [Op; 24],
}

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct ibv_device_attr_ex {
    pub fw_ver: [u8; 64],
    pub limits: DeviceLimits,
    pub comp_mask: u64,
    pub odp_caps: OdpCaps,
    pub completion_timestamp_mask: u64,
    pub hca_core_clock: u64,
    pub device_cap_flags_ex: u64,
    /// TSO, RSS, pacing, raw packets, tag matching and moderation.
    pub tso_caps: [u64; 11],
    pub max_dm_size: u64,
    pub pci_atomic_caps: [u16; 4],
    pub xrc_odp_caps: u32,
    pub phys_port_cnt_ex: u32,
}

#[repr(C)]
pub struct ibv_values_ex {
    pub comp_mask: u32,
    pub raw_clock: libc::timespec,
}

#[repr(C)]
pub struct ibv_parent_domain_init_attr {
    pub pd: Option<&'static Pd>,
    pub td: Option<&'static Td>,
    pub comp_mask: u32,
    pub alloc: Option<unsafe extern "C" fn(&Pd, usize, usize, usize, u64) -> *mut c_void>,
    pub free: Option<unsafe extern "C" fn(&Pd, usize, *mut c_void, u64)>,
    pub pd_context: usize,
}

#[repr(C)]
pub struct ibv_xrcd_init_attr {
    pub comp_mask: u32,
    pub fd: c_int,
    pub oflags: c_int,
}

#[repr(C)]
pub struct ibv_mr_init_attr {
    pub length: u64,
    pub access: u32,
    pub comp_mask: u64,
    pub iova: u64,
    pub addr: u64,
    pub fd: c_int,
    pub fd_offset: u64,
}

#[repr(C)]
pub struct ibv_alloc_dm_attr {
    pub length: usize,
    pub log_align_req: u32,
    pub comp_mask: u32,
}

#[repr(C)]
pub struct ibv_cq_init_attr_ex {
    pub cqe: u32,
    pub cq_context: usize,
    pub channel: Option<&'static ibv_comp_channel>,
    pub comp_vector: u32,
    pub wc_flags: u64,
    pub comp_mask: u32,
    pub flags: u32,
    pub parent_domain: *const Pd,
}

#[repr(C)]
pub struct ibv_srq_init_attr {
    pub srq_context: usize,
    pub attr: SrqAttr,
}

#[repr(C)]
pub struct ibv_srq_init_attr_ex {
    pub srq_context: usize,
    pub attr: SrqAttr,
    pub comp_mask: u32,
    pub srq_type: u32,
    pub pd: *const Pd,
    pub xrcd: *const Xrcd,
    pub cq: *const Cq,
}

/// Packed, because `ibv_qp_init_attr_ex` puts its next field in what would be padding.
#[derive(Clone, Copy)]
#[repr(C, packed(4))]
pub struct ibv_qp_init_attr {
    pub qp_context: usize,
    pub send_cq: *const Cq,
    pub recv_cq: *const Cq,
    pub srq: *const Srq,
    pub cap: QpCap,
    pub qp_type: u32,
    pub sq_sig_all: c_int,
}

#[repr(C)]
pub struct ibv_qp_init_attr_ex {
    pub base: ibv_qp_init_attr,
    pub comp_mask: u32,
    pub pd: *const Pd,
    pub xrcd: *const Xrcd,
    pub create_flags: u32,
    /// The indirection table, the hash and the source QP number.
    pub rwq_ind_tbl: [usize; 5],
    pub send_ops_flags: u64,
}

#[repr(C)]
pub struct ibv_qp_open_attr {
    pub comp_mask: u32,
    pub qp_num: u32,
    pub xrcd: *const Xrcd,
    pub qp_context: usize,
    pub qp_type: u32,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct ibv_mw_bind_info {
    pub mr: *const Mr,
    pub addr: u64,
    pub length: u64,
    pub mw_access_flags: u32,
}

#[repr(C)]
pub struct ibv_mw_bind {
    pub wr_id: u64,
    pub send_flags: u32,
    pub bind_info: ibv_mw_bind_info,
}

#[repr(C)]
pub struct ibv_send_wr {
    pub wr_id: u64,
    pub next: *const ibv_send_wr,
    pub sg_list: *const Sge,
    pub num_sge: u32,
    pub opcode: u32,
    pub send_flags: u32,
    pub imm_data: u32,
    pub wr: Operands,
    pub remote_srqn: u32,
    pub mw: *const Mw,
    pub rkey: u32,
    pub bind_info: ibv_mw_bind_info,
}

/// `ibv_send_wr.wr`. RDMA and atomic operands are laid out as in rxe's entries.
#[repr(C)]
pub union Operands {
    pub words: [u64; 4],
    pub ud: Destination,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct Destination {
    pub ah: *const Ah,
    pub remote_qpn: u32,
    pub remote_qkey: u32,
}

#[repr(C)]
pub struct ibv_recv_wr {
    pub wr_id: u64,
    pub next: *const ibv_recv_wr,
    pub sg_list: *const Sge,
    pub num_sge: u32,
}

#[repr(C)]
pub struct ibv_data_buf {
    pub addr: *const u8,
    pub length: usize,
}
