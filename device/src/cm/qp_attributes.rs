//! What a QP must be told on each step to RTS: the answer to `rdma_init_qp_attr`.

use kernel_abi::verbs::{Access, QpAttrMask as Mask, QpState, QpType};
use kernel_abi::{Errno, ucm};

use super::addressing::PORT_NUMBER;
use super::identifier::{Identifier, Route};
use super::{Result, refusal};

impl Identifier {
    pub fn qp_attributes(&self, state: u32) -> Result<ucm::QpAttr> {
        let route = self.route()?;
        let init = Mask::PKEY_INDEX | Mask::PORT;
        let connected = Mask::AV | Mask::PATH_MTU | Mask::DEST_QPN | Mask::RQ_PSN;
        let requester = Mask::TIMEOUT | Mask::RETRY_CNT | Mask::RNR_RETRY | Mask::MAX_QP_RD_ATOMIC;
        let mask = match (QpState::try_from(state), self.qp_type) {
            (Ok(QpState::Init), QpType::Ud) => init | Mask::QKEY,
            (Ok(QpState::Rtr), QpType::Ud) => Mask::empty(),
            (Ok(QpState::Rts), QpType::Ud) => Mask::SQ_PSN,
            (Ok(QpState::Init), _) => init | Mask::ACCESS_FLAGS,
            (Ok(QpState::Rtr | QpState::Rts), _) if self.terms.is_none() => {
                return Err(refusal(Errno::INVAL, "the peer's QP is not known yet"));
            }
            (Ok(QpState::Rtr), QpType::Uc | QpType::XrcSend) => connected,
            (Ok(QpState::Rtr), _) => connected | Mask::MAX_DEST_RD_ATOMIC | Mask::MIN_RNR_TIMER,
            (Ok(QpState::Rts), QpType::Uc) => Mask::SQ_PSN,
            (Ok(QpState::Rts), QpType::XrcRecv) => Mask::SQ_PSN | Mask::TIMEOUT,
            (Ok(QpState::Rts), _) => Mask::SQ_PSN | requester,
            _ => return Err(refusal(Errno::INVAL, "the state must be INIT, RTR or RTS")),
        };
        let access = match self.terms.map(|terms| terms.responder_resources) {
            None => Access::empty(),
            Some(0) => Access::REMOTE_WRITE,
            Some(_) => {
                Access::REMOTE_WRITE
                    | Access::REMOTE_READ
                    | Access::REMOTE_ATOMIC
                    | Access::FLUSH_GLOBAL
            }
        };
        let terms = self.terms.unwrap_or_default();
        Ok(ucm::QpAttr {
            qp_attr_mask: (Mask::STATE | mask).bits(),
            qp_state: state,
            path_mtu: route.mtu.into(),
            qkey: ucm::UDP_QKEY,
            rq_psn: self.psn,
            sq_psn: terms.psn,
            dest_qp_num: terms.qpn,
            qp_access_flags: access.bits(),
            ah_attr: address_vector(&route),
            pkey_index: route.pkey_index,
            max_rd_atomic: terms.initiator_depth,
            max_dest_rd_atomic: terms.responder_resources,
            port_num: PORT_NUMBER,
            timeout: self.ack_timeout,
            retry_cnt: self.retry_count,
            rnr_retry: terms.rnr_retry_count,
            ..Default::default()
        })
    }
}

pub fn address_vector(route: &Route) -> ucm::AhAttr {
    let path = route.peer.path;
    let grh = ucm::GlobalRoute {
        dgid: path.destination.octets(),
        flow_label: path.flow_label,
        sgid_index: route.gid_index,
        hop_limit: path.hop_limit,
        traffic_class: path.traffic_class,
        reserved: 0,
    };
    ucm::AhAttr { grh, is_global: 1, port_num: PORT_NUMBER, ..Default::default() }
}
