//! `ibv_post_send`, and `ibv_bind_mw`, which posts one request.

use std::ffi::c_int;

use kernel_abi::lock::SpinGuard;
use kernel_abi::ring::SlotMut;
use kernel_abi::verbs::{MwType, QpType, SendFlags, SendOps, WrOpcode};

use super::refusal::{Refusal, require};
use super::send_entry::{ATOMICS, Entry, INLINABLE, SendQueue, SendRules};
use crate::boundary::{array, guard};
use crate::libibverbs::public::{ibv_mw_bind, ibv_send_wr};
use crate::objects::{Mw, Qp};

const INLINE: u32 = SendFlags::INLINE.bits();

/// `ibv_send_wr` has no fields for these.
const BUILDERS_ONLY: SendOps = SendOps::of(&[WrOpcode::Flush, WrOpcode::AtomicWrite]);
const WITHOUT_DATA: SendOps = SendOps::of(&[WrOpcode::LocalInv, WrOpcode::BindMw]);

/// Posts the requests before the first bad one.
pub unsafe extern "C" fn post_send(
    qp: &Qp,
    first: *const ibv_send_wr,
    bad: *mut *const ibv_send_wr,
) -> c_int {
    // SAFETY: the program passes a list of valid requests, and a place for `bad`.
    unsafe {
        if guard(false, || post_common(qp, first).is_some()) {
            return guard(libc::EIO, || {
                qp.doorbell.ring_send();
                0
            });
        }
        post_list(qp, first, bad)
    }
}

/// The usual call, for which the compiler reduces the rules to straight-line code: one plain request
/// with one SGE, on a free queue with room. `None` leaves everything to [`post_list`].
///
/// # Safety
/// `wr` must be a valid request or null.
#[inline(always)]
unsafe fn post_common(qp: &Qp, wr: *const ibv_send_wr) -> Option<()> {
    // SAFETY: by the caller's guarantee.
    let wr = unsafe { wr.as_ref() }
        .filter(|wr| wr.next.is_null() && wr.num_sge == 1 && wr.send_flags & INLINE == 0)?;
    let SendQueue { ring, rules, .. } = &mut *qp.send.as_ref()?.try_lock()?;
    if !(rules.plain.contains(wr.opcode) && qp.state.accepts_sends()) {
        return None;
    }
    let write = |slot: SlotMut<_>| {
        let mut entry = Entry::new(slot, rules);
        begin(&mut entry, wr);
        // SAFETY: as above.
        unsafe { entry.set_sges(wr.sg_list, 1) }
    };
    ring.stage(Refusal::Full, write).ok()?;
    ring.publish();
    Some(())
}

#[inline(never)]
unsafe extern "C" fn post_list(
    qp: &Qp,
    first: *const ibv_send_wr,
    bad: *mut *const ibv_send_wr,
) -> c_int {
    let mut next = first;
    let posted = guard(Err(Refusal::Unusable), || {
        let mut queue = lock_for_posting(qp)?;
        let SendQueue { ring, rules, .. } = &mut *queue;
        let mut stage_all = || {
            // SAFETY: the program passes a list of valid requests.
            while let Some(wr) = unsafe { next.as_ref() } {
                // SAFETY: as above.
                ring.stage(Refusal::Full, |slot| unsafe {
                    encode(Entry::new(slot, rules), rules, wr)
                })?;
                next = wr.next;
            }
            Ok(())
        };
        let staged = stage_all();
        submit(qp, queue);
        staged
    });
    let Err(refusal) = posted else { return 0 };
    // SAFETY: the program passes a place for `bad`, or null if it does not care.
    if let Some(bad) = unsafe { bad.as_mut() } {
        *bad = next;
    }
    refusal.report("ibv_post_send", Some(qp.number()))
}

#[inline(always)]
fn lock_for_posting(qp: &Qp) -> Result<SpinGuard<'_, SendQueue>, Refusal> {
    let queue = qp.send.as_ref().ok_or(Refusal::NoQueue)?.lock()?;
    require(qp.state.accepts_sends(), Refusal::BeforeRts)?;
    Ok(queue)
}

