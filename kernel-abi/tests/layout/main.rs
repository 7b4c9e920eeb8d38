//! Every structure and number of the ABI, checked against the system's C headers.

mod checks;

use checks::{Checks, layouts, offsets};
use ferroce_kernel_abi::event::*;
use ferroce_kernel_abi::ring::{CONSUMER_OFFSET, PRODUCER_OFFSET, SLOTS_OFFSET};
use ferroce_kernel_abi::rxe::*;
use ferroce_kernel_abi::uverbs::*;
use ferroce_kernel_abi::verbs::*;

#[test]
fn commands_match_the_headers() {
    let checks = layouts! {
        GetContext == ib_uverbs_get_context { response }
        GetContextResp == ib_uverbs_get_context_resp { async_fd, num_comp_vectors }
        QueryDevice == ib_uverbs_ex_query_device { comp_mask }
        QueryDeviceResp <= ib_uverbs_ex_query_device_resp {
            fw_ver = "base.fw_ver", limits = "base.node_guid", comp_mask, response_length, odp_caps,
            timestamp_mask, hca_core_clock, device_cap_flags_ex
        }
        QueryPort == ib_uverbs_query_port { response, port_num }
        QueryPortResp == ib_uverbs_query_port_resp {
            port_cap_flags, max_msg_sz, bad_pkey_cntr, qkey_viol_cntr, gid_tbl_len, pkey_tbl_len,
            lid, sm_lid, state, max_mtu, active_mtu, lmc, max_vl_num, sm_sl, subnet_timeout,
            init_type_reply, active_width, active_speed, phys_state, link_layer, flags
        }
        AllocPd == ib_uverbs_alloc_pd { response }
        OpenXrcd == ib_uverbs_open_xrcd { response, fd, oflags }
        RegMr == ib_uverbs_reg_mr { response, start, length, hca_va, pd_handle, access_flags }
        RegMrResp == ib_uverbs_reg_mr_resp { mr_handle, lkey, rkey }
        ReregMr == ib_uverbs_rereg_mr {
            response, mr_handle, flags, start, length, hca_va, pd_handle, access_flags
        }
        ReregMrResp == ib_uverbs_rereg_mr_resp { lkey, rkey }
        AllocMw == ib_uverbs_alloc_mw { response, pd_handle, mw_type }
        AllocMwResp == ib_uverbs_alloc_mw_resp { mw_handle, rkey }
        CreateAh == ib_uverbs_create_ah { response, user_handle, pd_handle, attr }
        CreateCq == ib_uverbs_ex_create_cq {
            user_handle, cqe, comp_vector, comp_channel, comp_mask, flags
        }
        CreateCqResp == ib_uverbs_ex_create_cq_resp {
            cq_handle = "base.cq_handle", cqe = "base.cqe", comp_mask, response_length
        }
        ResizeCq == ib_uverbs_resize_cq { response, cq_handle, cqe }
        ResizeCqResp == ib_uverbs_resize_cq_resp { cqe }
        ReqNotifyCq == ib_uverbs_req_notify_cq { cq_handle, solicited_only }
        DestroyCqResp == ib_uverbs_destroy_cq_resp { comp_events_reported, async_events_reported }
        CreateSrq == ib_uverbs_create_xsrq {
            response, user_handle, srq_type, pd_handle, attr = "max_wr", max_num_tags, xrcd_handle,
            cq_handle
        }
        CreateSrqResp == ib_uverbs_create_srq_resp { srq_handle, max_wr, max_sge, srqn }
        ModifySrq == ib_uverbs_modify_srq { srq_handle, attr_mask, max_wr, srq_limit }
        QuerySrqResp == ib_uverbs_query_srq_resp { attr = "max_wr" }
        CreateQp == ib_uverbs_ex_create_qp {
            user_handle, pd_handle, send_cq_handle, recv_cq_handle, srq_handle, cap = "max_send_wr",
            sq_sig_all, qp_type, is_srq, comp_mask, create_flags, rwq_ind_tbl_handle, source_qpn
        }
        CreateQpResp == ib_uverbs_ex_create_qp_resp {
            qp_handle = "base.qp_handle", qpn = "base.qpn", cap = "base.max_send_wr", comp_mask,
            response_length
        }
        OpenQp == ib_uverbs_open_qp { response, user_handle, pd_handle, qpn, qp_type }
        QpDest == ib_uverbs_qp_dest {
            dgid, flow_label, dlid, sgid_index, hop_limit, traffic_class, sl, src_path_bits,
            static_rate, is_global, port_num
        }
        ModifyQp == ib_uverbs_ex_modify_qp {
            dest = "base.dest", alt_dest = "base.alt_dest", qp_handle = "base.qp_handle",
            attr_mask = "base.attr_mask", common = "base.qkey", rate_limit
        }
        QueryQp == ib_uverbs_query_qp { response, qp_handle, attr_mask }
        QueryQpResp == ib_uverbs_query_qp_resp {
            dest, alt_dest, cap = "max_send_wr", common = "qkey"
        }
        Multicast == ib_uverbs_attach_mcast { gid, qp_handle, mlid }
        PostSend == ib_uverbs_post_send { response, qp_handle, wr_count, sge_count, wqe_size }
        WriteHeader == ib_uverbs_cmd_hdr { command, in_words, out_words }
        IoctlHeader == ib_uverbs_ioctl_hdr {
            length, object_id, method_id, num_attrs, reserved1, driver_id, reserved2
        }
        IoctlAttr == ib_uverbs_attr { attr_id, len, flags, attr_data, data }
        RingInfo == mminfo { offset, size, pad }
        RxeAhResp == rxe_create_ah_resp { ah_num }
        RxeQpResp == rxe_create_qp_resp { rq_mi, sq_mi }
        RxeSrqResp == rxe_create_srq_resp { mi, srq_num }
        Named == ib_uverbs_destroy_cq { response, handle = "cq_handle" }
        Named == ib_uverbs_destroy_srq { response, handle = "srq_handle" }
        Named == ib_uverbs_query_srq { response, handle = "srq_handle" }
        Named == ib_uverbs_destroy_qp { response, handle = "qp_handle" }
        ModifyQp == ib_uverbs_ex_modify_qp {
            common.qkey = "base.qkey", common.rq_psn = "base.rq_psn", common.sq_psn = "base.sq_psn",
            common.dest_qp_num = "base.dest_qp_num",
            common.qp_access_flags = "base.qp_access_flags", common.pkey_index = "base.pkey_index",
            common.alt_pkey_index = "base.alt_pkey_index", common.qp_state = "base.qp_state",
            common.cur_qp_state = "base.cur_qp_state", common.path_mtu = "base.path_mtu",
            common.path_mig_state = "base.path_mig_state",
            common.drain = "base.en_sqd_async_notify", common.max_rd_atomic = "base.max_rd_atomic",
            common.max_dest_rd_atomic = "base.max_dest_rd_atomic",
            common.min_rnr_timer = "base.min_rnr_timer", common.port_num = "base.port_num",
            common.timeout = "base.timeout", common.retry_cnt = "base.retry_cnt",
            common.rnr_retry = "base.rnr_retry", common.alt_port_num = "base.alt_port_num",
            common.alt_timeout = "base.alt_timeout"
        }
        QueryQpResp == ib_uverbs_query_qp_resp {
            common.qkey = "qkey", common.rq_psn = "rq_psn", common.sq_psn = "sq_psn",
            common.dest_qp_num = "dest_qp_num", common.qp_access_flags = "qp_access_flags",
            common.pkey_index = "pkey_index", common.alt_pkey_index = "alt_pkey_index",
            common.qp_state = "qp_state", common.cur_qp_state = "cur_qp_state",
            common.path_mtu = "path_mtu", common.path_mig_state = "path_mig_state",
            common.drain = "sq_draining", common.max_rd_atomic = "max_rd_atomic",
            common.max_dest_rd_atomic = "max_dest_rd_atomic",
            common.min_rnr_timer = "min_rnr_timer", common.port_num = "port_num",
            common.timeout = "timeout", common.retry_cnt = "retry_cnt",
            common.rnr_retry = "rnr_retry", common.alt_port_num = "alt_port_num",
            common.alt_timeout = "alt_timeout"
        }
    };
    checks.run();
}

