//! Creating and opening queue pairs.

use std::cell::Cell;
use std::ptr::{self, NonNull};
use std::sync::Arc;

use kernel_abi::Result;
use kernel_abi::backend::{self, QpInit};
use kernel_abi::verbs::{QpCap, QpState, QpType, SendOps, WrOpcode};

use super::Qp;
use crate::boundary::{check_mask, object, refuse};
use crate::datapath::{QueueLock, ReceiveQueue, SendQueue, SendRules, builder};
use crate::libibverbs::public::{
    Acknowledged, ibv_qp, ibv_qp_ex, ibv_qp_init_attr, ibv_qp_init_attr_ex, ibv_qp_open_attr,
};
use crate::objects::context::Session;
use crate::objects::placement::{Home, Resource};
use crate::objects::remote::Remote;
use crate::objects::{Context, Cq, Pd, Srq, Xrcd};

/// `ibv_qp_init_attr_mask`.
const WITH_PD: u32 = 1;
const WITH_XRCD: u32 = 1 << 1;
const WITH_CREATE_FLAGS: u32 = 1 << 2;
const WITH_SEND_OPS: u32 = 1 << 6;

const BLOCK_SELF_MCAST_LB: u32 = 1 << 1;

/// `ibv_qp_open_attr_mask`: the number, the domain and the type, and the optional context.
const OPEN_REQUIRED: u32 = 0b1011;
const OPEN_WITH_CONTEXT: u32 = 1 << 2;

/// A queue pair to be, holding only the objects that its type uses.
#[derive(Default)]
struct Plan {
    pd: Option<&'static Pd>,
    /// An XRC_RECV QP has no PD, but librdmacm reads back the one that it passed.
    unused_pd: Option<&'static Pd>,
    xrcd: Option<&'static Xrcd>,
    send_cq: Option<&'static Cq>,
    recv_cq: Option<&'static Cq>,
    srq: Option<&'static Srq>,
    qp_context: usize,
    signal_all: bool,
    create_flags: u32,
    /// `send_ops_flags`, if the program wants the builders.
    builders: Option<u64>,
}

impl Plan {
    /// Adds what `attr` gives to the PD or domain, and keeps what `qp_type` uses.
    ///
    /// # Safety
    /// The pointers of `attr` that the type uses must be valid or null.
    unsafe fn with(self, qp_type: QpType, attr: ibv_qp_init_attr) -> Result<Self> {
        let mut plan =
            Self { qp_context: attr.qp_context, signal_all: attr.sq_sig_all != 0, ..self };
        let missing = |what| refuse!(INVAL, "a QP of type {qp_type:?} needs {what}");
        if qp_type == QpType::XrcRecv {
            plan.xrcd.ok_or_else(|| missing("an XRC domain"))?;
            return Ok(Self { pd: None, unused_pd: plan.pd, ..plan });
        }
        plan.xrcd = None;
        plan.pd.ok_or_else(|| missing("a PD"))?;
        // SAFETY: by the caller's guarantee.
        unsafe {
            plan.send_cq = Some(attr.send_cq.as_ref().ok_or_else(|| missing("a send CQ"))?);
            if qp_type != QpType::XrcSend {
                plan.recv_cq = Some(attr.recv_cq.as_ref().ok_or_else(|| missing("a receive CQ"))?);
                plan.srq = attr.srq.as_ref();
            }
        }
        if plan.srq.is_some_and(|srq| srq.number.is_some()) {
            return Err(missing("a basic SRQ, not an XRC one"));
        }
        Ok(plan)
    }

    fn init(
        &self,
        session: &Session,
        qp_type: QpType,
        mut cap: QpCap,
        user_handle: u64,
    ) -> Result<QpInit> {
        if self.send_cq.is_none() {
            cap = QpCap::default();
        } else if self.recv_cq.is_none() || self.srq.is_some() {
            (cap.max_recv_wr, cap.max_recv_sge) = (0, 0);
        }
        let handle =
            |remote: Option<Remote>| remote.map(|remote| remote.within(session)).transpose();
        Ok(QpInit {
            user_handle,
            qp_type,
            pd: handle(self.pd.map(|pd| pd.remote))?,
            xrcd: handle(self.xrcd.map(|xrcd| xrcd.remote))?,
            send_cq: handle(self.send_cq.map(|cq| cq.remote))?,
            recv_cq: handle(self.recv_cq.map(|cq| cq.remote))?,
            srq: handle(self.srq.map(|srq| srq.remote))?,
            cap,
            signal_all: self.signal_all,
            block_own_multicast: self.create_flags & BLOCK_SELF_MCAST_LB != 0,
        })
    }

