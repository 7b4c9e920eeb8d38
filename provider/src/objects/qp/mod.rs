//! Queue pairs.

mod create;

use std::ffi::c_int;
use std::mem::MaybeUninit;
use std::ptr::NonNull;
use std::sync::Arc;

use kernel_abi::backend::Doorbell;
use kernel_abi::state::StateCell;
use kernel_abi::verbs::{Gid, QpAttr, QpAttrMask, QpCap, QpState};

pub use create::{create_qp, create_qp_ex, open_qp};

use super::placement::{Home, destroy_queue};
use super::remote::Remote;
use crate::boundary::{refuse, status};
use crate::datapath::{Callee, QueueLock, ReceiveQueue, SendQueue};
use crate::libibverbs::public::{ibv_qp_ex, ibv_qp_init_attr};

#[repr(C)]
pub struct Qp {
    pub ibv: ibv_qp_ex,
    pub state: Arc<StateCell>,
    pub doorbell: Callee<dyn Doorbell>,
    pub send: Option<QueueLock<SendQueue>>,
    pub recv: Option<Arc<QueueLock<ReceiveQueue>>>,
    cap: QpCap,
    signal_all: bool,
    remote: Remote,
    home: Home,
}

impl Qp {
    pub fn number(&self) -> u32 {
        self.ibv.qp_base.qp_num
    }

    /// Removes this queue pair's unpolled completions, as hardware does on reset and destruction.
    fn withdraw_completions(&self) {
        let base = &self.ibv.qp_base;
        // SAFETY: a completion queue outlives the queue pairs that use it.
        let queues = [base.send_cq, base.recv_cq].map(|cq| unsafe { cq.as_ref() });
        for mut ring in queues.into_iter().flatten().filter_map(|cq| cq.ring.lock().ok()) {
            ring.retain(|cqe| cqe.wc.qp_num != self.number());
        }
    }
}

/// libibverbs updates the public `state` afterwards.
pub extern "C" fn modify_qp(qp: &Qp, attr: &QpAttr, mask: u32) -> c_int {
    status(|| {
        let (backend, handle) = qp.remote.get()?;
        let mask = QpAttrMask::from_bits(mask).ok_or_else(|| {
            refuse!(INVAL, "QP {:#x}: unknown bits in the attribute mask {mask:#x}", qp.number())
        })?;
        backend.modify_qp(handle, attr, mask)?;
        if mask.contains(QpAttrMask::STATE) && attr.qp_state == QpState::Reset as u32 {
            qp.withdraw_completions();
        }
        Ok(())
    })
}

/// Every attribute is returned, whatever the mask.
pub extern "C" fn query_qp(
    qp: &Qp,
    attr: &mut MaybeUninit<QpAttr>,
    _mask: u32,
    init: &mut MaybeUninit<ibv_qp_init_attr>,
) -> c_int {
    status(|| {
        let (backend, handle) = qp.remote.get()?;
        attr.write(QpAttr { cap: qp.cap, ..backend.query_qp(handle)? });
        let base = &qp.ibv.qp_base;
        init.write(ibv_qp_init_attr {
            qp_context: base.qp_context.get(),
            send_cq: base.send_cq,
            recv_cq: base.recv_cq,
            srq: base.srq,
            cap: qp.cap,
            qp_type: base.qp_type,
            sq_sig_all: qp.signal_all.into(),
        });
        Ok(())
    })
}

pub unsafe extern "C" fn destroy_qp(qp: NonNull<Qp>) -> c_int {
    let command = |qp: &Qp| {
        qp.remote.destroy(|backend, handle| {
            let events_read = backend.destroy_qp(handle)?;
            qp.withdraw_completions();
            qp.ibv.qp_base.mutex.wait_for([events_read]);
            Ok(())
        })
    };
    // SAFETY: the program gives the queue pair up.
    unsafe { destroy_queue(qp, command) }
}

pub extern "C" fn attach_mcast(qp: &Qp, group: &Gid, lid: u16) -> c_int {
    status(|| qp.remote.get().and_then(|(backend, qp)| backend.attach_multicast(qp, group, lid)))
}

pub extern "C" fn detach_mcast(qp: &Qp, group: &Gid, lid: u16) -> c_int {
    status(|| qp.remote.get().and_then(|(backend, qp)| backend.detach_multicast(qp, group, lid)))
}