#[test]
fn attributes_match_the_headers() {
    let mut checks = layouts! {
        Sge == ibv_sge { addr, length, lkey }
        Sge == rxe_sge { addr, length, lkey }
        GlobalRoute == ibv_global_route { dgid, flow_label, sgid_index, hop_limit, traffic_class }
        GlobalRoute == rxe_global_route { dgid, flow_label, sgid_index, hop_limit, traffic_class }
        AhAttr == ibv_ah_attr { grh, dlid, sl, src_path_bits, static_rate, is_global, port_num }
        AhAttr == ib_uverbs_ah_attr {
            grh, dlid, sl, src_path_bits, static_rate, is_global, port_num
        }
        QpCap == ibv_qp_cap {
            max_send_wr, max_recv_wr, max_send_sge, max_recv_sge, max_inline_data
        }
        QpAttr == ibv_qp_attr {
            qp_state, cur_qp_state, path_mtu, path_mig_state, qkey, rq_psn, sq_psn, dest_qp_num,
            qp_access_flags, cap, ah_attr, alt_ah_attr, pkey_index, alt_pkey_index,
            en_sqd_async_notify, sq_draining, max_rd_atomic, max_dest_rd_atomic, min_rnr_timer,
            port_num, timeout, retry_cnt, rnr_retry, alt_port_num, alt_timeout, rate_limit
        }
        SrqAttr == ibv_srq_attr { max_wr, max_sge, srq_limit }
        PortAttr <= ibv_port_attr {
            state, max_mtu, active_mtu, gid_tbl_len, port_cap_flags, max_msg_sz, bad_pkey_cntr,
            qkey_viol_cntr, pkey_tbl_len, lid, sm_lid, lmc, max_vl_num, sm_sl, subnet_timeout,
            init_type_reply, active_width, active_speed, phys_state, link_layer, flags,
            port_cap_flags2
        }
        OdpCaps == ibv_odp_caps {
            general_caps, rc_odp_caps = "per_transport_caps.rc_odp_caps",
            uc_odp_caps = "per_transport_caps.uc_odp_caps",
            ud_odp_caps = "per_transport_caps.ud_odp_caps"
        }
        OdpCaps == ib_uverbs_odp_caps {
            general_caps, rc_odp_caps = "per_transport_caps.rc_odp_caps",
            uc_odp_caps = "per_transport_caps.uc_odp_caps",
            ud_odp_caps = "per_transport_caps.ud_odp_caps"
        }
    };
    let limits = offsets! {
        DeviceLimits:
        node_guid sys_image_guid max_mr_size page_size_cap vendor_id vendor_part_id hw_ver max_qp
        max_qp_wr device_cap_flags max_sge max_sge_rd max_cq max_cqe max_mr max_pd max_qp_rd_atom
        max_ee_rd_atom max_res_rd_atom max_qp_init_rd_atom max_ee_init_rd_atom atomic_cap max_ee
        max_rdd max_mw max_raw_ipv6_qp max_raw_ethy_qp max_mcast_grp max_mcast_qp_attach
        max_total_mcast_qp_attach max_ah max_fmr max_map_per_fmr max_srq max_srq_wr max_srq_sge
        max_pkeys local_ca_ack_delay phys_port_cnt
    };
    checks.run_of_fields("ibv_device_attr", "", limits);
    checks.run_of_fields("ib_uverbs_query_device_resp", "", limits);
    checks.run();
}

