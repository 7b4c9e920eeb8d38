//! A kernel queue pair's doorbell, and the copy of its state that posting threads read.

use std::sync::Arc;

use super::channel::{Channel, DoorbellCommand};
use super::repair::PostedReceives;
use crate::Result;
use crate::backend::{Doorbell, Handle};
use crate::lock::SpinLock;
use crate::state::StateCell;
use crate::uverbs::{Command, ModifyQp, Named, QueryQp, QueryQpResp};
use crate::verbs::{QpAttr, QpAttrMask, QpState};

pub(super) struct QueuePair {
    channel: Channel,
    handle: Handle,
    doorbell: DoorbellCommand,
    pub(super) number: u32,
    pub(super) state: Arc<StateCell>,
    /// Held across each command, which keeps `state` in the order of the kernel's answers.
    destroyed: SpinLock<bool>,
    pub(super) receives: Receives,
}

/// Where a queue pair's receives are posted.
pub(super) enum Receives {
    None,
    Own(PostedReceives),
    Shared(Arc<PostedReceives>),
}

impl QueuePair {
    pub(super) fn new(channel: Channel, handle: Handle, number: u32, receives: Receives) -> Self {
        let doorbell = DoorbellCommand::new(handle);
        let (state, destroyed) = Default::default();
        Self { channel, handle, doorbell, number, state, destroyed, receives }
    }

    pub(super) fn modify(&self, attr: &QpAttr, mask: QpAttrMask) -> Result<()> {
        let _order = self.destroyed.lock();
        self.send_modify(attr, mask)?;
        if !mask.contains(QpAttrMask::STATE) {
            return Ok(());
        }
        let (before, after) = (self.state.get(), QpState::try_from(attr.qp_state)?);
        self.state.set(after);
        match (before, after, &self.receives) {
            // The kernel does not look at what was posted in SQD until the next doorbell.
            (QpState::Sqd, QpState::Rts, _) => self.ring_send(),
            // A receive may have been posted after the kernel's flush, and have seen the old state.
            (_, QpState::Error, Receives::Own(_)) => self.send_state(QpState::Error)?,
            (_, QpState::Reset, receives) => {
                // Linux 6.12 rewinds its send cursor before it discards the outstanding sends,
                // which leaves the cursor behind them. A second reset rewinds it to the right place.
                self.send_state(QpState::Reset)?;
                if let Receives::Own(posted) = receives {
                    posted.lock().skip_posted();
                }
            }
            _ => {}
        }
        Ok(())
    }

    pub(super) fn query(&self) -> Result<QpAttr> {
        let _order = self.destroyed.lock();
        self.send_query()
    }

    pub(super) fn destroy(&self) -> Result<u32> {
        let mut destroyed = self.destroyed.lock();
        let events = self
            .channel
            .run(Command::DestroyQp, &Named { handle: self.handle, ..Named::default() })?;
        *destroyed = true;
        Ok(events)
    }

    fn send_modify(&self, attr: &QpAttr, mask: QpAttrMask) -> Result<()> {
        self.channel.run(Command::ModifyQp, &ModifyQp::new(self.handle, attr, mask))
    }

    fn send_query(&self) -> Result<QpAttr> {
        let attr_mask = QpAttrMask::all().bits();
        let request = QueryQp { qp_handle: self.handle, attr_mask, ..Default::default() };
        let attr = QpAttr::from(self.channel.run::<QueryQpResp>(Command::QueryQp, &request)?);
        self.state.set(attr.qp_state.try_into()?);
        Ok(attr)
    }

    fn send_state(&self, state: QpState) -> Result<()> {
        self.send_modify(&QpAttr { qp_state: state as u32, ..QpAttr::default() }, QpAttrMask::STATE)
    }
}

impl Doorbell for QueuePair {
    fn ring_send(&self) {
        self.doorbell.ring(self.channel);
    }

    /// Going from ERR to ERR is the only way to make the kernel flush receives posted in ERR.
    fn flush_receives(&self) {
        // A poller can get here while another thread destroys the queue pair and reuses its handle.
        let destroyed = self.destroyed.lock();
        if *destroyed {
            return;
        }
        // Ask first: a queue pair that has been reset and reconnected must not be failed.
        if self.send_query().is_ok_and(|attr| attr.qp_state == QpState::Error as u32) {
            let _logged = self.send_state(QpState::Error);
        }
    }
}
