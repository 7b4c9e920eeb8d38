//! Between the attribute structures of verbs and the kernel's packing of the same fields.

use crate::backend::{DeviceAttr, Handle};
use crate::uverbs::{ModifyQp, QpCommon, QpDest, QueryDeviceResp, QueryPortResp, QueryQpResp};
use crate::verbs::{AhAttr, DeviceCaps, GlobalRoute, PortAttr, QpAttr, QpAttrMask};

/// Builds a `$to` from the given fields and the like-named ones of `$from`.
macro_rules! with_fields {
    ($to:ident { $($field:ident: $value:expr),* } from $from:ident: $($same:ident)+) => {
        $to { $($field: $value,)* $($same: $from.$same.into(),)+ ..Default::default() }
    };
}

impl From<QueryDeviceResp> for DeviceAttr {
    fn from(response: QueryDeviceResp) -> Self {
        let [major, minor, patch] = [32, 16, 0].map(|shift| (response.fw_ver >> shift) as u16);
        Self {
            firmware: format!("{major}.{minor}.{patch}"),
            limits: response.limits,
            caps: DeviceCaps::from_bits_retain(response.device_cap_flags_ex),
            odp: response.odp_caps,
            ..Self::default()
        }
    }
}

impl From<QueryPortResp> for PortAttr {
    fn from(port: QueryPortResp) -> Self {
        with_fields!(Self {} from port:
            state max_mtu active_mtu gid_tbl_len port_cap_flags max_msg_sz bad_pkey_cntr
            qkey_viol_cntr pkey_tbl_len lid sm_lid lmc max_vl_num sm_sl subnet_timeout
            init_type_reply active_width active_speed phys_state link_layer flags)
    }
}

impl From<AhAttr> for QpDest {
    fn from(attr: AhAttr) -> Self {
        let GlobalRoute { dgid, flow_label, sgid_index, hop_limit, traffic_class, .. } = attr.grh;
        let rest =
            with_fields!(Self {} from attr: dlid sl src_path_bits static_rate is_global port_num);
        Self { dgid, flow_label, sgid_index, hop_limit, traffic_class, ..rest }
    }
}

impl From<QpDest> for AhAttr {
    fn from(dest: QpDest) -> Self {
        let grh = with_fields!(GlobalRoute {} from dest: dgid flow_label sgid_index hop_limit traffic_class);
        with_fields!(Self { grh: grh } from dest: dlid sl src_path_bits static_rate is_global port_num)
    }
}

impl ModifyQp {
    pub(super) fn new(qp_handle: Handle, attr: &QpAttr, mask: QpAttrMask) -> Self {
        // A value that is out of range must not become a legal one by losing its high bits.
        let narrow = |value: u32| u8::try_from(value).unwrap_or(u8::MAX);
        let common = with_fields!(QpCommon {
            qp_state: narrow(attr.qp_state),
            cur_qp_state: narrow(attr.cur_qp_state),
            path_mtu: narrow(attr.path_mtu),
            path_mig_state: narrow(attr.path_mig_state),
            drain: attr.en_sqd_async_notify
        } from attr:
            qkey rq_psn sq_psn dest_qp_num qp_access_flags pkey_index alt_pkey_index max_rd_atomic
            max_dest_rd_atomic min_rnr_timer port_num timeout retry_cnt rnr_retry alt_port_num
            alt_timeout);
        Self {
            dest: attr.ah_attr.into(),
            alt_dest: attr.alt_ah_attr.into(),
            qp_handle,
            attr_mask: mask.bits(),
            common,
            rate_limit: attr.rate_limit,
            reserved: 0,
        }
    }
}

impl From<QueryQpResp> for QpAttr {
    fn from(QueryQpResp { dest, alt_dest, cap, common, .. }: QueryQpResp) -> Self {
        with_fields!(Self {
            cap: cap, ah_attr: dest.into(), alt_ah_attr: alt_dest.into(), sq_draining: common.drain
        } from common:
            qp_state cur_qp_state path_mtu path_mig_state qkey rq_psn sq_psn dest_qp_num
            qp_access_flags pkey_index alt_pkey_index max_rd_atomic max_dest_rd_atomic
            min_rnr_timer port_num timeout retry_cnt rnr_retry alt_port_num alt_timeout)
    }
}
