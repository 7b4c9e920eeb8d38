//! The public structures, checked against the system's `<infiniband/verbs.h>`.

#[path = "../../../kernel-abi/tests/layout/checks.rs"]
mod checks;

use std::mem::offset_of;

use checks::{layouts, offsets};

use super::public::*;
use super::release::PUBLIC_OPS;

#[test]
fn structures_match_the_header() {
    let mut checks = layouts! {
        ibv_device == ibv_device { dev_name }
        ibv_context == ibv_context { device, ops, cmd_fd, async_fd, num_comp_vectors, abi_compat }
        ibv_pd == ibv_pd { context, handle }
        ibv_mr == ibv_mr { context, pd, addr, length, handle, lkey, rkey }
        ibv_mw == ibv_mw { context, pd, rkey, handle, r#type = "type" }
        ibv_dm == ibv_dm { context, memcpy_to_dm, memcpy_from_dm, comp_mask, handle }
        ibv_ah == ibv_ah { context, pd, handle }
        ibv_comp_channel == ibv_comp_channel { context, fd }
        ibv_cq_ex == ibv_cq_ex {
            context, channel, cq_context, handle, cqe, mutex, comp_mask, status, wr_id, start_poll
        }
        ibv_srq == ibv_srq { context, srq_context, pd, handle, mutex }
        ibv_qp == ibv_qp {
            context, qp_context, pd, send_cq, recv_cq, srq, handle, qp_num, state, qp_type, mutex
        }
        ibv_qp_ex >= ibv_qp_ex {
            qp_base, comp_mask, wr_id, wr_flags, builders = "wr_atomic_cmp_swp"
        }
        ibv_device_attr_ex == ibv_device_attr_ex {
            fw_ver = "orig_attr.fw_ver", limits = "orig_attr.node_guid", comp_mask, odp_caps,
            completion_timestamp_mask, hca_core_clock, device_cap_flags_ex, tso_caps, max_dm_size,
            pci_atomic_caps, xrc_odp_caps, phys_port_cnt_ex
        }
        ibv_values_ex == ibv_values_ex { comp_mask, raw_clock }
        ibv_parent_domain_init_attr == ibv_parent_domain_init_attr {
            pd, td, comp_mask, alloc, free, pd_context
        }
        ibv_xrcd_init_attr == ibv_xrcd_init_attr { comp_mask, fd, oflags }
        ibv_alloc_dm_attr == ibv_alloc_dm_attr { length, log_align_req, comp_mask }
        ibv_cq_init_attr_ex == ibv_cq_init_attr_ex {
            cqe, cq_context, channel, comp_vector, wc_flags, comp_mask, flags, parent_domain
        }
        ibv_srq_init_attr == ibv_srq_init_attr { srq_context, attr }
        ibv_srq_init_attr_ex <= ibv_srq_init_attr_ex {
            srq_context, attr, comp_mask, srq_type, pd, xrcd, cq
        }
        ibv_qp_init_attr <= ibv_qp_init_attr {
            qp_context, send_cq, recv_cq, srq, cap, qp_type, sq_sig_all
        }
        ibv_qp_init_attr_ex == ibv_qp_init_attr_ex {
            base = "qp_context", comp_mask, pd, xrcd, create_flags, rwq_ind_tbl, send_ops_flags
        }
        ibv_qp_open_attr == ibv_qp_open_attr { comp_mask, qp_num, xrcd, qp_context, qp_type }
        ibv_mw_bind_info == ibv_mw_bind_info { mr, addr, length, mw_access_flags }
        ibv_mw_bind == ibv_mw_bind { wr_id, send_flags, bind_info }
        ibv_send_wr == ibv_send_wr {
            wr_id, next, sg_list, num_sge, opcode, send_flags, imm_data, wr,
            remote_srqn = "qp_type.xrc.remote_srqn", mw = "bind_mw.mw", rkey = "bind_mw.rkey",
            bind_info = "bind_mw.bind_info"
        }
        ibv_recv_wr == ibv_recv_wr { wr_id, next, sg_list, num_sge }
        ibv_data_buf == ibv_data_buf { addr, length }
    };
    checks.run_of_fields("ibv_send_wr", "wr.ud.", offsets!(Destination: ah remote_qpn remote_qkey));
    checks.equal("sizeof(struct ibv_cq)", offset_of!(ibv_cq_ex, comp_mask));
    for (index, name) in PUBLIC_OPS {
        let field = name.replace("resize_cq", "_compat_resize_cq");
        checks.equal(&format!("offsetof(struct ibv_context_ops, {field}) / sizeof(void *)"), index);
    }
    checks.run();
}
