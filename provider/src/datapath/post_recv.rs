//! `ibv_post_recv` and `ibv_post_srq_recv`.

use std::ffi::c_int;

use kernel_abi::ring::Producer;
use kernel_abi::rxe::{Dma, RecvWqe};
use kernel_abi::verbs::Sge;

use super::QueueLock;
use super::refusal::{Refusal, require};
use super::send_entry::copy_sges;
use crate::boundary::guard;
use crate::libibverbs::public::ibv_recv_wr;
use crate::objects::{Qp, Srq};

pub struct ReceiveQueue {
    pub ring: Producer<RecvWqe>,
    max_sge: u32,
}

impl ReceiveQueue {
    pub fn new(ring: Producer<RecvWqe>, max_sge: u32) -> Self {
        assert!(max_sge as usize * size_of::<Sge>() <= ring.tail_bytes());
        Self { ring, max_sge }
    }

    /// # Safety
    /// The request's list must hold `count` SGEs.
    #[inline(always)]
    unsafe fn stage(&mut self, wr: &ibv_recv_wr, count: u32) -> Result<(), Refusal> {
        self.ring.stage(Refusal::Full, |slot| {
            // SAFETY: by the caller's guarantee, and `new` checked the room in the slots.
            let length = unsafe { copy_sges(slot.tail, self.max_sge, wr.sg_list, count as usize) }?;
            let length = u32::try_from(length).or(Err(Refusal::TooLong))?;
            (slot.entry.wr_id, slot.entry.dma) = (wr.wr_id, Dma::new(length, count));
            Ok(())
        })
    }
}

/// The usual call, for which the compiler makes straight-line code: one request with one SGE, on a
/// free queue with room. `None` leaves everything to [`post_list`].
///
/// # Safety
/// `wr` must be a valid request or null.
#[inline(always)]
unsafe fn post_common(queue: &QueueLock<ReceiveQueue>, wr: *const ibv_recv_wr) -> Option<()> {
    // SAFETY: by the caller's guarantee.
    let wr = unsafe { wr.as_ref() }.filter(|wr| wr.next.is_null() && wr.num_sge == 1)?;
    let mut queue = queue.try_lock()?;
    // SAFETY: as above.
    unsafe { queue.stage(wr, 1) }.ok()?;
    queue.ring.publish();
    Some(())
}

/// Posts the requests before the first bad one, which it leaves in `bad`.
///
/// # Safety
/// `next` must start a list of valid requests, and `bad` must be writable or null.
#[inline(always)]
unsafe fn post_list(
    queue: Result<&QueueLock<ReceiveQueue>, Refusal>,
    mut next: *const ibv_recv_wr,
    bad: *mut *const ibv_recv_wr,
) -> Result<(), Refusal> {
    // SAFETY: by the caller's guarantee.
    unsafe {
        let posted = queue.and_then(QueueLock::lock).and_then(|mut queue| {
            let mut stage_all = || {
                while let Some(wr) = next.as_ref() {
                    queue.stage(wr, wr.num_sge)?;
                    next = wr.next;
                }
                Ok(())
            };
            let staged = stage_all();
            queue.ring.publish();
            staged
        });
        if let (Err(_), Some(bad)) = (posted, bad.as_mut()) {
            *bad = next;
        }
        posted
    }
}

#[inline(always)]
fn queue_of(qp: &Qp) -> Result<&QueueLock<ReceiveQueue>, Refusal> {
    let queue = qp.recv.as_deref().ok_or(Refusal::NoQueue)?;
    require(qp.state.accepts_receives(), Refusal::InReset).map(|()| queue)
}

#[inline(always)]
fn has_failed(qp: &Qp) -> bool {
    qp.recv.as_ref().is_some_and(|queue| qp.state.failed_after_post(queue.is_shared()))
}

pub unsafe extern "C" fn post_recv(
    qp: &Qp,
    first: *const ibv_recv_wr,
    bad: *mut *const ibv_recv_wr,
) -> c_int {
    // SAFETY: the program passes a list of valid requests, and a place for `bad`.
    unsafe {
        if guard(None, || post_common(queue_of(qp).ok()?, first)).is_none() {
            return post_recv_list(qp, first, bad);
        }
    }
    if has_failed(qp) { flush_receives(qp) } else { 0 }
}

#[inline(never)]
unsafe extern "C" fn post_recv_list(
    qp: &Qp,
    first: *const ibv_recv_wr,
    bad: *mut *const ibv_recv_wr,
) -> c_int {
    // SAFETY: as for `post_recv`.
    let posted = guard(Err(Refusal::Unusable), || unsafe { post_list(queue_of(qp), first, bad) });
    if !matches!(posted, Err(Refusal::Unusable | Refusal::NoQueue)) && has_failed(qp) {
        flush_receives(qp);
    }
    posted.map_or_else(|refusal| refusal.report("ibv_post_recv", Some(qp.number())), |()| 0)
}

#[cold]
#[inline(never)]
extern "C" fn flush_receives(qp: &Qp) -> c_int {
    guard((), || qp.doorbell.flush_receives());
    0
}

pub unsafe extern "C" fn post_srq_recv(
    srq: &Srq,
    first: *const ibv_recv_wr,
    bad: *mut *const ibv_recv_wr,
) -> c_int {
    // SAFETY: the program passes a list of valid requests, and a place for `bad`.
    unsafe {
        guard(None, || post_common(&srq.queue, first))
            .map_or_else(|| post_srq_list(srq, first, bad), |()| 0)
    }
}

#[inline(never)]
unsafe extern "C" fn post_srq_list(
    srq: &Srq,
    first: *const ibv_recv_wr,
    bad: *mut *const ibv_recv_wr,
) -> c_int {
    // SAFETY: as for `post_srq_recv`.
    let posted = guard(Err(Refusal::Unusable), || unsafe { post_list(Ok(&srq.queue), first, bad) });
    posted.map_or_else(|refusal| refusal.report("ibv_post_srq_recv", None), |()| 0)
}
