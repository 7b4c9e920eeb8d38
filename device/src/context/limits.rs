//! What the device says of itself. Every limit can be reached, by one process.

use kernel_abi::backend::DeviceAttr;
use kernel_abi::verbs::{DeviceCaps, DeviceLimits, Mtu, OdpCaps, OdpOps, PortAttr};
use transport::qp::MAX_READS;

use crate::Device;
use crate::counters::DropReason;
use crate::memory::{MAX_DEVICE_MEMORY, MAX_REGIONS, MAX_WINDOWS};
use crate::port::Port;
use crate::presence::MAX_LANES;

pub const MAX_PDS: u32 = 1 << 20;
pub const MAX_AHS: u32 = 1 << 20;
pub const MAX_CQS: u32 = 1 << 17;
pub const MAX_SRQS: u32 = 1 << 16;
pub const MAX_QPS: u32 = 1 << 17;
pub const MAX_CQES: u32 = (1 << 23) - 1;
pub const MAX_WRS: u32 = (1 << 16) - 1;
pub const MAX_SGES: u32 = 32;
pub const MAX_INLINE: u32 = 1024;
pub const MAX_MULTICAST_ATTACHMENTS: u32 = 8192;
pub const COMPLETION_VECTORS: u32 = MAX_LANES as u32;

/// A locally administered OUI, which no vendor has.
const VENDOR_ID: u32 = 0x02_fe_ce;

// The values of the C enumerations that the device reports.
const ATOMIC_GLOBAL: u32 = 2;
const PORT_DOWN: u32 = 1;
const PORT_ACTIVE: u32 = 4;
const PORT_CM_SUPPORT_AND_IP_GIDS: u32 = 1 << 16 | 1 << 26;
const WIDTH_4X: u8 = 2;
const SPEED_EDR: u8 = 32;
const LINK_UP: u8 = 5;
const ETHERNET: u8 = 2;

pub fn device_attributes(port: &Port) -> DeviceAttr {
    let caps = DeviceCaps::all()
        - DeviceCaps::FLUSH_PERSISTENT
        - DeviceCaps::PORT_ACTIVE_EVENT
        - DeviceCaps::MEM_MGT_EXTENSIONS;
    let limits = DeviceLimits {
        node_guid: port.guid().to_be(),
        sys_image_guid: port.guid().to_be(),
        max_mr_size: u64::MAX,
        page_size_cap: !0xfff,
        vendor_id: VENDOR_ID,
        vendor_part_id: 1,
        max_qp: MAX_QPS,
        max_qp_wr: MAX_WRS,
        device_cap_flags: caps.bits() as u32,
        max_sge: MAX_SGES,
        max_sge_rd: MAX_SGES,
        max_cq: MAX_CQS,
        max_cqe: MAX_CQES,
        max_mr: MAX_REGIONS as u32,
        max_pd: MAX_PDS,
        max_qp_rd_atom: MAX_READS as u32,
        max_res_rd_atom: MAX_READS as u32 * MAX_QPS,
        max_qp_init_rd_atom: MAX_READS as u32,
        atomic_cap: ATOMIC_GLOBAL,
        max_mw: MAX_WINDOWS as u32,
        max_mcast_grp: MAX_MULTICAST_ATTACHMENTS,
        max_mcast_qp_attach: MAX_MULTICAST_ATTACHMENTS,
        max_total_mcast_qp_attach: MAX_MULTICAST_ATTACHMENTS,
        max_ah: MAX_AHS,
        max_srq: MAX_SRQS,
        max_srq_wr: MAX_WRS,
        max_srq_sge: MAX_SGES,
        max_pkeys: port.pkeys().len() as u16,
        local_ca_ack_delay: 15,
        phys_port_cnt: 1,
        ..DeviceLimits::default()
    };
    let datagram = OdpOps::SEND | OdpOps::RECV | OdpOps::SRQ_RECV;
    let odp = OdpCaps {
        general_caps: OdpCaps::EXPLICIT | OdpCaps::IMPLICIT,
        rc_odp_caps: OdpOps::all().bits(),
        uc_odp_caps: (datagram | OdpOps::WRITE).bits(),
        ud_odp_caps: datagram.bits(),
        reserved: 0,
    };
    DeviceAttr {
        firmware: env!("CARGO_PKG_VERSION").into(),
        limits,
        caps,
        odp,
        xrc_odp: OdpOps::all() - OdpOps::RECV,
        timestamp_mask: u64::MAX,
        clock_khz: 1_000_000,
        max_dm_size: MAX_DEVICE_MEMORY,
    }
}

/// The port's MTU as an `ibv_mtu`.
pub fn active_mtu(port: &Port) -> u32 {
    port.active_mtu().ilog2() - 7
}

pub fn port_attributes(device: &Device) -> PortAttr {
    let port = device.port();
    let totals = crate::agent::port_counters().unwrap_or_default();
    let violations = |reason| totals.dropped(reason).min(u16::MAX.into()) as u32;
    PortAttr {
        state: if device.has_failed() { PORT_DOWN } else { PORT_ACTIVE },
        max_mtu: Mtu::Bytes4096 as u32,
        active_mtu: active_mtu(port),
        gid_tbl_len: port.gid_table_len() as u32,
        port_cap_flags: PORT_CM_SUPPORT_AND_IP_GIDS,
        max_msg_sz: 1 << 31,
        bad_pkey_cntr: violations(DropReason::BadPkey),
        qkey_viol_cntr: violations(DropReason::BadQkey),
        pkey_tbl_len: port.pkeys().len() as u16,
        max_vl_num: 1,
        active_width: WIDTH_4X,
        active_speed: SPEED_EDR,
        phys_state: LINK_UP,
        link_layer: ETHERNET,
        ..PortAttr::default()
    }
}
