//! XRC domains.

use std::ffi::c_int;
use std::ptr::NonNull;

use super::Context;
use super::placement::{destroy, on_heap};
use super::remote::Remote;
use crate::boundary::{check_mask, object, refuse};
use crate::libibverbs::public::ibv_xrcd_init_attr;

/// `IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS`.
const FD_AND_FLAGS: u32 = 0b11;

#[repr(C)]
pub struct Xrcd {
    context: &'static Context,
    pub(super) remote: Remote,
}

pub extern "C" fn open_xrcd(
    context: &'static Context,
    attr: &ibv_xrcd_init_attr,
) -> Option<NonNull<Xrcd>> {
    object(|| {
        check_mask("an XRC domain's comp_mask", attr.comp_mask, FD_AND_FLAGS)?;
        if attr.comp_mask != FD_AND_FLAGS {
            return Err(refuse!(INVAL, "an XRC domain needs both fd and oflags in comp_mask"));
        }
        let session = context.session()?;
        let handle = session.backend.open_xrcd((attr.fd != -1).then_some(attr.fd), attr.oflags)?;
        Ok(on_heap(Xrcd { context, remote: Remote { session, handle } }))
    })
}

pub unsafe extern "C" fn close_xrcd(xrcd: NonNull<Xrcd>) -> c_int {
    // SAFETY: the program gives the domain up.
    unsafe { destroy(xrcd, |xrcd| xrcd.remote.destroy(|backend, xrcd| backend.close_xrcd(xrcd))) }
}