/// Publishes what is staged, unlocks, and rings if there was anything.
#[inline(always)]
pub(super) fn submit(qp: &Qp, mut queue: SpinGuard<SendQueue>) {
    if queue.ring.has_staged() {
        queue.ring.publish();
        drop(queue);
        qp.doorbell.ring_send();
    }
}

#[inline(always)]
fn begin(entry: &mut Entry, wr: &ibv_send_wr) {
    // SAFETY: any bytes are valid words.
    entry.begin(wr.wr_id, wr.opcode, wr.send_flags, wr.imm_data, unsafe { &wr.wr.words });
}

/// # Safety
/// The pointers that the request's opcode and the queue pair's type use must be valid or null.
#[inline(always)]
unsafe fn encode(mut entry: Entry, rules: &SendRules, wr: &ibv_send_wr) -> Result<(), Refusal> {
    begin(&mut entry, wr);
    // SAFETY: by the caller's guarantee.
    unsafe {
        if rules.plain.contains(wr.opcode) {
            return attach_data(&mut entry, wr);
        }
        require(rules.ops.without(BUILDERS_ONLY).contains(wr.opcode), Refusal::Opcode)?;
        if WITHOUT_DATA.contains(wr.opcode) {
            entry.wqe.send_flags &= !INLINE;
            entry.set_length(0, 0);
            if wr.opcode == WrOpcode::BindMw as u32 {
                entry.set_binding(wr.mw.as_ref(), MwType::Type2, wr.rkey, &wr.bind_info)?;
            }
            return Ok(());
        }
        attach_data(&mut entry, wr)?;
        if rules.qp_type == QpType::Ud {
            let to = wr.wr.ud;
            return entry.set_destination(to.ah.as_ref(), to.remote_qpn, to.remote_qkey);
        }
    }
    if rules.qp_type == QpType::XrcSend {
        entry.wqe.dma.remote_srq = wr.remote_srqn;
    }
    if ATOMICS.contains(wr.opcode) { entry.check_atomic() } else { Ok(()) }
}

/// # Safety
/// The request's SGE list, and the memory that an inline one names, must be readable.
#[inline(always)]
unsafe fn attach_data(entry: &mut Entry, wr: &ibv_send_wr) -> Result<(), Refusal> {
    // SAFETY: by the caller's guarantee.
    unsafe {
        if wr.send_flags & INLINE == 0 {
            return entry.set_sges(wr.sg_list, wr.num_sge as usize);
        }
        require(INLINABLE.contains(wr.opcode), Refusal::NotInlinable)?;
        entry.check_sge_count(wr.num_sge)?;
        let sges = array(wr.sg_list, wr.num_sge as usize);
        entry.set_inline(sges.iter().map(|sge| (sge.addr as *const u8, sge.length as usize)))
    }
}

/// Binds a type 1 window, whose key is the provider's to change.
pub unsafe extern "C" fn bind_mw(qp: &Qp, mw: &Mw, bind: &ibv_mw_bind) -> c_int {
    let posted = guard(Err(Refusal::Unusable), || {
        let mut queue = lock_for_posting(qp)?;
        let SendQueue { ring, rules, .. } = &mut *queue;
        let opcode = WrOpcode::BindMw as u32;
        require(rules.ops.contains(opcode), Refusal::Opcode)?;
        let old_key = mw.ibv.rkey.get();
        let new_key = old_key & !0xff | old_key.wrapping_add(1) & 0xff;
        ring.stage(Refusal::Full, |slot| {
            let mut entry = Entry::new(slot, rules);
            entry.begin(bind.wr_id, opcode, bind.send_flags & !INLINE, 0, &[0; 4]);
            entry.set_length(0, 0);
            // SAFETY: the program passes a valid region or none.
            unsafe { entry.set_binding(Some(mw), MwType::Type1, new_key, &bind.bind_info) }
        })?;
        mw.ibv.rkey.set(new_key);
        submit(qp, queue);
        Ok(())
    });
    posted.map_or_else(|refusal| refusal.report("ibv_bind_mw", Some(qp.number())), |()| 0)
}
