//! Events: building, queueing, moving and counting them. Joining a group is only an event too, as
//! it is attaching a QP that makes the host a member.

use std::net::IpAddr;
use std::sync::Arc;

use kernel_abi::verbs::QpType;
use kernel_abi::{Errno, ucm};
use wire::cm::Offer;
use zerocopy::{Immutable, IntoBytes};

use super::addressing::{self, gid_of};
use super::identifier::{Identifier, Route, Stage};
use super::qp_attributes::address_vector;
use super::{Handle, Identifiers, Result, refusal};
use crate::sys::EventQueue;

pub type Queue = EventQueue<Queued>;

pub struct Queued {
    /// Whose event it counts as: for a request, the listener's.
    pub owner: Handle,
    pub membership: Option<Handle>,
    pub event: Box<ucm::Event>,
}

impl Queued {
    /// The identifier that a request brings along.
    pub fn new_identifier(&self) -> Option<Handle> {
        (self.event.event == ucm::event::CONNECT_REQUEST).then_some(self.event.id)
    }
}

pub struct Membership {
    pub owner: Handle,
    reported: u32,
}

pub fn plain(kind: u32, status: i32) -> ucm::Event {
    ucm::Event { event: kind, status, ..Default::default() }
}

fn with_parameters(mut event: ucm::Event, parameters: impl IntoBytes + Immutable) -> ucm::Event {
    let bytes = parameters.as_bytes();
    event.param[..bytes.len()].copy_from_slice(bytes);
    event
}

fn padded(private_data: &[u8]) -> ([u8; 256], u8) {
    let bytes = std::array::from_fn(|at| private_data.get(at).copied().unwrap_or(0));
    (bytes, private_data.len().try_into().unwrap_or(u8::MAX))
}

pub fn with_terms(event: ucm::Event, terms: &Offer, retry_count: u8, data: &[u8]) -> ucm::Event {
    let (private_data, private_data_len) = padded(data);
    let parameters = ucm::ConnParam {
        qp_num: terms.qpn,
        private_data,
        private_data_len,
        srq: terms.srq.into(),
        responder_resources: terms.responder_resources,
        initiator_depth: terms.initiator_depth,
        flow_control: terms.flow_control.into(),
        retry_count,
        rnr_retry_count: terms.rnr_retry_count,
        ..Default::default()
    };
    with_parameters(event, parameters)
}

/// For UD: how to address the QP `qp_num` at the route's end.
pub fn with_target(
    event: ucm::Event,
    route: &Route,
    (qp_num, qkey): (u32, u32),
    data: &[u8],
) -> ucm::Event {
    let ((private_data, private_data_len), ah_attr) = (padded(data), address_vector(route));
    let reserved = Default::default();
    let target = ucm::UdParam { qp_num, qkey, ah_attr, private_data, private_data_len, reserved };
    with_parameters(event, target)
}

impl Identifier {
    pub fn raise(&self, handle: Handle, event: ucm::Event) {
        if self.uid != 0 {
            self.enqueue(handle, None, ucm::Event { uid: self.uid, id: handle, ..event });
        }
    }

    pub fn enqueue(&self, owner: Handle, membership: Option<Handle>, event: ucm::Event) {
        self.queue.push(Queued { owner, membership, event: Box::new(event) });
    }
}

impl Identifiers {
    pub(super) fn next_event(&mut self, queue: &Arc<Queue>) -> Option<ucm::Event> {
        let queued = queue.take()?;
        let owner = &mut self.all[queued.owner as usize];
        owner.reported = owner.reported.wrapping_add(1);
        if let Some(new) = queued.new_identifier() {
            owner.unread_requests -= 1;
            let new = &mut self.all[new as usize];
            (new.stage, new.queue) = (Stage::Connection, queue.clone());
        }
        if let Some(membership) = queued.membership {
            self.memberships[membership as usize].reported += 1;
        }
        Some(*queued.event)
    }

    /// Returns how many events the program has read so far.
    pub(super) fn migrate(&mut self, handle: Handle, to: &Arc<Queue>) -> Result<u32> {
        let from = std::mem::replace(&mut self.get_mut(handle)?.queue, to.clone());
        from.withdraw(|queued| queued.owner == handle)
            .into_iter()
            .for_each(|unread| to.push(unread));
        Ok(self.get(handle)?.reported)
    }

    /// An event of the program's or the library's own making.
    pub(super) fn write_event(&self, command: &ucm::WriteEvent) -> Result<()> {
        if !matches!(command.event, ucm::event::USER | ucm::event::INTERNAL) {
            return Err(refusal(Errno::INVAL, "only user events can be written"));
        }
        let event = with_parameters(plain(command.event, command.status as i32), command.param[0]);
        self.get(command.id).map(|identifier| identifier.raise(command.id, event))
    }

    pub(super) fn join(&mut self, handle: Handle, uid: u64, group: IpAddr) -> Result<Handle> {
        let identifier = self.get(handle)?;
        identifier.expect(&[Stage::Bound, Stage::AddressResolved])?;
        if identifier.qp_type != QpType::Ud || !group.to_canonical().is_multicast() {
            let why = format!("joining {group} needs a multicast address and the UDP port space");
            return Err(refusal(Errno::INVAL, why));
        }
        let source = identifier.route()?.peer.path.source;
        let same_family = source.to_canonical().is_ipv4() == group.to_canonical().is_ipv4();
        let source = if same_family { source } else { gid_of(group) };
        let mut route = addressing::route(&self.port, source, gid_of(group), None);
        route.peer.path.traffic_class = identifier.traffic_class;

        let membership =
            self.memberships.insert(Membership { owner: handle, reported: 0 }) as Handle;
        let event = ucm::Event { uid, id: membership, ..plain(ucm::event::MULTICAST_JOIN, 0) };
        let event = with_target(event, &route, (wire::MULTICAST_QPN, ucm::UDP_QKEY), &[]);
        self.get(handle)?.enqueue(handle, Some(membership), event);
        Ok(membership)
    }

    /// Returns how many of the membership's events the program has read.
    pub(super) fn leave(&mut self, membership: Handle) -> Result<u32> {
        let left = self.memberships.try_remove(membership as usize);
        let left = left.ok_or_else(|| refusal(Errno::NOENT, "no such group was joined"))?;
        self.get(left.owner)?.queue.withdraw(|queued| queued.membership == Some(membership));
        Ok(left.reported)
    }
}
