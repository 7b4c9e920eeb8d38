//! `ibv_poll_cq`.

use std::ffi::c_int;

use kernel_abi::rxe::Wc;

use super::refusal::Refusal;
use crate::boundary::guard;
use crate::objects::Cq;

/// Returns the number of completions, or a negative errno.
pub unsafe extern "C" fn poll_cq(cq: &Cq, most: c_int, out: *mut Wc) -> c_int {
    let polled = guard(Err(Refusal::Unusable), || {
        // SAFETY: the program passes room for `most` completions.
        with_progress(
            cq,
            #[inline(always)]
            || unsafe { take(cq, most.max(0) as u32, out) },
        )
    });
    polled.map_or_else(|refusal| -refusal.report("ibv_poll_cq", None), |count| count as c_int)
}

/// Runs `attempt`, which counts completions. If it finds none, a device that works in the polling
/// thread gets a turn, and then `attempt` gets another.
#[inline(always)]
pub(super) fn with_progress(
    cq: &Cq,
    attempt: impl Fn() -> Result<u32, Refusal>,
) -> Result<u32, Refusal> {
    let count = attempt()?;
    let Some(device) = &cq.progress else { return Ok(count) };
    if count != 0 {
        device.note_poll();
        return Ok(count);
    }
    device.progress();
    attempt()
}

/// # Safety
/// `out` must have room for `most` completions.
#[inline(always)]
unsafe fn take(cq: &Cq, most: u32, out: *mut Wc) -> Result<u32, Refusal> {
    let mut ring = cq.ring.lock()?;
    let count = ring.refresh().min(most);
    if count == 0 {
        return Ok(0);
    }
    for (offset, cqe) in (0..count).map_while(|offset| ring.get(offset)).enumerate() {
        // SAFETY: by the caller's guarantee.
        let wc = unsafe {
            out.add(offset).write(cqe.wc);
            &mut *out.add(offset)
        };
        if let Some(repair) = &cq.repair {
            repair.apply(wc);
        }
    }
    ring.advance(count);
    Ok(count)
}
