//! The uverbs commands that the kernel device needs, as in `<rdma/ib_user_verbs.h>`, and the parts
//! that rxe adds to their responses. A command that is only a handle is sent as a plain `u32`.

use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::verbs::{AhAttr, DeviceLimits, Gid, OdpCaps, QpCap, SrqAttr};

/// `RDMA_DRIVER_RXE`.
pub const DRIVER_RXE: u32 = 14;

/// `sizeof(struct ib_uverbs_send_wr)`, the least `wqe_size` that a doorbell may state.
pub const SEND_WR_SIZE: u32 = 56;

/// `IB_USER_VERBS_CMD_FLAG_EXTENDED`.
pub const EXTENDED: u32 = 1 << 31;

/// `ib_uverbs_write_cmds`, in the extended form where that is the one in use.
#[derive(Clone, Copy, Debug)]
#[repr(u32)]
pub enum Command {
    GetContext = 0,
    QueryDevice = EXTENDED | 1,
    QueryPort = 2,
    AllocPd = 3,
    DeallocPd = 4,
    CreateAh = 5,
    DestroyAh = 8,
    RegMr = 9,
    ReregMr = 11,
    DeregMr = 13,
    AllocMw = 14,
    DeallocMw = 16,
    CreateCq = EXTENDED | 18,
    ResizeCq = 19,
    DestroyCq = 20,
    ReqNotifyCq = 23,
    CreateQp = EXTENDED | 24,
    QueryQp = 25,
    ModifyQp = EXTENDED | 26,
    DestroyQp = 27,
    PostSend = 28,
    AttachMcast = 30,
    DetachMcast = 31,
    ModifySrq = 33,
    QuerySrq = 34,
    DestroySrq = 35,
    OpenXrcd = 37,
    CloseXrcd = 38,
    CreateXsrq = 39,
    OpenQp = 40,
}

