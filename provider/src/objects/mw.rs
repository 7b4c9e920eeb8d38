//! Memory windows. Binding one is a work request.

use std::ffi::c_int;
use std::ptr::NonNull;

use kernel_abi::verbs::MwType;

use super::Pd;
use super::placement::{destroy, on_heap};
use super::remote::Remote;
use crate::boundary::{object, refuse};
use crate::libibverbs::public::ibv_mw;

#[repr(C)]
pub struct Mw {
    pub ibv: ibv_mw,
    remote: Remote,
}

pub extern "C" fn alloc_mw(pd: &Pd, r#type: u32) -> Option<NonNull<Mw>> {
    object(|| {
        let (backend, pd_handle) = pd.remote.get()?;
        let mw_type =
            MwType::try_from(r#type).map_err(|_| refuse!(INVAL, "a window's type is 1 or 2"))?;
        let mw = backend.alloc_mw(pd_handle, mw_type)?;
        let ibv =
            ibv_mw { context: pd.ibv.context, pd, rkey: mw.rkey.into(), handle: mw.handle, r#type };
        Ok(on_heap(Mw { ibv, remote: pd.remote.sibling(mw.handle) }))
    })
}

pub unsafe extern "C" fn dealloc_mw(mw: NonNull<Mw>) -> c_int {
    // SAFETY: the program gives the window up.
    unsafe { destroy(mw, |mw| mw.remote.destroy(|backend, mw| backend.dealloc_mw(mw))) }
}
