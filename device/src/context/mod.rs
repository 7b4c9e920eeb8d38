//! An open context of the built-in device: the control commands, one kind of object a file.

mod address;
mod cq;
mod limits;
mod memory;
mod modify;
mod objects;
mod qp;
mod srq;
mod transitions;
mod xrc;

use std::io;
use std::os::fd::RawFd;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use kernel_abi::backend::{
    Ah, Backend, Cq, CqEvents, CqInit, DeviceAttr, Handle, Mr, MrChange, MrSource, Mw, Qp, QpInit,
    Srq, SrqChange, SrqInit,
};
use kernel_abi::event::AsyncEvent;
use kernel_abi::ring::{Consumer, Producer};
use kernel_abi::rxe::{Cqe, RecvWqe};
use kernel_abi::verbs::{
    Access, Advice, AhAttr, Gid, MwType, PortAttr, QpAttr, QpAttrMask, QpType, SendOps, Sge,
    SrqAttr,
};
use kernel_abi::{Errno, Result};
pub(crate) use objects::Objects;
use objects::{Kind, Object};

use crate::memory::DeviceMemory;
use crate::queues::AsyncEvents;
use crate::sys::{EventQueue, files};
use crate::{Device, Lease};

pub struct Context {
    device: Lease,
    /// Marks this context's objects among the process's.
    id: Handle,
    events: Arc<EventQueue<AsyncEvent>>,
    async_fd: std::os::fd::OwnedFd,
    /// Kept apart from the objects, so that it needs no lock that the helper takes.
    device_memory: Mutex<slab::Slab<Arc<DeviceMemory>>>,
}

/// Logs why a command failed, for `map_err`.
fn failed(verb: &'static str) -> impl FnOnce(io::Error) -> Errno {
    move |error| {
        tracing::warn!("{verb}: {error}");
        Errno::from_io_error(&error).unwrap_or(match error.kind() {
            io::ErrorKind::AddrInUse => Errno::ADDRINUSE,
            io::ErrorKind::PermissionDenied => Errno::ACCESS,
            _ => Errno::NODEV,
        })
    }
}

impl Context {
    pub fn open() -> Result<Self> {
        let open = || {
            let (device, events) = (Device::get()?, Arc::new(EventQueue::new()?));
            let async_fd = files::publish(events.clone())?;
            let id = device.objects().add_context(AsyncEvents::new(&events, 0));
            Ok(Self { device, id, events, async_fd, device_memory: Mutex::default() })
        };
        open().map_err(failed("open_device"))
    }

    fn objects(&self) -> MutexGuard<'_, Objects> {
        self.device.objects()
    }

    /// For commands that make something, which a failed device refuses.
    fn live_objects(&self, verb: &str) -> Result<MutexGuard<'_, Objects>> {
        let objects = self.objects();
        if self.device.has_failed() {
            return Err(refused!(IO, "{verb}: the device has failed; close it and open it again"));
        }
        Ok(objects)
    }

    fn events_of(&self, user_handle: u64) -> AsyncEvents {
        AsyncEvents::new(&self.events, user_handle)
    }

    /// Undoes whatever an object holds outside the table, and counts the events that were read.
    fn release(&self, object: Object) -> CqEvents {
        let asynchronous = match object {
            Object::Pd | Object::Ah => 0,
            Object::Cq(cq) => return cq.close(),
            Object::Srq(srq) => self.release_srq(&srq),
            Object::Qp(qp) => self.release_qp(&qp),
            Object::XrcQp(qp) => {
                // A failed agent holds nothing any more.
                let _ = self.device.session().release_xrc_qp(qp.number);
                qp.events.close()
            }
            Object::Xrcd(xrcd) => self.device.session().close_xrcd(xrcd).map_or(0, |()| 0),
        };
        CqEvents { completion: 0, asynchronous }
    }

    fn destroy(&self, kind: Kind, handle: Handle) -> Result<CqEvents> {
        let mut objects = self.objects();
        let object = objects.remove(self.id, kind, handle)?;
        Ok(self.release(object))
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        let mut objects = self.objects();
        let left = objects.remove_context(self.id);
        let pds: Vec<_> = (left.iter().filter(|(_, object)| matches!(object, Object::Pd)))
            .map(|(handle, _)| *handle)
            .collect();
        for (_, object) in left {
            self.release(object);
        }
        self.retire(self.device.platform.keys.remove_pds(|pd| pds.contains(&pd)));
    }
}

