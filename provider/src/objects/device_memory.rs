//! Memory that belongs to the device.

use std::ffi::c_int;
use std::ptr::NonNull;

use super::Context;
use super::placement::{destroy, on_heap};
use super::remote::Remote;
use crate::boundary::{array, object, refuse, status};
use crate::libibverbs::Op;
use crate::libibverbs::public::{ibv_alloc_dm_attr, ibv_dm};

/// `IBV_DM_MASK_HANDLE`.
const HAS_HANDLE: u32 = 1;

#[repr(C)]
pub struct Dm {
    ibv: ibv_dm,
    pub(super) remote: Remote,
}

pub extern "C" fn alloc_dm(
    context: &'static Context,
    attr: &ibv_alloc_dm_attr,
) -> Option<NonNull<Dm>> {
    object(|| {
        if attr.comp_mask != 0 {
            return Err(refuse!(INVAL, "ibv_alloc_dm_attr.comp_mask must be zero"));
        }
        let session = context.session()?;
        let handle = session.backend.alloc_dm(attr.length, attr.log_align_req)?;
        let (memcpy_to_dm, memcpy_from_dm) = (copy_in as Op, copy_out as Op);
        let ibv = ibv_dm { context, memcpy_to_dm, memcpy_from_dm, comp_mask: HAS_HANDLE, handle };
        Ok(on_heap(Dm { ibv, remote: Remote { session, handle } }))
    })
}

pub unsafe extern "C" fn free_dm(dm: NonNull<Dm>) -> c_int {
    // SAFETY: the program gives the memory up.
    unsafe { destroy(dm, |dm| dm.remote.destroy(|backend, dm| backend.free_dm(dm))) }
}

unsafe extern "C" fn copy_in(dm: &Dm, offset: u64, from: *const u8, length: usize) -> c_int {
    status(|| {
        let (backend, dm) = dm.remote.get()?;
        // SAFETY: the program passes `length` readable bytes.
        backend.write_dm(dm, offset, unsafe { array(from, length) })
    })
}

unsafe extern "C" fn copy_out(into: *mut u8, dm: &Dm, offset: u64, length: usize) -> c_int {
    status(|| {
        let (backend, dm) = dm.remote.get()?;
        let into = if length == 0 {
            &mut []
        } else {
            // SAFETY: the program passes `length` writable bytes.
            unsafe { std::slice::from_raw_parts_mut(into, length) }
        };
        backend.read_dm(dm, offset, into)
    })
}