#[test]
fn queue_entries_match_the_headers() {
    let mut checks = layouts! {
        Dma == rxe_dma_info { length, resid, cur_sge, num_sge, sge_offset, remote_srq = "reserved" }
        SendWqe == rxe_send_wqe {
            wr_id = "wr.wr_id", opcode = "wr.opcode", send_flags = "wr.send_flags",
            immediate = "wr.ex", operands = "wr.wr", av_link = "wr.wr.ud.av",
            route = "wr.wr.ud.av.grh", av_sockets = "wr.wr.ud.av.sgid_addr", status, state, iova,
            requester_scratch = "mask", has_rd_atomic, dma
        }
        RecvWqe == rxe_recv_wqe { wr_id, dma }
        Wc == ib_uverbs_wc {
            wr_id, status, opcode, vendor_err, byte_len, immediate = "ex", qp_num, src_qp, wc_flags,
            pkey_index, slid, sl, dlid_path_bits, port_num
        }
        Wc == ibv_wc {
            wr_id, status, opcode, vendor_err, byte_len, immediate = "imm_data", qp_num, src_qp,
            wc_flags, pkey_index, slid, sl, dlid_path_bits
        }
        AsyncEvent == ib_uverbs_async_event_desc { element, event_type }
        CompletionEvent == ib_uverbs_comp_event_desc { cq_handle }
    };
    for request in ["rxe_send_wr", "ibv_send_wr"] {
        checks.run_of_fields(request, "wr.rdma.", offsets!(Rdma: remote_addr rkey));
        checks.run_of_fields(
            request,
            "wr.atomic.",
            offsets!(Atomic: remote_addr compare_add swap rkey),
        );
    }
    checks.run_of_fields(
        "rxe_send_wr",
        "wr.ud.",
        offsets!(Datagram: remote_qpn remote_qkey pkey_index ah_num),
    );
    checks.run_of_fields(
        "rxe_send_wr",
        "wr.mw.",
        offsets!(Bind: addr length mr_lkey mw_rkey rkey access),
    );
    checks.equal("offsetof(struct rxe_queue_buf, producer_index)", PRODUCER_OFFSET);
    checks.equal("offsetof(struct rxe_queue_buf, consumer_index)", CONSUMER_OFFSET);
    checks.equal("offsetof(struct rxe_queue_buf, data)", SLOTS_OFFSET);
    checks.run();
}

