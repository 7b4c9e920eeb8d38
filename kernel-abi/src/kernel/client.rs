//! One context on the kernel device: each command of the contract as a uverbs command.

use std::collections::BTreeMap;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::sync::Arc;

use zerocopy::IntoBytes;

use super::channel::Channel;
use super::queue_pair::{QueuePair, Receives};
use super::repair::{PostedReceives, Repair};
use crate::backend::*;
use crate::lock::SpinLock;
use crate::ring::{Consumer, Entry, Producer};
use crate::rxe::{Cqe, RecvWqe};
use crate::uverbs::{self, Command, Named, RingInfo};
use crate::verbs::*;
use crate::{Errno, Result};

const BLOCK_SELF_MCAST_LB: u32 = 1 << 1;

pub struct Client {
    channel: Channel,
    async_fd: OwnedFd,
    completion_vectors: u32,
    caps: DeviceCaps,
    queue_pairs: SpinLock<BTreeMap<Handle, Arc<QueuePair>>>,
    shared_queues: SpinLock<BTreeMap<Handle, Arc<PostedReceives>>>,
    repair: Arc<Repair>,
}

impl Client {
    /// Makes a context on an open uverbs device, which must stay open while any part of it lives.
    pub fn open(device: BorrowedFd<'static>) -> Result<Self> {
        let channel = Channel(device);
        let context: uverbs::GetContextResp =
            channel.run(Command::GetContext, &uverbs::GetContext::default())?;
        let mut client = Self {
            channel,
            // SAFETY: the kernel has just opened this descriptor for us.
            async_fd: unsafe { OwnedFd::from_raw_fd(context.async_fd) },
            completion_vectors: context.num_comp_vectors,
            caps: DeviceCaps::empty(),
            queue_pairs: SpinLock::default(),
            shared_queues: SpinLock::default(),
            repair: Arc::default(),
        };
        client.caps = client.query_device()?.caps;
        Ok(client)
    }

    /// What every completion of this context must pass through.
    pub fn repair(&self) -> Arc<Repair> {
        self.repair.clone()
    }

    fn map_consumer(&self, info: RingInfo) -> Result<Consumer<Cqe>> {
        Consumer::map(self.channel.0, info.offset, info.size as usize).inspect_err(log_unmapped)
    }

    fn map_producer<T: Entry>(&self, info: RingInfo) -> Result<Producer<T>> {
        Producer::map(self.channel.0, info.offset, info.size as usize).inspect_err(log_unmapped)
    }

    /// Destroys a new object that cannot be used after all; the first error is the one to report.
    fn abandon(&self, destroy: Command, handle: Handle) {
        let _ = self.channel.run::<u64>(destroy, &named(handle));
    }

    fn queue_pair(&self, handle: Handle) -> Result<Arc<QueuePair>> {
        self.queue_pairs.lock().get(&handle).cloned().ok_or(Errno::INVAL)
    }

    fn adopt_qp(
        &self,
        created: uverbs::CreateQpResp,
        rings: uverbs::RxeQpResp,
        srq: Option<Handle>,
    ) -> Result<Qp> {
        let uverbs::CreateQpResp { qp_handle: handle, qpn: number, cap, .. } = created;
        let abandon = |_: &Errno| self.abandon(Command::DestroyQp, handle);
        let present = |info: RingInfo| (info.size != 0).then_some(info);
        let send = present(rings.sq_mi)
            .map(|info| self.map_producer(info))
            .transpose()
            .inspect_err(abandon)?;
        let recv = present(rings.rq_mi)
            .map(|info| self.map_producer(info))
            .transpose()
            .inspect_err(abandon)?;
        // Linux 6.1 answers with the depths that were asked for, not those that it made.
        let max_send_wr = send.as_ref().map_or(0, Producer::capacity);
        let max_recv_wr = recv.as_ref().map_or(0, Producer::capacity);
        let cap = QpCap { max_send_wr, max_recv_wr, ..cap };
        let shared = srq.and_then(|srq| self.shared_queues.lock().get(&srq).cloned());
        let receives = match &recv {
            Some(ring) => Receives::Own(SpinLock::new(ring.history())),
            None => shared.map_or(Receives::None, Receives::Shared),
        };
        let qp = Arc::new(QueuePair::new(self.channel, handle, number, receives));
        self.queue_pairs.lock().insert(handle, qp.clone());
        self.repair.queue_pairs.lock().insert(number, qp.clone());
        Ok(Qp { handle, number, cap, send, recv, state: qp.state.clone(), doorbell: qp })
    }

