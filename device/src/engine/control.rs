//! What control commands and the agent's notices do to a lane.

use std::io;
use std::net::Ipv6Addr;

use rustix::io::Errno;
use transport::qp::State;
use wire::{Psn, Service};

use super::{Blueprint, Engine, Entry, Qp, Settings, XrcSrq};
use crate::link::shm::Inbound;
use crate::link::{Next, Waiter};
use crate::status::QpReport;

/// More passes than a full ring needs, so that busy peers cannot hold up a command.
const SETTLING_PASSES: usize = 64;

/// A QP as `query_qp` sees it, and as `modify_qp` leaves it.
#[derive(Clone, Copy)]
pub struct Change {
    pub state: State,
    pub settings: Settings,
    pub send_psn: Option<Psn>,
    pub receive_psn: Option<Psn>,
    pub is_draining: bool,
}

impl Engine {
    pub fn add_qp(&mut self, made_of: Blueprint) -> io::Result<u32> {
        // A UD receive starts with the packet's IP header.
        if let (Service::Ud, Some(socket)) = (made_of.service, &self.socket) {
            socket.report_whole_paths(true)?;
        }
        self.add(|number| Entry::Qp(Box::new(Qp::new(Waiter { number, xrc_qpn: 0 }, made_of))))
    }

    pub fn add_xrc_srq(&mut self, srq: XrcSrq) -> io::Result<u32> {
        self.add(|_| Entry::XrcSrq(Box::new(srq)))
    }

    fn add(&mut self, make: impl FnOnce(u32) -> Entry) -> io::Result<u32> {
        if self.qps.table.wants_block() {
            self.qps.table.add_block(self.qps.common.platform.session.claim_block(self.lane)?);
        }
        Ok(self.qps.table.insert(make).ok_or(Errno::NOMEM)?)
    }

    /// Removes a QP or an XRC SRQ, and returns how many of a QP's events the program has read.
    pub fn remove(&mut self, number: u32) -> u32 {
        self.settle();
        if let Some((qp, common)) = self.qps.get(number) {
            qp.enter(common, State::Reset);
            common.platform.keys.forget_qp(number);
        }
        match self.qps.table.remove(number) {
            Some(Entry::Qp(qp)) => qp.parts.made_of.owner.map_or(0, |owner| owner.events.close()),
            _ => 0,
        }
    }

    /// Handles the packets that have arrived, as hardware would have before any later command.
    pub fn settle(&mut self) {
        for _ in 0..SETTLING_PASSES {
            if self.serve().steps == 0 {
                break;
            }
        }
    }

    pub fn query_qp(&mut self, qpn: u32) -> Option<Change> {
        let (Qp { machine, parts }, _) = self.qps.get(qpn)?;
        Some(Change {
            state: machine.state(),
            settings: parts.settings,
            send_psn: Some(machine.send_psn()),
            receive_psn: Some(machine.receive_position().0),
            is_draining: machine.is_draining(),
        })
    }

    /// A failure leaves the QP as it was.
    pub fn modify_qp(&mut self, qpn: u32, change: Change, has_new_address: bool) -> io::Result<()> {
        let (qp, common) = self.qps.get(qpn).ok_or(Errno::INVAL)?;
        let (destination, service) =
            (change.settings.destination(qpn), qp.machine.attributes.service);
        if has_new_address && (service != Service::Xrc || !destination.is_near) {
            common.egress.prepare(&destination)?;
        }
        if change.state == State::Reset {
            qp.enter(common, State::Reset);
        }
        if has_new_address {
            let far = common.egress.far.as_mut();
            let far = far.filter(|_| service.is_reliable() && !destination.is_near);
            // Only a drained QP changes its address, so nothing is charged to the old window.
            qp.parts.charge = far.map(|far| (far.window_to(&destination), 0));
        }
        let block = qp.parts.destination.block;
        qp.configure(change.settings);
        if service == Service::Xrc && !has_new_address {
            qp.parts.destination.block = block;
        }
        change.send_psn.inspect(|&psn| qp.machine.set_send_psn(psn));
        change.receive_psn.inspect(|&psn| qp.machine.set_receive_position(psn, 0));
        qp.enter(common, change.state);
        self.end_turn(Next::Nothing);
        Ok(())
    }

    /// Joining twice is the same as joining once.
    pub fn join(&mut self, qpn: u32, group: Ipv6Addr) -> io::Result<()> {
        if !self.qps.groups.contains_key(&group) {
            self.socket.iter().try_for_each(|socket| socket.join(group))?;
            self.qps.common.platform.session.join(group, self.lane)?;
        }
        let members = self.qps.groups.entry(group).or_default();
        if !members.contains(&qpn) {
            members.push(qpn);
        }
        Ok(())
    }

    pub fn leave(&mut self, qpn: u32, group: Ipv6Addr) {
        self.settle();
        let Some(members) = self.qps.groups.get_mut(&group) else { return };
        members.retain(|&member| member != qpn);
        if members.is_empty() {
            self.qps.groups.remove(&group);
            // At worst we go on receiving packets that nobody takes.
            let _ = self.socket.iter().try_for_each(|socket| socket.leave(group));
            let _ = self.qps.common.platform.session.leave(group, self.lane);
        }
    }

    pub fn add_ring(&mut self, ring: Inbound) {
        self.rings.push(ring);
    }

    /// What the process sent before it ended still counts.
    pub fn forget_process(&mut self, process: u32) {
        let mut gone: Vec<_> =
            self.rings.extract_if(.., |ring| ring.peer.process == process).collect();
        gone.iter_mut().for_each(|ring| ring.has_ended = true);
        std::mem::swap(&mut self.rings, &mut gone);
        self.settle();
        self.rings = gone;
        self.qps.common.egress.near.forget_process(process);
        for entry in self.qps.table.entries() {
            if let Entry::XrcSrq(srq) = entry {
                srq.sweep(&mut self.qps.common);
            }
        }
    }

    /// The agent has gone: every QP fails, and nothing more arrives.
    pub fn fail(&mut self) {
        self.rings.clear();
        self.socket = None;
        for entry in self.qps.table.entries() {
            if let Entry::Qp(qp) = entry {
                qp.enter(&mut self.qps.common, State::Error);
            }
        }
    }

    pub fn report(&mut self) -> impl Iterator<Item = QpReport> {
        self.qps.table.entries().filter_map(|entry| match entry {
            Entry::Qp(qp) => Some(qp.report()),
            Entry::XrcSrq(_) => None,
        })
    }
}
