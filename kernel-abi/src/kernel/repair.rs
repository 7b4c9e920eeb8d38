//! Corrects the kernel's completions where they differ from what hardware reports.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::queue_pair::{QueuePair, Receives};
use crate::backend::Doorbell;
use crate::lock::SpinLock;
use crate::ring::History;
use crate::rxe::{RecvWqe, Wc};
use crate::verbs::{QpState, WcFlags, WcStatus};

pub(super) type PostedReceives = SpinLock<History<RecvWqe>>;

/// The kernel's own `IB_WC_WITH_INVALIDATE`, which programs would take for `IBV_WC_IP_CSUM_OK`.
const KERNEL_WITH_INVALIDATE: u32 = 1 << 2;

/// Knows a context's queue pairs by number, which is all that a completion says of them.
#[derive(Default)]
pub struct Repair {
    pub(super) queue_pairs: SpinLock<BTreeMap<u32, Arc<QueuePair>>>,
}

impl Repair {
    /// The `wc_flags` that hardware would report.
    #[inline(always)]
    pub fn flags(wc: &Wc) -> u32 {
        // Only a UD receive has a source queue pair, and only it should claim a GRH.
        if wc.src_qp != 0 {
            return wc.wc_flags;
        }
        let invalidated =
            if wc.wc_flags & KERNEL_WITH_INVALIDATE != 0 { WcFlags::WITH_INV.bits() } else { 0 };
        wc.wc_flags & !(WcFlags::GRH.bits() | KERNEL_WITH_INVALIDATE) | invalidated
    }

    /// False if correcting the [`flags`](Self::flags) is all that the completion needs.
    #[inline(always)]
    pub fn needs_look_up(wc: &Wc) -> bool {
        (wc.status | wc.src_qp) != 0
    }

    /// The corrections that depend on the queue pair. Each completion may come here only once.
    #[cold]
    pub fn look_up(&self, wc: &mut Wc) {
        if wc.status != WcStatus::Success as u32 {
            self.note_failure(wc);
        } else if wc.src_qp != 0 && self.came_over_ipv4(wc) {
            wc.sl = Wc::SL_IPV4;
        }
    }

    fn queue_pair(&self, wc: &Wc) -> Option<Arc<QueuePair>> {
        self.queue_pairs.lock().get(&wc.qp_num).cloned()
    }

    /// An error completion is the first sign that the kernel has moved a queue pair to ERR.
    fn note_failure(&self, wc: &Wc) {
        let Wc { qp_num, wr_id, status, .. } = *wc;
        if let Ok(status) = WcStatus::try_from(status)
            && status != WcStatus::WrFlushErr
        {
            tracing::warn!("QP {qp_num:#x}: the kernel ended request {wr_id:#x} with {status:?}");
        }
        if let Some(qp) = self.queue_pair(wc)
            && matches!(qp.receives, Receives::Own(_))
            && qp.state.get() != QpState::Error
        {
            qp.flush_receives();
        }
    }

    /// The GRH area starts with an IPv6 header's version, or with zeros before an IPv4 header.
    fn came_over_ipv4(&self, wc: &Wc) -> bool {
        let buffer = self.queue_pair(wc).and_then(|qp| match &qp.receives {
            Receives::Own(posted) => posted.lock().buffer_of(wc.wr_id),
            Receives::Shared(posted) => posted.lock().buffer_of(wc.wr_id),
            Receives::None => None,
        });
        buffer.and_then(read_own_byte) == Some(0)
    }
}

/// Reads through the kernel, as the program may have unmapped the buffer.
fn read_own_byte(addr: u64) -> Option<u8> {
    let mut byte = 0u8;
    let to = libc::iovec { iov_base: (&raw mut byte).cast(), iov_len: 1 };
    let from = libc::iovec { iov_base: addr as *mut _, iov_len: 1 };
    // SAFETY: the call writes only `byte`, and checks the other address itself.
    let read = unsafe { libc::process_vm_readv(libc::getpid(), &to, 1, &from, 1, 0) };
    (read == 1).then_some(byte)
}
