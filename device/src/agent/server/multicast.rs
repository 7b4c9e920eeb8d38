//! Which endpoints have joined which multicast group.

use std::collections::HashMap;
use std::net::Ipv6Addr;
use std::rc::Rc;
use std::sync::atomic::Ordering::Release;

use rustix::io::{Errno, Result};

use super::blocks::Blocks;
use super::holders::Holders;
use crate::agent::Endpoint;
use crate::agent::table::Table;
use crate::sys::shared::Shared;

pub struct Groups {
    members: HashMap<Ipv6Addr, Holders<Endpoint>>,
    table: Rc<Shared<Table>>,
}

impl Groups {
    pub fn new(table: Rc<Shared<Table>>) -> Self {
        Self { members: HashMap::new(), table }
    }

    pub fn join(&mut self, gid: Ipv6Addr, member: Endpoint) {
        self.members.entry(gid).or_default().add(member);
        self.announce_change();
    }

    pub fn leave(&mut self, gid: Ipv6Addr, member: Endpoint) -> Result<()> {
        let members = self.members.get_mut(&gid).ok_or(Errno::INVAL)?;
        members.remove(member)?;
        if members.is_empty() {
            self.members.remove(&gid);
        }
        self.announce_change();
        Ok(())
    }

    /// One block of each member.
    pub fn member_blocks(&self, gid: Ipv6Addr, blocks: &Blocks) -> Vec<u16> {
        let members = self.members.get(&gid).into_iter().flat_map(Holders::iter);
        members
            .filter_map(|member| Some(blocks.iter().find(|owned| owned.1 == member)?.0))
            .collect()
    }

    pub fn joined_by(&self, member: Endpoint) -> impl Iterator<Item = Ipv6Addr> {
        self.members
            .iter()
            .filter(move |(_, members)| members.contains(member))
            .map(|(&gid, _)| gid)
    }

    pub fn forget(&mut self, process: u32) {
        self.members.retain(|_, members| members.retain(|member| member.process != process));
        self.announce_change();
    }

    fn announce_change(&self) {
        self.table.multicast_generation.fetch_add(1, Release);
    }
}
