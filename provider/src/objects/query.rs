//! Questions about the device and its port.

use std::ffi::c_int;
use std::mem::MaybeUninit;

use kernel_abi::backend::DeviceAttr;
use kernel_abi::verbs::PortAttr;
use zerocopy::{FromZeros, IntoBytes};

use super::Context;
use crate::boundary::{check_mask, refuse, status};
use crate::libibverbs::public::{ibv_device_attr_ex, ibv_values_ex};

const RAW_CLOCK: u32 = 1;

/// `size` is that of the structure the program was compiled with.
pub unsafe extern "C" fn query_device_ex(
    context: &Context,
    comp_mask: Option<&u32>,
    answer: *mut u8,
    size: usize,
) -> c_int {
    status(|| {
        if comp_mask.is_some_and(|&mask| mask != 0) {
            return Err(refuse!(INVAL, "a device query's comp_mask must be zero"));
        }
        let attr = to_c(&context.backend()?.query_device()?);
        // SAFETY: the program's structure has `size` bytes.
        unsafe {
            answer.write_bytes(0, size);
            answer.copy_from_nonoverlapping(attr.as_bytes().as_ptr(), size.min(size_of_val(&attr)));
        }
        Ok(())
    })
}

fn to_c(device: &DeviceAttr) -> ibv_device_attr_ex {
    let mut attr = ibv_device_attr_ex {
        limits: device.limits,
        odp_caps: device.odp,
        completion_timestamp_mask: device.timestamp_mask,
        hca_core_clock: device.clock_khz,
        device_cap_flags_ex: device.caps.bits(),
        max_dm_size: device.max_dm_size,
        xrc_odp_caps: device.xrc_odp.bits(),
        phys_port_cnt_ex: device.limits.phys_port_cnt.into(),
        ..FromZeros::new_zeroed()
    };
    let [text @ .., _terminator] = &mut attr.fw_ver;
    text.iter_mut().zip(device.firmware.bytes()).for_each(|(to, from)| *to = from);
    attr
}

pub extern "C" fn query_port(
    context: &Context,
    port: u8,
    answer: &mut MaybeUninit<PortAttr>,
) -> c_int {
    status(|| {
        answer.write(context.backend()?.query_port(port)?);
        Ok(())
    })
}

pub extern "C" fn query_rt_values(context: &Context, values: &mut ibv_values_ex) -> c_int {
    status(|| {
        check_mask("ibv_values_ex.comp_mask", values.comp_mask, RAW_CLOCK)?;
        if values.comp_mask == RAW_CLOCK {
            // Like hardware, give the raw ticks whole: programs read only `tv_nsec`.
            let ticks = context.backend()?.clock()?.as_nanos() as i64;
            values.raw_clock = libc::timespec { tv_sec: 0, tv_nsec: ticks };
        }
        Ok(())
    })
}
