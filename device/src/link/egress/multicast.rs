//! A copy of a datagram for each lane of this host that has joined its group, and one for the wire.

use std::collections::HashMap;
use std::net::Ipv6Addr;
use std::sync::atomic::Ordering::Acquire;

use transport::qp::Refusal;
use wire::Header;

use super::{Destination, Egress};

/// What the agent last said of each group: a block of each member.
#[derive(Default)]
pub(super) struct Members {
    generation: u64,
    groups: HashMap<Ipv6Addr, Vec<u16>>,
}

impl Egress {
    pub(super) fn send_to_group(
        &mut self,
        to: &Destination,
        header: &Header,
        payload: &[u8],
    ) -> Result<(), Refusal> {
        let (session, group) = (&self.platform.session, to.path.destination);
        let generation = session.table().multicast_generation.load(Acquire);
        if std::mem::replace(&mut self.members.generation, generation) != generation {
            self.members.groups.clear();
        }
        let known = self.members.groups.remove(&group);
        let blocks = known.unwrap_or_else(|| session.members(group).unwrap_or_default());
        let members = blocks.iter().map(|&block| Destination { block, is_near: true, ..*to });
        // All or none: a second try must not give anyone a second copy.
        let outcome = members.clone().try_for_each(|member| self.check_room(&member, header));
        if outcome.is_ok() {
            self.record(to, header, payload);
            let wire = self.far.is_some().then_some(Destination { is_near: false, ..*to });
            members.chain(wire).for_each(|to| self.forward(&to, header, payload));
        }
        self.members.groups.insert(group, blocks);
        outcome
    }
}
