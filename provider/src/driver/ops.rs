//! The verbs that this provider serves. libibverbs answers the others with `EOPNOTSUPP`.

use crate::datapath::{poll, post_recv, post_send};
use crate::libibverbs::Op;
use crate::objects::{
    ah, buffer, context, cq, device_memory, domain, mr, mw, qp, query, srq, xrcd,
};

/// Each function has the name of its slot in `verbs_context_ops`.
macro_rules! ops {
    ($($module:ident: $($op:ident)+;)+) => {
        pub fn named(name: &str) -> Op {
            match name {
                $($(stringify!($op) => $module::$op as Op,)+)+
                _ => std::ptr::null(),
            }
        }
    };
}

ops! {
    context: free_context;
    query: query_device_ex query_port query_rt_values;
    domain: alloc_pd dealloc_pd alloc_td dealloc_td alloc_parent_domain;
    xrcd: open_xrcd close_xrcd;
    mr: reg_mr reg_mr_ex reg_dmabuf_mr reg_dm_mr alloc_null_mr rereg_mr dereg_mr advise_mr;
    mw: alloc_mw dealloc_mw;
    device_memory: alloc_dm free_dm;
    buffer: alloc_buf free_buf;
    ah: create_ah destroy_ah;
    cq: create_cq create_cq_ex resize_cq req_notify_cq destroy_cq;
    srq: create_srq create_srq_ex modify_srq query_srq get_srq_num destroy_srq;
    qp: create_qp create_qp_ex open_qp modify_qp query_qp destroy_qp attach_mcast detach_mcast;
    post_send: post_send bind_mw;
    post_recv: post_recv post_srq_recv;
    poll: poll_cq;
}
