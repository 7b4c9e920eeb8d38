//! A client that has attached: a process with the device open.

use std::collections::BTreeSet;
use std::os::fd::OwnedFd;
use std::rc::Rc;

use super::outbox::Outbox;
use crate::agent::protocol::{Bulletin, Introduction, Launch};
use crate::agent::{Endpoint, Listener, ProcessStatus};
use crate::presence::Presence;
use crate::sys::shared::Shared;

pub struct Process {
    pub pid: u32,
    pub launch: Launch,
    pub bulletins: Outbox,
    /// The wake and presence descriptors, for peers.
    pub descriptors: [Rc<OwnedFd>; 2],
    pub presence: Shared<Presence>,
    /// The processes to tell when this one ends.
    pub acquaintances: BTreeSet<u32>,
}

impl Process {
    pub fn tell(&mut self, bulletin: &Bulletin) {
        self.bulletins.post(bulletin, Vec::new());
    }

    pub fn introduce(&self, endpoint: Endpoint) -> (Introduction, Vec<Rc<OwnedFd>>) {
        (Introduction { endpoint, pid: self.pid }, self.descriptors.to_vec())
    }

    /// What the agent knows without asking.
    pub fn status(&self, listeners: Vec<Listener>) -> ProcessStatus {
        let command = std::fs::read(format!("/proc/{}/comm", self.pid)).unwrap_or_default();
        ProcessStatus {
            pid: self.pid,
            command: String::from_utf8_lossy(command.trim_ascii_end()).into_owned(),
            device: self.launch.device.clone(),
            netdev: self.launch.netdev.as_ref().map(|netdev| netdev.name.clone()),
            counters: self.presence.totals(),
            listeners,
            report: None,
        }
    }
}
