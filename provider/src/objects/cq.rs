//! Completion queues.

use std::cell::Cell;
use std::ffi::c_int;
use std::ptr::{self, NonNull};
use std::sync::Arc;
use std::sync::atomic::AtomicU32;

use kernel_abi::Result;
use kernel_abi::backend::{CqInit, Progress};
use kernel_abi::kernel::Repair;
use kernel_abi::ring::Consumer;
use kernel_abi::rxe::Cqe;

use super::Context;
use super::placement::{Home, Resource, destroy_queue};
use super::remote::Remote;
use crate::boundary::{check_mask, object, refuse, status};
use crate::datapath::{Callee, QueueLock, poll_ex};
use crate::libibverbs::public::{Acknowledged, ibv_comp_channel, ibv_cq_ex, ibv_cq_init_attr_ex};

/// `ibv_cq_init_attr_mask`.
const WITH_FLAGS: u32 = 1;
const WITH_PARENT_DOMAIN: u32 = 1 << 1;

/// `ibv_create_cq_attr_flags`.
const SINGLE_THREADED: u32 = 1;
const IGNORE_OVERRUN: u32 = 1 << 1;

/// `ibv_create_cq_wc_flags`.
const STANDARD_FIELDS: u64 = 0x7f;
const TIMESTAMP_FIELDS: u64 = 1 << 7 | 1 << 11;

/// Aligned so that queues polled by different threads share no cache line.
#[repr(C, align(64))]
pub struct Cq {
    pub ibv: ibv_cq_ex,
    pub ring: QueueLock<Consumer<Cqe>>,
    pub progress: Option<Callee<dyn Progress>>,
    /// What `progress` had said when the ring was last drained.
    pub drained_at: AtomicU32,
    pub repair: Option<Arc<Repair>>,
    /// What the extended interface's accessors read, between `start_poll` and `end_poll`.
    pub current: Cell<*const Cqe>,
    pub repaired: Cell<Cqe>,
    pub remote: Remote,
    home: Home,
}

/// libibverbs fills in the program's context pointer, and counts the channel's users.
fn create(context: &'static Context, attr: &ibv_cq_init_attr_ex) -> Result<NonNull<Cq>> {
    check_mask("a CQ's comp_mask", attr.comp_mask, WITH_FLAGS | WITH_PARENT_DOMAIN)?;
    check_mask("a CQ's wc_flags", attr.wc_flags, STANDARD_FIELDS | TIMESTAMP_FIELDS)?;
    let flags = if attr.comp_mask & WITH_FLAGS != 0 { attr.flags } else { 0 };
    check_mask("a CQ's flags", flags, SINGLE_THREADED | IGNORE_OVERRUN)?;
    let domain = (attr.comp_mask & WITH_PARENT_DOMAIN != 0).then(|| {
        // SAFETY: the mask says that the field is set.
        unsafe { attr.parent_domain.as_ref() }
            .ok_or_else(|| refuse!(INVAL, "the CQ's parent domain is NULL"))
    });
    let domain = domain.transpose()?;

    let session = context.session()?;
    let home = Home::new::<Cq>(domain, Resource::Cq)?;
    let cq = session.backend.create_cq(&CqInit {
        user_handle: home.user_handle(),
        entries: attr.cqe,
        channel: attr.channel.map(|channel| channel.fd),
        vector: attr.comp_vector,
        timestamps: attr.wc_flags & TIMESTAMP_FIELDS != 0,
        ignore_overrun: flags & IGNORE_OVERRUN != 0,
    })?;
    let single_threaded =
        flags & SINGLE_THREADED != 0 || domain.is_some_and(|pd| pd.is_single_threaded());
    Ok(home.settle(|home| Cq {
        ibv: ibv_cq_ex {
            context,
            channel: ptr::null(),
            cq_context: Cell::default(),
            handle: cq.handle,
            cqe: cq.ring.capacity().into(),
            mutex: Acknowledged::new(),
            comp_mask: 0,
            status: Cell::default(),
            wr_id: Cell::default(),
            start_poll: poll_ex::functions(),
        },
        ring: QueueLock::new(cq.ring, single_threaded),
        progress: cq.progress.map(Callee::from),
        drained_at: AtomicU32::new(0),
        repair: session.repair.clone(),
        current: Cell::new(ptr::null()),
        repaired: Cell::default(),
        remote: Remote { session, handle: cq.handle },
        home,
    }))
}

pub extern "C" fn create_cq(
    context: &'static Context,
    cqe: u32,
    channel: Option<&'static ibv_comp_channel>,
    comp_vector: u32,
) -> Option<NonNull<Cq>> {
    let (wc_flags, parent_domain) = (STANDARD_FIELDS, ptr::null());
    let attr = ibv_cq_init_attr_ex {
        cqe,
        cq_context: 0,
        channel,
        comp_vector,
        wc_flags,
        comp_mask: 0,
        flags: 0,
        parent_domain,
    };
    create_cq_ex(context, &attr)
}

pub extern "C" fn create_cq_ex(
    context: &'static Context,
    attr: &ibv_cq_init_attr_ex,
) -> Option<NonNull<Cq>> {
    object(|| create(context, attr))
}

pub extern "C" fn resize_cq(cq: &Cq, entries: u32) -> c_int {
    status(|| {
        let (backend, handle) = cq.remote.get()?;
        cq.ring.resize(|ring| {
            backend.resize_cq(handle, entries, ring)?;
            cq.ibv.cqe.set(ring.capacity());
            Ok(())
        })
    })
}

pub extern "C" fn req_notify_cq(cq: &Cq, solicited_only: c_int) -> c_int {
    status(|| cq.remote.get().and_then(|(backend, cq)| backend.notify_cq(cq, solicited_only != 0)))
}

pub unsafe extern "C" fn destroy_cq(cq: NonNull<Cq>) -> c_int {
    let command = |cq: &Cq| {
        cq.remote.destroy(|backend, handle| {
            backend
                .destroy_cq(handle)
                .map(|read| cq.ibv.mutex.wait_for([read.completion, read.asynchronous]))
        })
    };
    // SAFETY: the program gives the queue up.
    unsafe { destroy_queue(cq, command) }
}