impl Backend for Context {
    fn async_fd(&self) -> RawFd {
        std::os::fd::AsRawFd::as_raw_fd(&self.async_fd)
    }

    fn completion_vectors(&self) -> u32 {
        limits::COMPLETION_VECTORS
    }

    fn query_device(&self) -> Result<DeviceAttr> {
        Ok(limits::device_attributes(self.device.port()))
    }

    fn query_port(&self, port: u8) -> Result<PortAttr> {
        address::check_port("query_port", port)?;
        Ok(limits::port_attributes(&self.device))
    }

    fn clock(&self) -> Result<Duration> {
        Ok(crate::queues::clock())
    }

    fn alloc_pd(&self) -> Result<Handle> {
        self.live_objects("alloc_pd")?.insert(self.id, Kind::Pd, &[], || Ok(Object::Pd))
    }

    fn dealloc_pd(&self, pd: Handle) -> Result<()> {
        if self.device.platform.keys.uses_pd(pd) {
            return Err(refused!(BUSY, "dealloc_pd: regions or windows still use the PD"));
        }
        self.destroy(Kind::Pd, pd).map(drop)
    }

    fn reg_mr(&self, pd: Handle, source: MrSource, access: Access) -> Result<Mr> {
        self.register(pd, source, access)
    }

    fn rereg_mr(&self, mr: Handle, change: MrChange) -> Result<Mr> {
        self.reregister(mr, change)
    }

    fn dereg_mr(&self, mr: Handle) -> Result<()> {
        self.settle();
        self.device.platform.keys.deregister(mr).map(|retired| self.retire(retired))
    }

    fn advise_mr(&self, pd: Handle, advice: Advice, _flush: bool, ranges: &[Sge]) -> Result<()> {
        let keys = &self.device.platform.keys;
        ranges
            .iter()
            .try_for_each(|sge| keys.advise(pd, advice, sge.lkey, sge.addr, sge.length.into()))
    }

    fn alloc_mw(&self, pd: Handle, mw_type: MwType) -> Result<Mw> {
        self.live_objects("alloc_mw")?.get(self.id, Kind::Pd, pd)?;
        let key = self.device.platform.keys.allocate_window(pd, mw_type)?;
        Ok(Mw { handle: key.handle, rkey: key.key })
    }

    fn dealloc_mw(&self, mw: Handle) -> Result<()> {
        self.settle();
        self.device.platform.keys.deallocate_window(mw).map(|retired| self.retire(retired))
    }

    fn alloc_dm(&self, length: usize, log2_alignment: u32) -> Result<Handle> {
        let memory = DeviceMemory::allocate(length as u64, log2_alignment)?;
        Ok(self.device_memories().insert(memory) as Handle)
    }

    fn free_dm(&self, dm: Handle) -> Result<()> {
        self.with_device_memory(dm, DeviceMemory::check_unused)?;
        self.device_memories().try_remove(dm as usize);
        Ok(())
    }

    fn write_dm(&self, dm: Handle, offset: u64, from: &[u8]) -> Result<()> {
        self.with_device_memory(dm, |memory| memory.write(offset, from))
    }

    fn read_dm(&self, dm: Handle, offset: u64, into: &mut [u8]) -> Result<()> {
        self.with_device_memory(dm, |memory| memory.read(offset, into))
    }

