//! An event channel: the open `/dev/infiniband/rdma_cm`, and the commands written to it.

#![allow(unsafe_code)]

use std::io;
use std::net::SocketAddr;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;

use kernel_abi::Errno;
use kernel_abi::ucm::{self, command};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::events::Queue;
use super::identifier::Stage;
use super::{Cm, Handle, Identifiers, Result, refusal};
use crate::sys::files::VirtualFile;
use crate::{Device, Lease};

/// The major and minor number of the device that a channel passes for.
pub const DEVICE_NUMBER: (u32, u32) = (10, 121);

/// Dropping it destroys the identifiers that are still on it.
pub struct Channel {
    cm: Arc<Cm>,
    queue: Arc<Queue>,
    /// Keeps the helper running, which delivers the events.
    _device: Option<Lease>,
}

/// The program's memory, which commands point into.
pub trait Memory {
    fn read(&mut self, address: u64, out: &mut [u8]);
    fn write(&mut self, address: u64, bytes: &[u8]);
}

impl Channel {
    /// A channel of this process's device.
    pub fn open() -> io::Result<Arc<Self>> {
        let device = Device::get()?;
        Self::new(device.cm().clone(), Some(device))
    }

    pub fn new(cm: Arc<Cm>, device: Option<Lease>) -> io::Result<Arc<Self>> {
        Ok(Arc::new(Self { cm, queue: Arc::new(Queue::new()?), _device: device }))
    }

    /// Carries out one command. Asked for an event when there is none, it gives `EAGAIN`.
    pub fn run(&self, written: &[u8], memory: &mut impl Memory) -> io::Result<()> {
        let (header, body) = ucm::Header::read_from_prefix(written).map_err(|_| Errno::INVAL)?;
        let mut call = Call { body, room: header.out.into(), memory };
        self.dispatch(header.cmd, &mut call, &mut self.cm.lock()).map_err(|refused| {
            // The library sends BIND as a probe, and needs it refused.
            if refused.errno != Errno::AGAIN && header.cmd != command::BIND {
                tracing::warn!("{}: {}", name_of(header.cmd), refused.why);
            }
            refused.errno.into()
        })
    }

    fn dispatch(&self, code: u32, call: &mut Call<'_>, ids: &mut Identifiers) -> Result<()> {
        match code {
            command::CREATE_ID => {
                let create: ucm::CreateId = call.parse();
                call.respond(create.response, || ids.create(&self.queue, &create))
            }
            command::DESTROY_ID => {
                let ucm::DestroyId { response, id, .. } = call.parse();
                call.respond(response, || ids.destroy(self.own(ids, id)?))
            }
            command::BIND_IP => {
                let ucm::BindIp { addr, id, .. } = call.parse();
                ids.bind(self.own(ids, id)?, ip_address(addr)?)
            }
            command::RESOLVE_IP => {
                let ucm::ResolveIp { src_addr, dst_addr, id, .. } = call.parse();
                let source =
                    (src_addr.sin6_family != 0).then(|| ip_address(src_addr)).transpose()?;
                ids.resolve_address(self.own(ids, id)?, source, ip_address(dst_addr)?)
            }
            command::RESOLVE_ROUTE => {
                ids.resolve_route(self.own(ids, call.parse::<ucm::ResolveRoute>().id)?)
            }
            command::QUERY_ROUTE => {
                let ucm::Query { response, id, .. } = call.parse();
                call.respond(response, || ids.query_route(self.own(ids, id)?))
            }
            command::CONNECT => {
                let ucm::Connect { conn_param, id, .. } = call.parse();
                ids.connect(self.own(ids, id)?, &conn_param)
            }
            command::LISTEN => {
                let ucm::Listen { id, backlog } = call.parse();
                ids.listen(self.own(ids, id)?, backlog)
            }
            command::ACCEPT => {
                let ucm::Accept { uid, conn_param, id, .. } = call.parse();
                ids.accept(self.own(ids, id)?, uid, &conn_param)
            }
            command::REJECT => {
                let reject: ucm::Reject = call.parse();
                self.own(ids, reject.id).and_then(|_| ids.reject(&reject))
            }
            command::DISCONNECT => {
                ids.disconnect(self.own(ids, call.parse::<ucm::Disconnect>().id)?)
            }
            command::INIT_QP_ATTR => {
                let ucm::InitQpAttr { response, id, qp_state } = call.parse();
                call.respond(response, || ids.get(self.own(ids, id)?)?.qp_attributes(qp_state))
            }
            command::GET_EVENT => call.respond(call.parse::<ucm::GetEvent>().response, || {
                ids.next_event(&self.queue).ok_or_else(|| refusal(Errno::AGAIN, "no event"))
            }),
            command::SET_OPTION => {
                let option: ucm::SetOption = call.parse();
                if option.level != 0 {
                    return Err(refusal(Errno::NOSYS, "only RDMA_OPTION_ID applies to RoCE"));
                }
                let mut value = [0; size_of::<u32>()];
                let value = value.get_mut(..option.optlen as usize).filter(|_| option.optval != 0);
                let value =
                    value.ok_or_else(|| refusal(Errno::INVAL, "the value has a wrong size"))?;
                call.memory.read(option.optval, value);
                ids.set_option(self.own(ids, option.id)?, option.optname, value)
            }
            command::NOTIFY => {
                let ucm::Notify { id, event } = call.parse();
                ids.notify(self.own(ids, id)?, event)
            }
            command::JOIN_IP_MCAST => {
                let ucm::JoinIpMcast { response, uid, addr, id } = call.parse();
                call.respond(response, || ids.join(self.own(ids, id)?, uid, ip_address(addr)?.ip()))
            }
            command::LEAVE_MCAST => {
                let ucm::DestroyId { response, id, .. } = call.parse();
                call.respond(response, || ids.leave(id))
            }
            command::MIGRATE_ID => {
                let ucm::MigrateId { response, id, .. } = call.parse();
                call.respond(response, || ids.migrate(known(ids, id)?, &self.queue))
            }
            command::WRITE_CM_EVENT => {
                let event: ucm::WriteEvent = call.parse();
                self.own(ids, event.id).and_then(|_| ids.write_event(&event))
            }
            _ => Err(refusal(Errno::OPNOTSUPP, format!("command {code} is for AF_IB or unknown"))),
        }
    }

