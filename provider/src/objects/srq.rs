//! Shared receive queues, basic and XRC.

use std::ffi::c_int;
use std::ptr::NonNull;

use kernel_abi::Result;
use kernel_abi::backend::{SrqChange, SrqInit, XrcSrq};
use kernel_abi::verbs::SrqAttr;

use super::placement::{Home, Resource, destroy_queue};
use super::remote::Remote;
use super::{Context, Pd};
use crate::boundary::{check_mask, object, refuse, status};
use crate::datapath::{QueueLock, ReceiveQueue};
use crate::libibverbs::public::{Acknowledged, ibv_srq, ibv_srq_init_attr, ibv_srq_init_attr_ex};

/// `ibv_srq_init_attr_mask`.
const WITH_TYPE: u32 = 1;
const WITH_PD: u32 = 1 << 1;
const WITH_XRCD: u32 = 1 << 2;
const WITH_CQ: u32 = 1 << 3;

/// `ibv_srq_type`.
const BASIC: u32 = 0;
const XRC: u32 = 1;

/// `ibv_srq_attr_mask`.
const MAX_WR: u32 = 1;
const LIMIT: u32 = 1 << 1;

#[repr(C, align(64))]
pub struct Srq {
    ibv: ibv_srq,
    pub queue: QueueLock<ReceiveQueue>,
    /// Only an XRC queue has one.
    pub(super) number: Option<u32>,
    pub(super) remote: Remote,
    home: Home,
}

fn create(
    pd: &'static Pd,
    srq_context: usize,
    attr: &mut SrqAttr,
    xrc: Option<XrcSrq>,
) -> Result<NonNull<Srq>> {
    let (backend, pd_handle) = pd.remote.get()?;
    let home = Home::new::<Srq>(Some(pd), Resource::Srq)?;
    let srq = backend.create_srq(&SrqInit {
        user_handle: home.user_handle(),
        pd: pd_handle,
        attr: *attr,
        xrc,
    })?;
    (attr.max_wr, attr.max_sge) = (srq.ring.capacity(), srq.max_sge);
    Ok(home.settle(|home| Srq {
        ibv: ibv_srq {
            context: pd.ibv.context,
            srq_context: srq_context.into(),
            pd,
            handle: srq.handle,
            mutex: Acknowledged::new(),
        },
        queue: QueueLock::new(ReceiveQueue::new(srq.ring, srq.max_sge), pd.is_single_threaded()),
        number: xrc.map(|_| srq.number),
        remote: pd.remote.sibling(srq.handle),
        home,
    }))
}

pub extern "C" fn create_srq(
    pd: &'static Pd,
    init: &mut ibv_srq_init_attr,
) -> Option<NonNull<Srq>> {
    object(|| create(pd, init.srq_context, &mut init.attr, None))
}

pub unsafe extern "C" fn create_srq_ex(
    context: &Context,
    init: &mut ibv_srq_init_attr_ex,
) -> Option<NonNull<Srq>> {
    object(|| {
        check_mask(
            "an SRQ's comp_mask",
            init.comp_mask,
            WITH_TYPE | WITH_PD | WITH_XRCD | WITH_CQ,
        )?;
        let has = |bit: u32| init.comp_mask & bit != 0;
        // SAFETY: a field is followed only if the mask says that it is set.
        let (pd, xrcd, cq) = unsafe {
            (
                if has(WITH_PD) { init.pd.as_ref() } else { None },
                if has(WITH_XRCD) { init.xrcd.as_ref() } else { None },
                if has(WITH_CQ) { init.cq.as_ref() } else { None },
            )
        };
        let session = context.session()?;
        let pd = pd.ok_or_else(|| refuse!(INVAL, "an SRQ needs a PD"))?;
        pd.remote.within(session)?;
        let xrc = match (if has(WITH_TYPE) { init.srq_type } else { BASIC }, xrcd, cq) {
            (BASIC, ..) => None,
            (XRC, Some(xrcd), Some(cq)) => {
                Some(XrcSrq { xrcd: xrcd.remote.within(session)?, cq: cq.remote.within(session)? })
            }
            (XRC, ..) => return Err(refuse!(INVAL, "an XRC SRQ needs an XRC domain and a CQ")),
            (other, ..) => return Err(refuse!(OPNOTSUPP, "SRQ type {other} is not supported")),
        };
        create(pd, init.srq_context, &mut init.attr, xrc)
    })
}

pub extern "C" fn modify_srq(srq: &Srq, attr: &mut SrqAttr, mask: u32) -> c_int {
    status(|| {
        let (backend, handle) = srq.remote.get()?;
        if mask & !(MAX_WR | LIMIT) != 0 {
            return Err(refuse!(INVAL, "unknown bits in the SRQ attribute mask {mask:#x}"));
        }
        let change = SrqChange {
            max_wr: (mask & MAX_WR != 0).then_some(attr.max_wr),
            limit: (mask & LIMIT != 0).then_some(attr.srq_limit),
        };
        srq.queue.resize(|queue| {
            backend.modify_srq(handle, change, &mut queue.ring)?;
            if change.max_wr.is_some() {
                attr.max_wr = queue.ring.capacity();
            }
            Ok(())
        })
    })
}

pub extern "C" fn query_srq(srq: &Srq, answer: &mut SrqAttr) -> c_int {
    status(|| {
        srq.remote
            .get()
            .and_then(|(backend, srq)| backend.query_srq(srq))
            .map(|attr| *answer = attr)
    })
}

pub extern "C" fn get_srq_num(srq: &Srq, answer: &mut u32) -> c_int {
    status(|| {
        *answer = srq.number.ok_or_else(|| refuse!(OPNOTSUPP, "only an XRC SRQ has a number"))?;
        Ok(())
    })
}

pub unsafe extern "C" fn destroy_srq(srq: NonNull<Srq>) -> c_int {
    let command = |srq: &Srq| {
        srq.remote.destroy(|backend, handle| {
            backend.destroy_srq(handle).map(|read| srq.ibv.mutex.wait_for([read]))
        })
    };
    // SAFETY: the program gives the queue up.
    unsafe { destroy_queue(srq, command) }
}