    fn multicast(&self, command: Command, qp_handle: Handle, gid: &Gid, mlid: u16) -> Result<()> {
        self.channel.run(command, &uverbs::Multicast { gid: *gid, qp_handle, mlid, reserved: 0 })
    }
}

fn named(handle: Handle) -> Named {
    Named { handle, ..Named::default() }
}

fn log_unmapped(errno: &Errno) {
    tracing::warn!("cannot map a queue that the kernel made: {errno}");
}

/// Drops an object from a table, unless another thread has been given its key in the meantime.
fn forget<T>(table: &SpinLock<BTreeMap<u32, Arc<T>>>, key: u32, object: &Arc<T>) {
    let mut table = table.lock();
    if table.get(&key).is_some_and(|found| Arc::ptr_eq(found, object)) {
        table.remove(&key);
    }
}

/// A mask with bit `n` set for the `n`th of the conditions.
fn mask_of<const N: usize>(conditions: [bool; N]) -> u32 {
    conditions.iter().rev().fold(0, |mask, &set| mask << 1 | u32::from(set))
}

impl Backend for Client {
    fn async_fd(&self) -> RawFd {
        self.async_fd.as_raw_fd()
    }

    fn completion_vectors(&self) -> u32 {
        self.completion_vectors
    }

    fn query_device(&self) -> Result<DeviceAttr> {
        let request = uverbs::QueryDevice::default();
        self.channel.run::<uverbs::QueryDeviceResp>(Command::QueryDevice, &request).map(Into::into)
    }

    fn query_port(&self, port_num: u8) -> Result<PortAttr> {
        let request = uverbs::QueryPort { port_num, ..Default::default() };
        self.channel.run::<uverbs::QueryPortResp>(Command::QueryPort, &request).map(Into::into)
    }

    fn alloc_pd(&self) -> Result<Handle> {
        self.channel.run(Command::AllocPd, &uverbs::AllocPd::default())
    }

    fn dealloc_pd(&self, pd: Handle) -> Result<()> {
        self.channel.run(Command::DeallocPd, &pd)
    }

    fn reg_mr(&self, pd_handle: Handle, source: MrSource, access: Access) -> Result<Mr> {
        match source {
            MrSource::Host(HostRange { addr: start, length, iova: hca_va }) => {
                let access_flags = access.bits();
                let request =
                    uverbs::RegMr { response: 0, start, length, hca_va, pd_handle, access_flags };
                let uverbs::RegMrResp { mr_handle, lkey, rkey } =
                    self.channel.run(Command::RegMr, &request)?;
                Ok(Mr { handle: mr_handle, lkey, rkey })
            }
            MrSource::DmaBuf { fd, offset, length, iova } => {
                self.channel.reg_dmabuf_mr(pd_handle, fd, [offset, length, iova], access)
            }
            MrSource::DeviceMemory { .. } | MrSource::Null => {
                tracing::warn!("the kernel device has neither device memory nor a null MR");
                Err(Errno::OPNOTSUPP)
            }
        }
    }

    fn rereg_mr(&self, handle: Handle, MrChange { range, pd, access }: MrChange) -> Result<Mr> {
        let request = uverbs::ReregMr {
            response: 0,
            mr_handle: handle,
            flags: mask_of([range.is_some(), pd.is_some(), access.is_some()]),
            start: range.map_or(0, |range| range.addr),
            length: range.map_or(0, |range| range.length),
            hca_va: range.map_or(0, |range| range.iova),
            pd_handle: pd.unwrap_or(0),
            access_flags: access.unwrap_or_default().bits(),
        };
        let uverbs::ReregMrResp { lkey, rkey } = self.channel.run(Command::ReregMr, &request)?;
        Ok(Mr { handle, lkey, rkey })
    }

    fn dereg_mr(&self, mr: Handle) -> Result<()> {
        self.channel.run(Command::DeregMr, &mr)
    }

    fn advise_mr(&self, pd: Handle, advice: Advice, flush: bool, ranges: &[Sge]) -> Result<()> {
        self.channel.advise_mr(pd, advice, flush, ranges)
    }

    fn alloc_mw(&self, pd_handle: Handle, mw_type: MwType) -> Result<Mw> {
        let request = uverbs::AllocMw { pd_handle, mw_type: mw_type as u8, ..Default::default() };
        let uverbs::AllocMwResp { mw_handle, rkey } =
            self.channel.run(Command::AllocMw, &request)?;
        Ok(Mw { handle: mw_handle, rkey })
    }