    /// Checks that a handle is one of this channel's.
    fn own(&self, ids: &Identifiers, handle: Handle) -> Result<Handle> {
        if !Arc::ptr_eq(&ids.get(known(ids, handle)?)?.queue, &self.queue) {
            return Err(refusal(Errno::INVAL, "the rdma_cm_id is on another channel"));
        }
        Ok(handle)
    }
}

/// Checks that the program has been told of a handle.
fn known(ids: &Identifiers, handle: Handle) -> Result<Handle> {
    if ids.get(handle)?.stage == Stage::Unannounced {
        Err(super::no_such_identifier())
    } else {
        Ok(handle)
    }
}

impl AsFd for Channel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.queue.as_fd()
    }
}

impl Drop for Channel {
    fn drop(&mut self) {
        let mut ids = self.cm.lock();
        let handles = ids.all.iter().map(|(handle, _)| handle as Handle);
        for handle in handles.filter(|&handle| self.own(&ids, handle).is_ok()).collect::<Vec<_>>() {
            let _ = ids.destroy(handle);
        }
    }
}

impl VirtualFile for Channel {
    fn waits_for_event(&self, written: &[u8]) -> bool {
        written.starts_with(&command::GET_EVENT.to_ne_bytes())
    }

    unsafe fn execute(&self, written: &[u8]) -> io::Result<()> {
        self.run(written, &mut TrustedPointers)
    }

    fn device_number(&self) -> Option<(u32, u32)> {
        Some(DEVICE_NUMBER)
    }
}

/// Made only where the caller has vouched for the addresses in a command.
struct TrustedPointers;

impl Memory for TrustedPointers {
    fn read(&mut self, address: u64, out: &mut [u8]) {
        // SAFETY: the command gave this address, and this length for it.
        unsafe { (address as *const u8).copy_to(out.as_mut_ptr(), out.len()) }
    }

    fn write(&mut self, address: u64, bytes: &[u8]) {
        // SAFETY: the command gave this address, and room for at least this much.
        unsafe { (address as *mut u8).copy_from(bytes.as_ptr(), bytes.len()) }
    }
}

/// Structures have grown over the releases, always at the end, so lengths need not be ours.
struct Call<'a> {
    body: &'a [u8],
    room: usize,
    memory: &'a mut dyn Memory,
}

impl Call<'_> {
    fn parse<T: FromBytes + IntoBytes>(&self) -> T {
        let mut parsed = T::new_zeroed();
        parsed.as_mut_bytes().iter_mut().zip(self.body).for_each(|(byte, given)| *byte = *given);
        parsed
    }

    fn respond<T: IntoBytes + Immutable>(
        &mut self,
        address: u64,
        answer: impl FnOnce() -> Result<T>,
    ) -> Result<()> {
        if address == 0 || self.room == 0 {
            return Err(refusal(Errno::NOSPC, "the command has no room for its answer"));
        }
        let answer = answer()?;
        self.memory.write(address, &answer.as_bytes()[..size_of::<T>().min(self.room)]);
        Ok(())
    }
}

fn ip_address(address: ucm::Address) -> Result<SocketAddr> {
    address.to_socket_address().ok_or_else(|| refusal(Errno::AFNOSUPPORT, "the address is not IP"))
}

fn name_of(code: u32) -> &'static str {
    match code {
        command::CREATE_ID => "rdma_create_id",
        command::BIND_IP => "rdma_bind_addr",
        command::RESOLVE_IP => "rdma_resolve_addr",
        command::RESOLVE_ROUTE => "rdma_resolve_route",
        command::CONNECT => "rdma_connect",
        command::LISTEN => "rdma_listen",
        command::ACCEPT => "rdma_accept",
        command::REJECT => "rdma_reject",
        command::DISCONNECT => "rdma_disconnect",
        command::INIT_QP_ATTR => "rdma_init_qp_attr",
        command::SET_OPTION => "rdma_set_option",
        command::NOTIFY => "rdma_notify",
        command::JOIN_IP_MCAST => "rdma_join_multicast",
        _ => "rdma_cm",
    }
}
