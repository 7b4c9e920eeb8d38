//! One `rdma_cm_id`: its making, options and end.

use std::net::SocketAddr;
use std::sync::Arc;

use kernel_abi::Errno;
use kernel_abi::ucm::{self, option, space};
use kernel_abi::verbs::QpType;
use transport::cm::{Id, Peer};
use wire::cm::Offer;

use super::events::Queue;
use super::{Handle, Identifiers, Result, because, refusal};
use crate::agent::cm::{Command, Sharing};

/// Half a second, as Linux has it for RoCE.
const DEFAULT_ACK_TIMEOUT: u8 = 17;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    Idle,
    Bound,
    AddressResolved,
    RouteResolved,
    Listening,
    /// Made by a request that the program has not read yet.
    Unannounced,
    /// Made by a request, or past `rdma_connect`. What follows is the agent's to know.
    Connection,
}

/// Where an identifier's packets go.
#[derive(Clone, Copy)]
pub struct Route {
    pub peer: Peer,
    pub gid_index: u8,
    pub pkey_index: u16,
    /// As in `enum ibv_mtu`.
    pub mtu: u8,
}

pub struct Identifier {
    pub queue: Arc<Queue>,
    /// The library's pointer. Zero, which hides events, from a request until its acceptance.
    pub uid: u64,
    pub space: u16,
    pub qp_type: QpType,
    pub stage: Stage,
    pub agent_id: Option<Id>,
    pub sharing: Sharing,
    pub traffic_class: u8,
    pub ack_timeout: u8,
    pub source: Option<SocketAddr>,
    pub destination: Option<SocketAddr>,
    pub route: Option<Route>,
    /// The first PSN that we expect.
    pub psn: u32,
    pub retry_count: u8,
    /// The peer's, with the depths turned to our side.
    pub terms: Option<Offer>,
    /// For a listener: how many requests may wait to be read, and how many do.
    pub backlog: u32,
    pub unread_requests: u32,
    /// Events that the program has read; it must acknowledge as many before the memory goes.
    pub reported: u32,
}

impl Identifier {
    pub fn new(queue: Arc<Queue>, uid: u64, space: u16, qp_type: QpType) -> Self {
        Self {
            queue,
            uid,
            space,
            qp_type,
            stage: Stage::Idle,
            agent_id: None,
            sharing: Sharing::default(),
            traffic_class: 0,
            ack_timeout: DEFAULT_ACK_TIMEOUT,
            source: None,
            destination: None,
            route: None,
            psn: fastrand::u32(..1 << 24),
            retry_count: 0,
            terms: None,
            backlog: 0,
            unread_requests: 0,
            reported: 0,
        }
    }

    pub fn expect(&self, stages: &[Stage]) -> Result<()> {
        if stages.contains(&self.stage) {
            return Ok(());
        }
        let why = format!("the rdma_cm_id is at stage {:?}, and must be at {stages:?}", self.stage);
        Err(refusal(Errno::INVAL, why))
    }

    pub fn route(&self) -> Result<Route> {
        self.route
            .ok_or_else(|| refusal(Errno::INVAL, "the rdma_cm_id has no address on the device"))
    }

    pub fn agent_id(&self) -> Result<Id> {
        self.agent_id.ok_or_else(|| refusal(Errno::INVAL, "the rdma_cm_id is not bound"))
    }
}

impl Identifiers {
    pub(super) fn create(&mut self, queue: &Arc<Queue>, command: &ucm::CreateId) -> Result<Handle> {
        let qp_type = match command.ps {
            space::TCP => Ok(QpType::Rc),
            space::UDP | space::IPOIB => Ok(QpType::Ud),
            space::IB => QpType::try_from(u32::from(command.qp_type)),
            _ => Err(Errno::INVAL),
        };
        let qp_type = qp_type.map_err(|errno| refusal(errno, "unknown port space or QP type"))?;
        let identifier = Identifier::new(queue.clone(), command.uid, command.ps, qp_type);
        Ok(self.all.insert(identifier) as Handle)
    }

    /// Returns how many of its events the program has read.
    pub(super) fn destroy(&mut self, handle: Handle) -> Result<u32> {
        self.get(handle)?;
        let identifier = self.all.remove(handle as usize);
        self.memberships.retain(|_, membership| membership.owner != handle);
        if let Some(id) = identifier.agent_id {
            self.by_agent_id.remove(&id);
            self.release(id);
        }
        for unread in identifier.queue.withdraw(|queued| queued.owner == handle) {
            unread.new_identifier().map(|orphan| self.destroy(orphan)).transpose()?;
        }
        Ok(identifier.reported)
    }

    pub(super) fn set_option(&mut self, handle: Handle, name: u32, value: &[u8]) -> Result<()> {
        let identifier = self.get_mut(handle)?;
        let mut sharing = identifier.sharing;
        match (name, value) {
            (option::TOS, &[class]) => identifier.traffic_class = class,
            (option::ACK_TIMEOUT, &[timeout @ ..32]) if identifier.qp_type != QpType::Ud => {
                identifier.ack_timeout = timeout;
            }
            (option::REUSEADDR, [_, _, _, _]) => sharing.reuse_address = value != [0; 4],
            (option::AFONLY, [_, _, _, _]) => sharing.own_family_only = value != [0; 4],
            (..=option::ACK_TIMEOUT, _) => {
                return Err(refusal(Errno::INVAL, format!("option {name} cannot be {value:?}")));
            }
            _ => return Err(refusal(Errno::NOSYS, format!("option {name} is unknown"))),
        }
        if sharing == identifier.sharing {
            return Ok(());
        }
        identifier.expect(&[
            Stage::Idle,
            Stage::Bound,
            Stage::AddressResolved,
            Stage::RouteResolved,
        ])?;
        if let Some(id) = identifier.agent_id {
            self.command(id, Command::Share(sharing)).map_err(because("the port is shared"))?;
        }
        self.get_mut(handle)?.sharing = sharing;
        Ok(())
    }
}