macro_rules! structures {
    ($($(#[$doc:meta])* $name:ident { $($field:ident: $type:ty),+ $(,)? })+) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable)]
        #[repr(C)]
        pub struct $name {
            $(pub $field: $type),+
        }
    )+};
}

structures! {
    /// `ib_uverbs_get_context`.
    GetContext { response: u64 }
    /// `ib_uverbs_get_context_resp`.
    GetContextResp { async_fd: i32, num_comp_vectors: u32 }
    /// `ib_uverbs_ex_query_device`.
    QueryDevice { comp_mask: u32, reserved: u32 }
    /// `ib_uverbs_ex_query_device_resp`.
    QueryDeviceResp {
        fw_ver: u64, limits: DeviceLimits, comp_mask: u32, response_length: u32, odp_caps: OdpCaps,
        timestamp_mask: u64, hca_core_clock: u64, device_cap_flags_ex: u64,
    }
    /// `ib_uverbs_query_port`.
    QueryPort { response: u64, port_num: u8, reserved: [u8; 7] }
    /// `ib_uverbs_query_port_resp`.
    QueryPortResp {
        port_cap_flags: u32, max_msg_sz: u32, bad_pkey_cntr: u32, qkey_viol_cntr: u32,
        gid_tbl_len: u32, pkey_tbl_len: u16, lid: u16, sm_lid: u16, state: u8, max_mtu: u8,
        active_mtu: u8, lmc: u8, max_vl_num: u8, sm_sl: u8, subnet_timeout: u8, init_type_reply: u8,
        active_width: u8, active_speed: u8, phys_state: u8, link_layer: u8, flags: u8, reserved: u8,
    }
    /// `ib_uverbs_alloc_pd`.
    AllocPd { response: u64 }
    /// `ib_uverbs_open_xrcd`.
    OpenXrcd { response: u64, fd: i32, oflags: i32 }
    /// `ib_uverbs_reg_mr`.
    RegMr {
        response: u64, start: u64, length: u64, hca_va: u64, pd_handle: u32, access_flags: u32,
    }
    /// `ib_uverbs_reg_mr_resp`.
    RegMrResp { mr_handle: u32, lkey: u32, rkey: u32 }
    /// `ib_uverbs_rereg_mr`.
    ReregMr {
        response: u64, mr_handle: u32, flags: u32, start: u64, length: u64, hca_va: u64,
        pd_handle: u32, access_flags: u32,
    }
    /// `ib_uverbs_rereg_mr_resp`.
    ReregMrResp { lkey: u32, rkey: u32 }
    /// `ib_uverbs_alloc_mw`.
    AllocMw { response: u64, pd_handle: u32, mw_type: u8, reserved: [u8; 3] }
    /// `ib_uverbs_alloc_mw_resp`.
    AllocMwResp { mw_handle: u32, rkey: u32 }
    /// `ib_uverbs_create_ah`.
    CreateAh { response: u64, user_handle: u64, pd_handle: u32, reserved: u32, attr: AhAttr }
    /// `ib_uverbs_ex_create_cq`.
    CreateCq {
        user_handle: u64, cqe: u32, comp_vector: u32, comp_channel: i32, comp_mask: u32, flags: u32,
        reserved: u32,
    }
    /// `ib_uverbs_ex_create_cq_resp`.
    CreateCqResp { cq_handle: u32, cqe: u32, comp_mask: u32, response_length: u32 }
    /// `ib_uverbs_resize_cq`.
    ResizeCq { response: u64, cq_handle: u32, cqe: u32 }
    /// `ib_uverbs_resize_cq_resp`.
    ResizeCqResp { cqe: u32, reserved: u32 }
    /// `ib_uverbs_req_notify_cq`.
    ReqNotifyCq { cq_handle: u32, solicited_only: u32 }
    /// `ib_uverbs_destroy_cq_resp`.
    DestroyCqResp { comp_events_reported: u32, async_events_reported: u32 }
    /// The commands that destroy a CQ, an SRQ or a QP, and the one that queries an SRQ.
    Named { response: u64, handle: u32, reserved: u32 }
    /// `ib_uverbs_create_xsrq`.
    CreateSrq {
        response: u64, user_handle: u64, srq_type: u32, pd_handle: u32, attr: SrqAttr,
        max_num_tags: u32, xrcd_handle: u32, cq_handle: u32,
    }
    /// `ib_uverbs_create_srq_resp`.
    CreateSrqResp { srq_handle: u32, max_wr: u32, max_sge: u32, srqn: u32 }
    /// `ib_uverbs_modify_srq`.
    ModifySrq { srq_handle: u32, attr_mask: u32, max_wr: u32, srq_limit: u32 }
    /// `ib_uverbs_query_srq_resp`.
    QuerySrqResp { attr: SrqAttr, reserved: u32 }
    /// `ib_uverbs_ex_create_qp`.
    CreateQp {
        user_handle: u64, pd_handle: u32, send_cq_handle: u32, recv_cq_handle: u32, srq_handle: u32,
        cap: QpCap, sq_sig_all: u8, qp_type: u8, is_srq: u8, reserved: u8, comp_mask: u32,
        create_flags: u32, rwq_ind_tbl_handle: u32, source_qpn: u32,
    }
    /// `ib_uverbs_ex_create_qp_resp`.
    CreateQpResp {
        qp_handle: u32, qpn: u32, cap: QpCap, reserved: u32, comp_mask: u32, response_length: u32,
    }
    /// `ib_uverbs_open_qp`.
    OpenQp {
        response: u64, user_handle: u64, pd_handle: u32, qpn: u32, qp_type: u8, reserved: [u8; 7],
    }
    /// `ib_uverbs_qp_dest`.
    QpDest {
        dgid: Gid, flow_label: u32, dlid: u16, reserved: u16, sgid_index: u8, hop_limit: u8,
        traffic_class: u8, sl: u8, src_path_bits: u8, static_rate: u8, is_global: u8, port_num: u8,
    }
    /// `ib_uverbs_ex_modify_qp`.
    ModifyQp {
        dest: QpDest, alt_dest: QpDest, qp_handle: u32, attr_mask: u32, common: QpCommon,
        rate_limit: u32, reserved: u32,
    }
    /// `ib_uverbs_query_qp`.
    QueryQp { response: u64, qp_handle: u32, attr_mask: u32 }
    /// `ib_uverbs_query_qp_resp`.
    QueryQpResp { dest: QpDest, alt_dest: QpDest, cap: QpCap, common: QpCommon, reserved: u32 }
    /// The run of fields that `ModifyQp` and `QueryQpResp` share. `drain` is
    /// `en_sqd_async_notify` in one and `sq_draining` in the other.
    QpCommon {
        qkey: u32, rq_psn: u32, sq_psn: u32, dest_qp_num: u32, qp_access_flags: u32,
        pkey_index: u16, alt_pkey_index: u16, qp_state: u8, cur_qp_state: u8, path_mtu: u8,
        path_mig_state: u8, drain: u8, max_rd_atomic: u8, max_dest_rd_atomic: u8, min_rnr_timer: u8,
        port_num: u8, timeout: u8, retry_cnt: u8, rnr_retry: u8, alt_port_num: u8, alt_timeout: u8,
        reserved: [u8; 2],
    }
    /// `ib_uverbs_attach_mcast`.
    Multicast { gid: Gid, qp_handle: u32, mlid: u16, reserved: u16 }
    /// `ib_uverbs_post_send`.
    PostSend { response: u64, qp_handle: u32, wr_count: u32, sge_count: u32, wqe_size: u32 }
    /// `ib_uverbs_cmd_hdr`.
    WriteHeader { command: u32, in_words: u16, out_words: u16 }
    /// `ib_uverbs_ioctl_hdr`.
    IoctlHeader {
        length: u16, object_id: u16, method_id: u16, num_attrs: u16, reserved1: u64, driver_id: u32,
        reserved2: u32,
    }
    /// `ib_uverbs_attr`.
    IoctlAttr { attr_id: u16, len: u16, flags: u16, attr_data: u16, data: u64 }
    /// `mminfo`.
    RingInfo { offset: u64, size: u32, pad: u32 }
    /// `rxe_create_ah_resp`.
    RxeAhResp { ah_num: u32, reserved: u32 }
    /// `rxe_create_qp_resp`.
    RxeQpResp { rq_mi: RingInfo, sq_mi: RingInfo }
    /// `rxe_create_srq_resp`.
    RxeSrqResp { mi: RingInfo, srq_num: u32, reserved: u32 }
}
