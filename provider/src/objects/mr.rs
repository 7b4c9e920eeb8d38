//! Memory regions.

use std::cell::Cell;
use std::ffi::c_int;
use std::ptr::NonNull;

use kernel_abi::Result;
use kernel_abi::backend::{HostRange, MrChange, MrSource};
use kernel_abi::verbs::{Access, Advice, Sge};

use super::Pd;
use super::device_memory::Dm;
use super::placement::{destroy, on_heap};
use super::remote::Remote;
use crate::boundary::{array, check_mask, object, refuse, status};
use crate::libibverbs::private::{MR_TYPE_DMABUF, MR_TYPE_MR, MR_TYPE_NULL};
use crate::libibverbs::public::{ibv_mr, ibv_mr_init_attr};

/// `IBV_ACCESS_OPTIONAL_RANGE`: hints, such as relaxed ordering, that a device may ignore.
const OPTIONAL_ACCESS: u32 = 0x3ff << 20;

/// `ibv_mr_init_attr_mask`.
const WITH_IOVA: u64 = 1;
const WITH_ADDR: u64 = 1 << 1;
const WITH_FD: u64 = 1 << 2;
const WITH_FD_OFFSET: u64 = 1 << 3;

/// `ibv_rereg_mr_flags`.
const CHANGE_TRANSLATION: u32 = 1;
const CHANGE_PD: u32 = 1 << 1;
const CHANGE_ACCESS: u32 = 1 << 2;

const ADVISE_FLUSH: u32 = 1;

/// The first three fields are libibverbs' `verbs_mr`. From the last two of them it decides whether
/// the region can be re-registered, and whether its pages were kept out of forked children.
#[repr(C)]
pub struct Mr {
    pub ibv: ibv_mr,
    mr_type: u32,
    access: u32,
    remote: Remote,
}

fn parse_access(bits: u32) -> Result<Access> {
    Access::from_bits(bits & !OPTIONAL_ACCESS)
        .ok_or_else(|| refuse!(INVAL, "unknown access flags in {bits:#x}"))
}

fn register(pd: &Pd, source: MrSource, access: u32) -> Result<NonNull<Mr>> {
    let (backend, pd_handle) = pd.remote.get()?;
    let mr = backend.reg_mr(pd_handle, source, parse_access(access)?)?;
    let (mr_type, addr, length) = match source {
        MrSource::Host(range) => (MR_TYPE_MR, range.addr, range.length),
        MrSource::DmaBuf { offset, length, .. } => (MR_TYPE_DMABUF, offset, length),
        // The library has no type for device memory, and leaves this one's address alone.
        MrSource::DeviceMemory { length, .. } => (MR_TYPE_DMABUF, 0, length),
        MrSource::Null => (MR_TYPE_NULL, 0, u64::MAX),
    };
    let ibv = ibv_mr {
        context: pd.ibv.context,
        pd: Cell::new(pd),
        addr: addr.into(),
        length: length.into(),
        handle: mr.handle,
        lkey: mr.lkey.into(),
        rkey: mr.rkey.into(),
    };
    Ok(on_heap(Mr { ibv, mr_type, access, remote: pd.remote.sibling(mr.handle) }))
}

pub extern "C" fn reg_mr(
    pd: &Pd,
    addr: u64,
    length: u64,
    iova: u64,
    access: u32,
) -> Option<NonNull<Mr>> {
    object(|| register(pd, MrSource::Host(HostRange { addr, length, iova }), access))
}

pub extern "C" fn reg_dmabuf_mr(
    pd: &Pd,
    offset: u64,
    length: u64,
    iova: u64,
    fd: c_int,
    access: u32,
) -> Option<NonNull<Mr>> {
    object(|| register(pd, MrSource::DmaBuf { fd, offset, length, iova }, access))
}

pub extern "C" fn reg_mr_ex(pd: &Pd, attr: &ibv_mr_init_attr) -> Option<NonNull<Mr>> {
    const HOST_WITH_IOVA: u64 = WITH_ADDR | WITH_IOVA;
    const DMA_BUF: u64 = WITH_FD | WITH_FD_OFFSET | WITH_IOVA;
    object(|| {
        let ibv_mr_init_attr { length, access, comp_mask, iova, addr, fd, fd_offset: offset } =
            *attr;
        check_mask("a region's comp_mask", comp_mask, HOST_WITH_IOVA | DMA_BUF)?;
        let source = match comp_mask {
            WITH_ADDR => MrSource::Host(HostRange { addr, length, iova: addr }),
            HOST_WITH_IOVA => MrSource::Host(HostRange { addr, length, iova }),
            DMA_BUF => MrSource::DmaBuf { fd, offset, length, iova },
            _ => {
                return Err(refuse!(
                    INVAL,
                    "a region needs either addr, or fd with fd_offset and iova"
                ));
            }
        };
        register(pd, source, access)
    })
}

pub extern "C" fn reg_dm_mr(
    pd: &Pd,
    dm: &Dm,
    offset: u64,
    length: u64,
    access: u32,
) -> Option<NonNull<Mr>> {
    object(|| {
        let dm = dm.remote.within(pd.remote.session)?;
        register(pd, MrSource::DeviceMemory { dm, offset, length }, access)
    })
}

pub extern "C" fn alloc_null_mr(pd: &Pd) -> Option<NonNull<Mr>> {
    object(|| register(pd, MrSource::Null, Access::LOCAL_WRITE.bits()))
}

/// libibverbs updates the region's public PD, address and length afterwards.
pub unsafe extern "C" fn rereg_mr(
    mr: &Mr,
    flags: u32,
    pd: *const Pd,
    addr: u64,
    length: u64,
    access: u32,
) -> c_int {
    status(|| {
        let (backend, handle) = mr.remote.get()?;
        let new_pd = || {
            // SAFETY: with CHANGE_PD, `pd` is a domain or null.
            let pd =
                unsafe { pd.as_ref() }.ok_or_else(|| refuse!(INVAL, "CHANGE_PD without a PD"))?;
            pd.remote.within(mr.remote.session)
        };
        let change = MrChange {
            range: (flags & CHANGE_TRANSLATION != 0).then_some(HostRange {
                addr,
                length,
                iova: addr,
            }),
            pd: (flags & CHANGE_PD != 0).then(new_pd).transpose()?,
            access: (flags & CHANGE_ACCESS != 0).then(|| parse_access(access)).transpose()?,
        };
        let keys = backend.rereg_mr(handle, change)?;
        mr.ibv.lkey.set(keys.lkey);
        mr.ibv.rkey.set(keys.rkey);
        Ok(())
    })
}

pub unsafe extern "C" fn dereg_mr(mr: NonNull<Mr>) -> c_int {
    // SAFETY: the program gives the region up.
    unsafe { destroy(mr, |mr| mr.remote.destroy(|backend, mr| backend.dereg_mr(mr))) }
}

pub unsafe extern "C" fn advise_mr(
    pd: &Pd,
    advice: u32,
    flags: u32,
    ranges: *const Sge,
    count: u32,
) -> c_int {
    status(|| {
        let (backend, pd) = pd.remote.get()?;
        let advice =
            Advice::try_from(advice).map_err(|_| refuse!(OPNOTSUPP, "unknown advice {advice}"))?;
        if flags & !ADVISE_FLUSH != 0 || count == 0 {
            return Err(refuse!(INVAL, "advice with flags {flags:#x} for {count} ranges"));
        }
        // SAFETY: the program passes `count` ranges.
        backend
            .advise_mr(pd, advice, flags == ADVISE_FLUSH, unsafe { array(ranges, count as usize) })
    })
}
