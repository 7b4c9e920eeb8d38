//! XRC domains, and this process's references to XRC_RECV QPs.

use std::os::fd::RawFd;
use std::sync::Arc;

use kernel_abi::Result;
use kernel_abi::backend::{Doorbell, Handle, Qp};
use kernel_abi::verbs::{EventType, QpCap};

use super::{Context, Kind, Object, Objects, failed};
use crate::agent::Session;
use crate::engine::Record;
use crate::queues::AsyncEvents;
use crate::status::QpReport;

pub struct XrcQpObject {
    pub number: u32,
    pub events: AsyncEvents,
}

/// An XRC_RECV QP has no queues to post to.
struct NoQueues;

impl Doorbell for NoQueues {
    fn ring_send(&self) {}

    fn flush_receives(&self) {}
}

impl Context {
    pub(super) fn make_xrcd(&self, file: Option<RawFd>, open_flags: i32) -> Result<Handle> {
        let inode = file.map(crate::sys::inode_of).transpose().map_err(failed("open_xrcd"))?;
        let (create, exclusive) = (open_flags & libc::O_CREAT != 0, open_flags & libc::O_EXCL != 0);
        self.live_objects("open_xrcd")?.insert(self.id, Kind::Xrcd, &[], || {
            let opened = self.device.session().open_xrcd(inode, create, exclusive);
            opened.map(Object::Xrcd).map_err(failed("open_xrcd"))
        })
    }

    /// Opens QP `existing`, or creates one.
    pub(super) fn make_xrc_qp(
        &self,
        xrcd: Handle,
        existing: Option<u32>,
        user_handle: u64,
    ) -> Result<Qp> {
        let verb = if existing.is_some() { "open_qp" } else { "create_qp" };
        let mut objects = self.live_objects(verb)?;
        let (domain, session) = (objects.xrcd(self.id, xrcd)?, self.device.session());
        let mut number = 0;
        let handle = objects.insert(self.id, Kind::Qp, &[(Kind::Xrcd, Some(xrcd))], || {
            let opened = match existing {
                Some(number) => session.open_xrc_qp(domain, number).map(|()| number),
                None => session.create_xrc_qp(domain),
            };
            number = opened.map_err(failed(verb))?;
            Ok(Object::XrcQp(XrcQpObject { number, events: self.events_of(user_handle) }))
        })?;
        let (cap, state, doorbell) = (QpCap::default(), Arc::default(), Arc::new(NoQueues));
        Ok(Qp { handle, number, cap, send: None, recv: None, state, doorbell })
    }
}

impl Objects {
    pub fn raise_xrc_event(&self, qpn: u32, event: EventType) {
        self.xrc_qps().filter(|qp| qp.number == qpn).for_each(|qp| qp.events.raise(event));
    }

    pub fn report_xrc_qps(&self, session: &Session) -> Vec<QpReport> {
        let report = |qp: &XrcQpObject| {
            let record = Record::find(session, qp.number)?;
            Some(record.settings().report("XRC_RECV", qp.number, record.state()))
        };
        self.xrc_qps().filter_map(report).collect()
    }
}
