//! The objects of all contexts of a process: their handles, their limits, and which use which.

use std::collections::HashMap;

use kernel_abi::Result;
use kernel_abi::backend::Handle;
use kernel_abi::verbs::EventType;

use super::cq::CqObject;
use super::limits;
use super::qp::QpObject;
use super::srq::SrqObject;
use super::xrc::XrcQpObject;
use crate::queues::AsyncEvents;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Pd,
    Ah,
    Cq,
    Srq,
    Qp,
    Xrcd,
}

impl Kind {
    fn name_and_limit(self) -> (&'static str, u32) {
        match self {
            Self::Pd => ("PD", limits::MAX_PDS),
            Self::Ah => ("AH", limits::MAX_AHS),
            Self::Cq => ("CQ", limits::MAX_CQS),
            Self::Srq => ("SRQ", limits::MAX_SRQS),
            Self::Qp => ("QP", limits::MAX_QPS),
            Self::Xrcd => ("XRC domain", limits::MAX_PDS),
        }
    }
}

pub enum Object {
    Pd,
    Ah,
    Cq(CqObject),
    Srq(SrqObject),
    Qp(QpObject),
    XrcQp(XrcQpObject),
    /// The agent's number for it.
    Xrcd(u32),
}

struct Entry {
    context: Handle,
    kind: Kind,
    object: Object,
    uses: Box<[Handle]>,
    users: u32,
}

#[derive(Default)]
pub struct Objects {
    entries: HashMap<Handle, Entry>,
    counts: [u32; 6],
    contexts: HashMap<Handle, AsyncEvents>,
    latest_handle: Handle,
    pub(super) multicast_attachments: u32,
}

impl Objects {
    fn new_handle(&mut self) -> Handle {
        loop {
            let handle = self.latest_handle.checked_add(1).unwrap_or(1);
            self.latest_handle = handle;
            if !self.entries.contains_key(&handle) && !self.contexts.contains_key(&handle) {
                return handle;
            }
        }
    }

    pub(super) fn add_context(&mut self, events: AsyncEvents) -> Handle {
        let handle = self.new_handle();
        self.contexts.insert(handle, events);
        handle
    }

    /// Returns what the context left behind, users before what they use.
    pub(super) fn remove_context(&mut self, context: Handle) -> Vec<(Handle, Object)> {
        self.contexts.remove(&context);
        let mut left: Vec<_> =
            self.entries.extract_if(|_, entry| entry.context == context).collect();
        left.sort_by_key(|(_, entry)| (entry.kind != Kind::Qp, entry.kind != Kind::Srq));
        for (_, entry) in &left {
            self.counts[entry.kind as usize] -= 1;
            if let Object::Qp(qp) = &entry.object {
                self.multicast_attachments -= qp.groups.len() as u32;
            }
        }
        left.into_iter().map(|(handle, entry)| (handle, entry.object)).collect()
    }

    /// Calls `make` only if the object is within the limit and what it `uses` exists.
    pub(super) fn insert(
        &mut self,
        context: Handle,
        kind: Kind,
        uses: &[(Kind, Option<Handle>)],
        make: impl FnOnce() -> Result<Object>,
    ) -> Result<Handle> {
        let (name, limit) = kind.name_and_limit();
        if self.counts[kind as usize] >= limit || self.entries.try_reserve(1).is_err() {
            return Err(refused!(NOMEM, "no room for another {name}: a process can have {limit}"));
        }
        let used = uses.iter().filter_map(|&(kind, handle)| Some((kind, handle?)));
        let uses = used.map(|(kind, handle)| self.get(context, kind, handle).map(|_| handle));
        let uses: Box<[_]> = uses.collect::<Result<_>>()?;
        let object = make()?;
        self.count_users(&uses, 1);
        self.counts[kind as usize] += 1;
        let handle = self.new_handle();
        self.entries.insert(handle, Entry { context, kind, object, uses, users: 0 });
        Ok(handle)
    }

    pub(super) fn remove(&mut self, context: Handle, kind: Kind, handle: Handle) -> Result<Object> {
        let users = self.entry(context, kind, handle)?.users;
        let Some(entry) = (users == 0).then(|| self.entries.remove(&handle)).flatten() else {
            let (name, _) = kind.name_and_limit();
            return Err(refused!(BUSY, "cannot destroy the {name}: {users} objects still use it"));
        };
        self.count_users(&entry.uses, -1);
        self.counts[kind as usize] -= 1;
        Ok(entry.object)
    }

    fn count_users(&mut self, handles: &[Handle], change: i32) {
        for &handle in handles {
            let count = |used: &mut Entry| used.users = used.users.wrapping_add_signed(change);
            self.entries.entry(handle).and_modify(count);
        }
    }

    fn entry(&mut self, context: Handle, kind: Kind, handle: Handle) -> Result<&mut Entry> {
        let entry = self.entries.get_mut(&handle);
        entry.filter(|entry| (entry.context, entry.kind) == (context, kind)).ok_or_else(|| {
            refused!(INVAL, "this context has no {} with handle {handle}", kind.name_and_limit().0)
        })
    }

    pub(super) fn get(
        &mut self,
        context: Handle,
        kind: Kind,
        handle: Handle,
    ) -> Result<&mut Object> {
        Ok(&mut self.entry(context, kind, handle)?.object)
    }

    pub(super) fn cq(&mut self, context: Handle, handle: Handle) -> Result<&CqObject> {
        let Object::Cq(cq) = self.get(context, Kind::Cq, handle)? else { unreachable!() };
        Ok(cq)
    }

    pub(super) fn srq(&mut self, context: Handle, handle: Handle) -> Result<&SrqObject> {
        let Object::Srq(srq) = self.get(context, Kind::Srq, handle)? else { unreachable!() };
        Ok(srq)
    }

    pub(super) fn xrcd(&mut self, context: Handle, handle: Handle) -> Result<u32> {
        let Object::Xrcd(xrcd) = self.get(context, Kind::Xrcd, handle)? else { unreachable!() };
        Ok(*xrcd)
    }

    pub(super) fn xrc_qps(&self) -> impl Iterator<Item = &XrcQpObject> {
        self.entries.values().filter_map(|entry| match &entry.object {
            Object::XrcQp(qp) => Some(qp),
            _ => None,
        })
    }

    pub fn raise_device_event(&self, event: EventType) {
        self.contexts.values().for_each(|events| events.raise(event));
    }
}