    fn dealloc_mw(&self, mw: Handle) -> Result<()> {
        self.channel.run(Command::DeallocMw, &mw)
    }

    fn create_ah(&self, pd_handle: Handle, attr: &AhAttr) -> Result<Ah> {
        let request = uverbs::CreateAh { pd_handle, attr: *attr, ..Default::default() };
        let (handle, uverbs::RxeAhResp { ah_num, .. }) =
            self.channel.exchange(Command::CreateAh, &request, &[])?;
        if ah_num == 0 {
            tracing::warn!("address handles on the kernel device need Linux 5.16 or later");
            return self.destroy_ah(handle).and(Err(Errno::OPNOTSUPP));
        }
        Ok(Ah { handle, index: ah_num })
    }

    fn destroy_ah(&self, ah: Handle) -> Result<()> {
        self.channel.run(Command::DestroyAh, &ah)
    }

    fn create_cq(&self, init: &CqInit) -> Result<Cq> {
        let request = uverbs::CreateCq {
            user_handle: init.user_handle,
            cqe: init.entries,
            comp_vector: init.vector,
            comp_channel: init.channel.unwrap_or(-1),
            flags: mask_of([init.timestamps, init.ignore_overrun]),
            ..Default::default()
        };
        let (uverbs::CreateCqResp { cq_handle: handle, .. }, info) =
            self.channel.exchange(Command::CreateCq, &request, &[])?;
        let ring =
            self.map_consumer(info).inspect_err(|_| self.abandon(Command::DestroyCq, handle))?;
        Ok(Cq { handle, ring, progress: None })
    }

    fn resize_cq(&self, cq_handle: Handle, cqe: u32, ring: &mut Consumer<Cqe>) -> Result<()> {
        let request = uverbs::ResizeCq { response: 0, cq_handle, cqe };
        let (uverbs::ResizeCqResp { .. }, info) =
            self.channel.exchange(Command::ResizeCq, &request, &[])?;
        // The kernel has moved the entries, so nobody may take them from here.
        ring.clear();
        *ring = self.map_consumer(info).or(Err(RING_LOST))?;
        Ok(())
    }

    fn notify_cq(&self, cq_handle: Handle, solicited_only: bool) -> Result<()> {
        let request = uverbs::ReqNotifyCq { cq_handle, solicited_only: solicited_only.into() };
        self.channel.run(Command::ReqNotifyCq, &request)
    }

    fn destroy_cq(&self, cq: Handle) -> Result<CqEvents> {
        let read: uverbs::DestroyCqResp = self.channel.run(Command::DestroyCq, &named(cq))?;
        Ok(CqEvents {
            completion: read.comp_events_reported,
            asynchronous: read.async_events_reported,
        })
    }

    fn create_srq(&self, init: &SrqInit) -> Result<Srq> {
        let request = uverbs::CreateSrq {
            user_handle: init.user_handle,
            srq_type: init.xrc.is_some().into(),
            pd_handle: init.pd,
            attr: init.attr,
            xrcd_handle: init.xrc.map_or(0, |xrc| xrc.xrcd),
            cq_handle: init.xrc.map_or(0, |xrc| xrc.cq),
            ..Default::default()
        };
        let (
            uverbs::CreateSrqResp { srq_handle: handle, max_sge, srqn, .. },
            uverbs::RxeSrqResp { mi, .. },
        ) = self.channel.exchange(Command::CreateXsrq, &request, &[])?;
        let ring =
            self.map_producer(mi).inspect_err(|_| self.abandon(Command::DestroySrq, handle))?;
        self.shared_queues.lock().insert(handle, Arc::new(SpinLock::new(ring.history())));
        Ok(Srq { handle, number: srqn, max_sge, ring })
    }

    fn modify_srq(
        &self,
        srq: Handle,
        change: SrqChange,
        ring: &mut Producer<RecvWqe>,
    ) -> Result<()> {
        let request = uverbs::ModifySrq {
            srq_handle: srq,
            attr_mask: mask_of([change.max_wr.is_some(), change.limit.is_some()]),
            max_wr: change.max_wr.unwrap_or(0),
            srq_limit: change.limit.unwrap_or(0),
        };
        // This command has no response, so the driver is told where to describe the new ring.
        let mut info = RingInfo::default();
        let address = (&raw mut info).expose_provenance() as u64;
        self.channel.exchange::<(), ()>(Command::ModifySrq, &request, address.as_bytes())?;
        if change.max_wr.is_some() {
            *ring = self.map_producer(info).or(Err(RING_LOST))?;
            if let Some(posted) = self.shared_queues.lock().get(&srq) {
                *posted.lock() = ring.history();
            }
        }
        Ok(())
    }

