//! Every difference between the releases of libibverbs that matters to a provider.

use std::mem::offset_of;

use super::public::ibv_qp_ex;

/// Releases that share one layout.
#[derive(Debug)]
pub struct Release {
    pub first: u32,
    pub last: u32,
    /// The `NN` of `verbs_register_driver_NN` and `-rdmavNN.so`.
    pub abi: u32,
    /// Words of `verbs_context` before its `ibv_context`.
    context_words: usize,
    /// Functions in `ibv_qp_ex`; the private `comp_mask` follows the last one.
    pub builders: usize,
}

impl Release {
    pub const ALL: &[Self] = &[
        Self { first: 39, last: 43, abi: 34, context_words: 40, builders: 20 },
        Self { first: 44, last: 44, abi: 34, context_words: 40, builders: 21 },
        Self { first: 45, last: 56, abi: 34, context_words: 40, builders: 22 },
        Self { first: 57, last: 58, abi: 57, context_words: 40, builders: 22 },
        Self { first: 59, last: 61, abi: 59, context_words: 43, builders: 22 },
        Self { first: 62, last: 63, abi: 59, context_words: 44, builders: 22 },
        Self { first: 64, last: 64, abi: 64, context_words: 46, builders: 22 },
        Self { first: 65, last: 65, abi: 65, context_words: 46, builders: 22 },
    ];

    pub(super) fn context_prefix(&self) -> usize {
        self.context_words * size_of::<usize>()
    }

    pub(super) fn qp_mask_offset(&self) -> usize {
        offset_of!(ibv_qp_ex, builders) + self.builders * size_of::<usize>()
    }

    /// The slots of `verbs_context_ops`, which are sorted by name.
    pub(super) fn op_names(&self) -> impl Iterator<Item = &'static str> {
        let present = OPS.iter().filter(|(since, _)| *since <= self.first);
        let mut names: Vec<_> = present.flat_map(|(_, names)| names.split_whitespace()).collect();
        names.sort_unstable();
        names.into_iter()
    }
}

/// Each op, under the release that brought it.
const OPS: &[(u32, &str)] = &[
    (
        39,
        "advise_mr alloc_dm alloc_mw alloc_null_mr alloc_parent_domain alloc_pd alloc_td
         async_event attach_counters_point_flow attach_mcast bind_mw close_xrcd cq_event create_ah
         create_counters create_cq create_cq_ex create_flow create_flow_action_esp create_qp
         create_qp_ex create_rwq_ind_table create_srq create_srq_ex create_wq dealloc_mw
         dealloc_pd dealloc_td dereg_mr destroy_ah destroy_counters destroy_cq destroy_flow
         destroy_flow_action destroy_qp destroy_rwq_ind_table destroy_srq destroy_wq detach_mcast
         free_context free_dm get_srq_num import_dm import_mr import_pd modify_cq
         modify_flow_action_esp modify_qp modify_qp_rate_limit modify_srq modify_wq open_qp
         open_xrcd poll_cq post_recv post_send post_srq_ops post_srq_recv query_device_ex
         query_ece query_port query_qp query_qp_data_in_order query_rt_values query_srq
         read_counters reg_dm_mr reg_dmabuf_mr reg_mr req_notify_cq rereg_mr resize_cq set_ece
         unimport_dm unimport_mr unimport_pd",
    ),
    (59, "alloc_dmah dealloc_dmah reg_mr_ex"),
    (62, "dm_export_dmabuf_fd query_port_speed"),
    (64, "alloc_buf free_buf"),
    (
        65,
        "create_comp_cntr destroy_comp_cntr inc_comp_cntr inc_err_comp_cntr qp_attach_comp_cntr
         query_comp_cntr_caps read_comp_cntr read_err_comp_cntr set_comp_cntr set_err_comp_cntr",
    ),
];

/// Ops that the library copies to `ibv_context.ops`, with their places there, which never change.
pub(super) const PUBLIC_OPS: &[(usize, &str)] = &[
    (7, "alloc_mw"),
    (8, "bind_mw"),
    (9, "dealloc_mw"),
    (11, "poll_cq"),
    (12, "req_notify_cq"),
    (14, "resize_cq"),
    (20, "post_srq_recv"),
    (25, "post_send"),
    (26, "post_recv"),
];

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn releases_have_their_known_numbers_of_ops() {
        let counts: Vec<_> =
            Release::ALL.iter().map(|release| release.op_names().count()).collect();
        assert_eq!(counts, [76, 76, 76, 76, 79, 81, 83, 93]);
    }

    #[test]
    fn the_table_has_no_gap() {
        assert!(Release::ALL.windows(2).all(|pair| pair[0].last + 1 == pair[1].first));
    }
}