    /// Makes the object around the queue pair that `make` gets from the back end.
    fn build(
        &self,
        context: &'static Context,
        qp_type: QpType,
        make: impl FnOnce(&Session, u64) -> Result<backend::Qp>,
    ) -> Result<(NonNull<Qp>, QpCap)> {
        let session = context.session()?;
        let release = context.library.release;
        let ops = session.backend.send_ops(qp_type);
        if let Some(wanted) = self.builders {
            check_mask(
                "a QP's send_ops_flags",
                wanted,
                send_ops_flags(ops.intersection(builder::ops_in(release))),
            )?;
        }
        let max_message = session.max_message;
        let home = Home::new::<Qp>(self.pd, Resource::Qp)?;
        let qp = make(session, home.user_handle())?;

        let domain = self.pd.map_or(0, Pd::identity);
        let rules = SendRules::new(qp_type, ops, qp.cap, max_message, domain);
        let single_threaded = self.pd.is_some_and(Pd::is_single_threaded);
        let qp_base = ibv_qp {
            context,
            qp_context: self.qp_context.into(),
            pd: pointer(self.pd.or(self.unused_pd)),
            send_cq: pointer(self.send_cq),
            recv_cq: pointer(self.recv_cq),
            srq: pointer(self.srq),
            handle: qp.handle,
            qp_num: qp.number,
            state: Cell::new(QpState::Reset as u32),
            qp_type: qp_type as u32,
            mutex: Acknowledged::new(),
        };
        let extended = self.builders.is_some() && qp.send.is_some();
        let builders = if extended { builder::functions(release) } else { [ptr::null(); _] };
        let recv = qp.recv.map(|ring| ReceiveQueue::new(ring, qp.cap.max_recv_sge));
        let recv = recv.map(|queue| Arc::new(QueueLock::new(queue, single_threaded)));
        if let Some(queue) = recv.clone() {
            qp.state.guard_receives(move || queue.wait_for_holder());
        }
        let object = home.settle(|home| Qp {
            ibv: ibv_qp_ex {
                qp_base,
                comp_mask: 0,
                wr_id: Cell::default(),
                wr_flags: Cell::default(),
                builders,
            },
            state: qp.state,
            doorbell: qp.doorbell.into(),
            send: qp.send.map(|ring| QueueLock::new(SendQueue::new(ring, rules), single_threaded)),
            recv,
            cap: qp.cap,
            signal_all: self.signal_all,
            remote: Remote { session, handle: qp.handle },
            home,
        });
        Ok((object, qp.cap))
    }

    /// # Safety
    /// As for [`with`](Self::with).
    unsafe fn create(
        self,
        context: &'static Context,
        attr: &mut ibv_qp_init_attr,
    ) -> Result<NonNull<Qp>> {
        let number = attr.qp_type;
        let qp_type = QpType::try_from(number)
            .map_err(|_| refuse!(OPNOTSUPP, "QP type {number} is not supported"))?;
        // SAFETY: by the caller's guarantee.
        let plan = unsafe { self.with(qp_type, *attr) }?;
        let (qp, granted) = plan.build(context, qp_type, |session, user_handle| {
            session.backend.create_qp(&plan.init(session, qp_type, attr.cap, user_handle)?)
        })?;
        attr.cap = granted;
        Ok(qp)
    }
}

fn pointer<T>(object: Option<&T>) -> *const T {
    object.map_or(ptr::null(), ptr::from_ref)
}

/// `ibv_qp_create_send_ops_flags` numbers its bits like the opcodes, except for the last two.
fn send_ops_flags(ops: SendOps) -> u64 {
    let bits = (0..=WrOpcode::SendWithInv as u32).map(|opcode| (opcode, opcode));
    bits.chain([(WrOpcode::Flush as u32, 11), (WrOpcode::AtomicWrite as u32, 12)])
        .filter(|&(opcode, _)| ops.contains(opcode))
        .fold(0, |flags, (_, bit)| flags | 1 << bit)
}

pub unsafe extern "C" fn create_qp(
    pd: &'static Pd,
    attr: &mut ibv_qp_init_attr,
) -> Option<NonNull<Qp>> {
    // SAFETY: the program passes valid objects.
    object(|| unsafe { Plan { pd: Some(pd), ..Plan::default() }.create(pd.ibv.context, attr) })
}

pub unsafe extern "C" fn create_qp_ex(
    context: &'static Context,
    attr: &mut ibv_qp_init_attr_ex,
) -> Option<NonNull<Qp>> {
    object(|| {
        check_mask(
            "a QP's comp_mask",
            attr.comp_mask,
            WITH_PD | WITH_XRCD | WITH_CREATE_FLAGS | WITH_SEND_OPS,
        )?;
        let has = |bit: u32| attr.comp_mask & bit != 0;
        let create_flags = if has(WITH_CREATE_FLAGS) { attr.create_flags } else { 0 };
        check_mask("a QP's create_flags", create_flags, BLOCK_SELF_MCAST_LB)?;
        // SAFETY: the program passes valid objects in the fields that the mask and the type name.
        unsafe {
            let plan = Plan {
                pd: if has(WITH_PD) { attr.pd.as_ref() } else { None },
                xrcd: if has(WITH_XRCD) { attr.xrcd.as_ref() } else { None },
                create_flags,
                builders: has(WITH_SEND_OPS).then_some(attr.send_ops_flags),
                ..Plan::default()
            };
            plan.create(context, &mut attr.base)
        }
    })
}

pub unsafe extern "C" fn open_qp(
    context: &'static Context,
    attr: &ibv_qp_open_attr,
) -> Option<NonNull<Qp>> {
    object(|| {
        check_mask(
            "ibv_qp_open_attr.comp_mask",
            attr.comp_mask,
            OPEN_REQUIRED | OPEN_WITH_CONTEXT,
        )?;
        let complete = attr.comp_mask & OPEN_REQUIRED == OPEN_REQUIRED
            && attr.qp_type == QpType::XrcRecv as u32;
        // SAFETY: the mask says that the field is set.
        let xrcd = if complete { unsafe { attr.xrcd.as_ref() } } else { None };
        let xrcd = xrcd.ok_or_else(|| {
            refuse!(INVAL, "opening a QP needs its number, its domain and the type XRC_RECV")
        })?;
        let qp_context = if attr.comp_mask & OPEN_WITH_CONTEXT != 0 { attr.qp_context } else { 0 };
        let (qp, _) = Plan { qp_context, ..Plan::default() }.build(
            context,
            QpType::XrcRecv,
            |session, user_handle| {
                session.backend.open_qp(xrcd.remote.within(session)?, attr.qp_num, user_handle)
            },
        )?;
        Ok(qp)
    })
}