    fn query_srq(&self, srq: Handle) -> Result<SrqAttr> {
        Ok(self.channel.run::<uverbs::QuerySrqResp>(Command::QuerySrq, &named(srq))?.attr)
    }

    fn destroy_srq(&self, srq: Handle) -> Result<u32> {
        let posted = self.shared_queues.lock().get(&srq).cloned().ok_or(Errno::INVAL)?;
        let events = self.channel.run(Command::DestroySrq, &named(srq))?;
        forget(&self.shared_queues, srq, &posted);
        Ok(events)
    }

    fn send_ops(&self, qp_type: QpType) -> SendOps {
        let unless = |lacking: bool, opcode| {
            if lacking { SendOps::of(&[opcode]) } else { SendOps::default() }
        };
        SendOps::legal_on(qp_type)
            .without(unless(qp_type == QpType::Uc, WrOpcode::LocalInv))
            .without(unless(!self.caps.contains(DeviceCaps::FLUSH_GLOBAL), WrOpcode::Flush))
            .without(unless(!self.caps.contains(DeviceCaps::ATOMIC_WRITE), WrOpcode::AtomicWrite))
    }

    fn create_qp(&self, init: &QpInit) -> Result<Qp> {
        let request = uverbs::CreateQp {
            user_handle: init.user_handle,
            pd_handle: init.pd.or(init.xrcd).unwrap_or(0),
            send_cq_handle: init.send_cq.unwrap_or(0),
            recv_cq_handle: init.recv_cq.unwrap_or(0),
            srq_handle: init.srq.unwrap_or(0),
            // Without an SGE the kernel rejects every payload, even an inline one.
            cap: QpCap { max_send_sge: init.cap.max_send_sge.max(1), ..init.cap },
            sq_sig_all: init.signal_all.into(),
            qp_type: init.qp_type as u8,
            is_srq: init.srq.is_some().into(),
            create_flags: if init.block_own_multicast { BLOCK_SELF_MCAST_LB } else { 0 },
            ..Default::default()
        };
        let (created, rings) = self.channel.exchange(Command::CreateQp, &request, &[])?;
        self.adopt_qp(created, rings, init.srq)
    }

    fn open_qp(&self, xrcd: Handle, qpn: u32, user_handle: u64) -> Result<Qp> {
        let qp_type = QpType::XrcRecv as u8;
        let request =
            uverbs::OpenQp { user_handle, pd_handle: xrcd, qpn, qp_type, ..Default::default() };
        self.adopt_qp(self.channel.run(Command::OpenQp, &request)?, Default::default(), None)
    }

    fn modify_qp(&self, qp: Handle, attr: &QpAttr, mask: QpAttrMask) -> Result<()> {
        self.queue_pair(qp)?.modify(attr, mask)
    }

    fn query_qp(&self, qp: Handle) -> Result<QpAttr> {
        self.queue_pair(qp)?.query()
    }

    fn destroy_qp(&self, handle: Handle) -> Result<u32> {
        let qp = self.queue_pair(handle)?;
        let events = qp.destroy()?;
        forget(&self.queue_pairs, handle, &qp);
        forget(&self.repair.queue_pairs, qp.number, &qp);
        Ok(events)
    }

    fn attach_multicast(&self, qp: Handle, group: &Gid, lid: u16) -> Result<()> {
        self.multicast(Command::AttachMcast, qp, group, lid)
    }

    fn detach_multicast(&self, qp: Handle, group: &Gid, lid: u16) -> Result<()> {
        self.multicast(Command::DetachMcast, qp, group, lid)
    }

    fn open_xrcd(&self, file: Option<RawFd>, oflags: i32) -> Result<Handle> {
        self.channel.run(
            Command::OpenXrcd,
            &uverbs::OpenXrcd { response: 0, fd: file.unwrap_or(-1), oflags },
        )
    }

    fn close_xrcd(&self, xrcd: Handle) -> Result<()> {
        self.channel.run(Command::CloseXrcd, &xrcd)
    }
}