/// Checks each variant against the C name made of `prefix` and its own, in capitals.
fn variants<E: TryFrom<u32> + std::fmt::Debug>(
    checks: &mut Checks,
    prefix: &str,
    renamed: &[(&str, &str)],
) {
    for (value, variant) in (0..256).filter_map(|value| Some((value, E::try_from(value).ok()?))) {
        let name = capitals(&variant);
        let name = renamed.iter().find(|(ours, _)| *ours == name).map_or(&*name, |(_, c)| c);
        // Newer than the headers of Debian 12.
        if name != "FLUSH" {
            checks.equal(&format!("{prefix}{name}"), value);
        }
    }
}

fn flags<F: bitflags::Flags<Bits: std::fmt::Display>>(
    checks: &mut Checks,
    prefix: &str,
    too_new: &[&str],
) {
    for flag in
        F::FLAGS.iter().filter(|flag| !too_new.iter().any(|new| flag.name().starts_with(new)))
    {
        checks.equal(&format!("{prefix}{}", flag.name()), flag.value().bits());
    }
}

/// `RdmaWrite` as `RDMA_WRITE`.
fn capitals(variant: &impl std::fmt::Debug) -> String {
    let spaced =
        |c: char| c.is_uppercase().then_some('_').into_iter().chain([c.to_ascii_uppercase()]);
    format!("{variant:?}").chars().flat_map(spaced).skip(1).collect()
}

#[test]
fn numbers_match_the_headers() {
    let mut checks = Checks::default();
    let atomics = [("COMPARE_SWAP", "ATOMIC_CMP_AND_SWP"), ("FETCH_ADD", "ATOMIC_FETCH_AND_ADD")];
    variants::<WrOpcode>(&mut checks, "IBV_WR_", &atomics);
    variants::<WcOpcode>(&mut checks, "IBV_WC_", &[("COMPARE_SWAP", "COMP_SWAP")]);
    variants::<WcStatus>(&mut checks, "IBV_WC_", &[]);
    variants::<QpType>(&mut checks, "IBV_QPT_", &[]);
    variants::<QpState>(&mut checks, "IBV_QPS_", &[("ERROR", "ERR")]);
    variants::<EventType>(&mut checks, "IBV_EVENT_", &[]);
    variants::<Advice>(&mut checks, "IBV_ADVISE_MR_ADVICE_", &[]);
    flags::<Access>(&mut checks, "IBV_ACCESS_", &["FLUSH"]);
    flags::<SendFlags>(&mut checks, "IBV_SEND_", &[]);
    flags::<WcFlags>(&mut checks, "IBV_WC_", &[]);
    flags::<QpAttrMask>(&mut checks, "IBV_QP_", &[]);
    flags::<DeviceCaps>(&mut checks, "IBV_DEVICE_", &["FLUSH", "ATOMIC_WRITE"]);
    flags::<OdpOps>(&mut checks, "IBV_ODP_SUPPORT_", &["FLUSH", "ATOMIC_WRITE"]);
    checks.equal("RDMA_DRIVER_RXE", DRIVER_RXE);
    checks.equal("IB_USER_VERBS_CMD_FLAG_EXTENDED", EXTENDED);
    checks.equal("sizeof(struct ib_uverbs_send_wr)", SEND_WR_SIZE);

    use Command::*;
    for command in [
        GetContext,
        QueryDevice,
        QueryPort,
        AllocPd,
        DeallocPd,
        CreateAh,
        DestroyAh,
        RegMr,
        ReregMr,
        DeregMr,
        AllocMw,
        DeallocMw,
        CreateCq,
        ResizeCq,
        DestroyCq,
        ReqNotifyCq,
        CreateQp,
        QueryQp,
        ModifyQp,
        DestroyQp,
        PostSend,
        AttachMcast,
        DetachMcast,
        ModifySrq,
        QuerySrq,
        DestroySrq,
        OpenXrcd,
        CloseXrcd,
        CreateXsrq,
        OpenQp,
    ] {
        checks.equal(
            &format!("IB_USER_VERBS_CMD_{}", capitals(&command)),
            command as u32 & !EXTENDED,
        );
    }
    checks.run();
}

#[test]
#[should_panic(expected = "offsetof(struct ibv_sge, lkey)")]
fn a_misplaced_field_is_noticed() {
    layouts! { Sge == ibv_sge { length = "lkey" } }.run();
}
