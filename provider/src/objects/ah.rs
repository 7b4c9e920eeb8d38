//! Address handles.

use std::ffi::c_int;
use std::ptr::NonNull;

use kernel_abi::verbs::{AhAttr, GlobalRoute};

use super::Pd;
use super::placement::{destroy, on_heap};
use super::remote::Remote;
use crate::boundary::object;
use crate::libibverbs::public::ibv_ah;

#[repr(C)]
pub struct Ah {
    ibv: ibv_ah,
    /// The [`identity`](Pd::identity) of its domain.
    pub domain: usize,
    pub index: u32,
    pub route: GlobalRoute,
    remote: Remote,
}

pub extern "C" fn create_ah(pd: &Pd, attr: &AhAttr) -> Option<NonNull<Ah>> {
    object(|| {
        let (backend, pd_handle) = pd.remote.get()?;
        // The reserved bytes are padding to the program, so they hold anything.
        let route = GlobalRoute { reserved: 0, ..attr.grh };
        let ah = backend.create_ah(pd_handle, &AhAttr { grh: route, reserved: 0, ..*attr })?;
        Ok(on_heap(Ah {
            ibv: ibv_ah { context: pd.ibv.context, pd, handle: ah.handle },
            domain: pd.identity(),
            index: ah.index,
            route,
            remote: pd.remote.sibling(ah.handle),
        }))
    })
}

pub unsafe extern "C" fn destroy_ah(ah: NonNull<Ah>) -> c_int {
    // SAFETY: the program gives the handle up.
    unsafe { destroy(ah, |ah| ah.remote.destroy(|backend, ah| backend.destroy_ah(ah))) }
}
