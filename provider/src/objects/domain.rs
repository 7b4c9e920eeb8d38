//! Protection domains, and the thread and parent domains that only the front end knows of.

use std::ffi::c_int;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicU32, Ordering};

use kernel_abi::Result;

use super::Context;
use super::placement::{Allocator, destroy, on_heap};
use super::remote::Remote;
use crate::boundary::{check_mask, object, refuse};
use crate::libibverbs::public::{ibv_parent_domain_init_attr, ibv_pd};

const WITH_ALLOCATORS: u32 = 1;
const WITH_PD_CONTEXT: u32 = 1 << 1;

/// A protection domain, or a parent domain, which shares the handle of the one that it wraps.
#[repr(C)]
pub struct Pd {
    pub(super) ibv: ibv_pd,
    pub(super) remote: Remote,
    /// Queues and parent domains; the back end counts the rest.
    pub(super) users: Users,
    pub(super) allocator: Option<Allocator>,
    wrapped: Option<Use>,
    thread_domain: Option<Use>,
}

#[repr(C)]
pub struct Td {
    context: &'static Context,
    users: Users,
}

#[derive(Default)]
pub struct Users(AtomicU32);

/// Keeps a domain from being freed.
pub struct Use(&'static Users);

impl Users {
    pub fn add(&'static self) -> Use {
        self.0.fetch_add(1, Ordering::Relaxed);
        Use(self)
    }

    fn check_none(&self) -> Result<()> {
        match self.0.load(Ordering::Acquire) {
            0 => Ok(()),
            users => Err(refuse!(BUSY, "the domain is in use by {users} queues or parent domains")),
        }
    }
}

impl Drop for Use {
    fn drop(&mut self) {
        self.0.0.fetch_sub(1, Ordering::Release);
    }
}

impl Pd {
    fn new(context: &'static Context, remote: Remote) -> Self {
        let ibv = ibv_pd { context, handle: remote.handle };
        Self {
            ibv,
            remote,
            users: Users::default(),
            allocator: None,
            wrapped: None,
            thread_domain: None,
        }
    }

    /// Whether the program promised to use this domain's queues from one thread at a time.
    pub(super) fn is_single_threaded(&self) -> bool {
        self.thread_domain.is_some()
    }

    /// The same for two domains exactly if they protect the same things.
    pub(super) fn identity(&self) -> usize {
        std::ptr::from_ref(self.wrapped.as_ref().map_or(&self.users, |wrapped| wrapped.0)).addr()
    }
}

pub extern "C" fn alloc_pd(context: &'static Context) -> Option<NonNull<Pd>> {
    object(|| {
        let session = context.session()?;
        Ok(on_heap(Pd::new(context, Remote { session, handle: session.backend.alloc_pd()? })))
    })
}

pub extern "C" fn alloc_parent_domain(
    context: &'static Context,
    attr: &ibv_parent_domain_init_attr,
) -> Option<NonNull<Pd>> {
    object(|| {
        check_mask(
            "a parent domain's comp_mask",
            attr.comp_mask,
            WITH_ALLOCATORS | WITH_PD_CONTEXT,
        )?;
        let pd = attr.pd.filter(|pd| pd.wrapped.is_none());
        let pd = pd.ok_or_else(|| refuse!(INVAL, "a parent domain needs a plain PD to wrap"))?;
        pd.remote.within(context.session()?)?;
        let pd_context = if attr.comp_mask & WITH_PD_CONTEXT != 0 { attr.pd_context } else { 0 };
        let allocator =
            match (attr.comp_mask & WITH_ALLOCATORS != 0).then_some((attr.alloc, attr.free)) {
                None => None,
                Some((Some(alloc), Some(free))) => Some(Allocator { alloc, free, pd_context }),
                Some(_) => return Err(refuse!(INVAL, "a parent domain needs both alloc and free")),
            };
        Ok(on_heap(Pd {
            allocator,
            wrapped: Some(pd.users.add()),
            thread_domain: attr.td.map(|td| td.users.add()),
            ..Pd::new(context, pd.remote)
        }))
    })
}

pub unsafe extern "C" fn dealloc_pd(pd: NonNull<Pd>) -> c_int {
    let command = |pd: &Pd| {
        pd.users.check_none()?;
        if pd.wrapped.is_some() {
            Ok(())
        } else {
            pd.remote.destroy(|backend, pd| backend.dealloc_pd(pd))
        }
    };
    // SAFETY: the program gives the domain up.
    unsafe { destroy(pd, command) }
}

/// `ibv_td_init_attr` is only its `comp_mask`.
pub extern "C" fn alloc_td(context: &'static Context, comp_mask: &u32) -> Option<NonNull<Td>> {
    object(|| {
        check_mask("a thread domain's comp_mask", *comp_mask, 0u32)?;
        Ok(on_heap(Td { context, users: Users::default() }))
    })
}

pub unsafe extern "C" fn dealloc_td(td: NonNull<Td>) -> c_int {
    // SAFETY: the program gives the domain up.
    unsafe { destroy(td, |td| td.users.check_none()) }
}
