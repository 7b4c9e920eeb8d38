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
    /// The usual correction, which needs no look-up. If it returns true, the completion also needs
    /// [`finish`](Self::finish).
    #[inline(always)]
    pub fn begin(wc: &mut Wc) -> bool {
        // Only a UD receive has a source queue pair, and only it should claim a GRH.
        wc.wc_flags &= !WcFlags::GRH.bits();
        (wc.status | wc.src_qp | wc.wc_flags & KERNEL_WITH_INVALIDATE) != 0
    }

    /// The other corrections, which leave a completion alone if it needs none.
    #[cold]
    pub fn finish(&self, wc: &mut Wc) {
        if wc.status != WcStatus::Success as u32 {
            self.note_failure(wc);
        } else if wc.src_qp != 0 {
            wc.wc_flags |= WcFlags::GRH.bits();
            wc.sl = if self.came_over_ipv4(wc) { Wc::SL_IPV4 } else { wc.sl };
        } else if wc.wc_flags & KERNEL_WITH_INVALIDATE != 0 {
            wc.wc_flags = wc.wc_flags & !KERNEL_WITH_INVALIDATE | WcFlags::WITH_INV.bits();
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