    fn create_ah(&self, pd: Handle, attr: &AhAttr) -> Result<Ah> {
        address::check_datagram(self.device.port(), attr)?;
        let mut objects = self.live_objects("create_ah")?;
        let handle =
            objects.insert(self.id, Kind::Ah, &[(Kind::Pd, Some(pd))], || Ok(Object::Ah))?;
        Ok(Ah { handle, index: 0 })
    }

    fn destroy_ah(&self, ah: Handle) -> Result<()> {
        self.destroy(Kind::Ah, ah).map(drop)
    }

    fn create_cq(&self, init: &CqInit) -> Result<Cq> {
        self.make_cq(init)
    }

    fn resize_cq(&self, cq: Handle, entries: u32, ring: &mut Consumer<Cqe>) -> Result<()> {
        cq::check_size("resize_cq", entries)?;
        let queue = self.objects().cq(self.id, cq)?.clone();
        queue.resize(entries, ring)
    }

    fn notify_cq(&self, cq: Handle, solicited_only: bool) -> Result<()> {
        let cq = self.objects().cq(self.id, cq)?.clone();
        if cq.arm(solicited_only) {
            self.device.lanes.hand_over(&self.device.platform);
        }
        Ok(())
    }

    fn destroy_cq(&self, cq: Handle) -> Result<CqEvents> {
        self.destroy(Kind::Cq, cq)
    }

    fn create_srq(&self, init: &SrqInit) -> Result<Srq> {
        self.make_srq(init)
    }

    fn modify_srq(
        &self,
        srq: Handle,
        change: SrqChange,
        ring: &mut Producer<RecvWqe>,
    ) -> Result<()> {
        self.change_srq(srq, change, ring)
    }

    fn query_srq(&self, srq: Handle) -> Result<SrqAttr> {
        Ok(self.objects().srq(self.id, srq)?.queue.attributes())
    }

    fn destroy_srq(&self, srq: Handle) -> Result<u32> {
        Ok(self.destroy(Kind::Srq, srq)?.asynchronous)
    }

    fn send_ops(&self, qp_type: QpType) -> SendOps {
        SendOps::legal_on(qp_type)
    }

    fn create_qp(&self, init: &QpInit) -> Result<Qp> {
        match init.xrcd.filter(|_| init.qp_type == QpType::XrcRecv) {
            Some(xrcd) => self.make_xrc_qp(xrcd, None, init.user_handle),
            None => self.make_qp(init),
        }
    }

    fn open_qp(&self, xrcd: Handle, number: u32, user_handle: u64) -> Result<Qp> {
        self.make_xrc_qp(xrcd, Some(number), user_handle)
    }

    fn modify_qp(&self, qp: Handle, attr: &QpAttr, mask: QpAttrMask) -> Result<()> {
        self.modify(qp, attr, mask)
    }

    fn query_qp(&self, qp: Handle) -> Result<QpAttr> {
        self.query(qp)
    }

    fn destroy_qp(&self, qp: Handle) -> Result<u32> {
        if matches!(self.objects().get(self.id, Kind::Qp, qp)?, Object::Qp(qp) if !qp.groups.is_empty())
        {
            return Err(refused!(
                BUSY,
                "destroy_qp: the QP is still attached to a multicast group"
            ));
        }
        Ok(self.destroy(Kind::Qp, qp)?.asynchronous)
    }

    fn attach_multicast(&self, qp: Handle, group: &Gid, _lid: u16) -> Result<()> {
        self.attach(qp, (*group).into())
    }

    fn detach_multicast(&self, qp: Handle, group: &Gid, _lid: u16) -> Result<()> {
        self.detach(qp, (*group).into())
    }

    fn open_xrcd(&self, file: Option<RawFd>, open_flags: i32) -> Result<Handle> {
        self.make_xrcd(file, open_flags)
    }

    fn close_xrcd(&self, xrcd: Handle) -> Result<()> {
        self.destroy(Kind::Xrcd, xrcd).map(drop)
    }
}
