//! What the agent says of requests and connections, turned into events.

use std::net::{SocketAddr, SocketAddrV6};

use kernel_abi::ucm::{self, event as kind};
use transport::cm::{Action, Event, Id, Peer};
use wire::cm::{Addresses, Body, Offer, lookup_status, reason};

use super::addressing::{self, gid_of};
use super::connecting::transport_of;
use super::events::{plain, with_target, with_terms};
use super::identifier::{Identifier, Route, Stage};
use super::{Handle, Identifiers};
use crate::agent::cm::{Command, Notice};

/// Why a request does not reach the program. Without a reason it is dropped, and will come again.
type Denial = (Option<u16>, &'static str);

impl Identifiers {
    pub(super) fn handle(&mut self, notice: Notice) {
        match notice {
            Notice::Event { id, event } => {
                if let Some(&handle) = self.by_agent_id.get(&id) {
                    self.all[handle as usize].hear(handle, event);
                }
            }
            Notice::Request { listener, id, peer, opening, private_data } => {
                let Err((reason, why)) = self.admit(listener, id, &peer, opening, &private_data)
                else {
                    return;
                };
                let from = peer.path.destination.to_canonical();
                tracing::warn!("rdma_cm: a request from {from} was turned away: {why}");
                let reject = |reason| Action::Reject { reason, private_data: Vec::new() };
                // The peer may have withdrawn it already.
                let _ = self.command(id, Command::Act(reason.map_or(Action::Ignore, reject)));
                self.release(id);
            }
        }
    }

    fn admit(
        &mut self,
        listener: Id,
        id: Id,
        peer: &Peer,
        opening: Body,
        private_data: &[u8],
    ) -> Result<(), Denial> {
        let gone = (Some(reason::NO_LISTENER), "its listener has gone");
        let owner = *self.by_agent_id.get(&listener).ok_or(gone)?;
        let listener = &self.all[owner as usize];
        let (addresses, user_data) = Addresses::parse(private_data).ok_or(gone)?;
        let request = if let Body::Request(request) = opening { Some(request) } else { None };
        if request.map(|request| request.transport) != transport_of(listener.qp_type) {
            return Err((Some(reason::WRONG_TRANSPORT), "it is for another type of QP"));
        }
        let route = self.route_back(peer, &opening, &addresses)?;
        if listener.unread_requests >= listener.backlog {
            return Err((None, "the backlog is full"));
        }

        let local = SocketAddr::new(addresses.destination, listener.source.ok_or(gone)?.port());
        let scope = self.port.gid_netdevs()[usize::from(route.gid_index)].index;
        let new = Identifier {
            stage: Stage::Unannounced,
            agent_id: Some(id),
            source: Some(scoped(local, scope)),
            destination: Some(scoped(addresses.source, scope)),
            route: Some(route),
            retry_count: request.map_or(0, |request| request.retry_count),
            ack_timeout: request.map_or(0, |request| request.ack_timeout),
            terms: request.map(|request| turned(request.offer)),
            ..Identifier::new(listener.queue.clone(), 0, listener.space, listener.qp_type)
        };
        let event = ucm::Event { uid: listener.uid, ..plain(kind::CONNECT_REQUEST, 0) };
        let event = match &new.terms {
            Some(terms) => with_terms(event, terms, new.retry_count, user_data),
            None => with_target(event, &route, (0, 0), user_data),
        };
        let handle = self.all.insert(new) as Handle;
        self.by_agent_id.insert(id, handle);
        let listener = &mut self.all[owner as usize];
        listener.unread_requests += 1;
        listener.enqueue(owner, None, ucm::Event { id: handle, ..event });
        Ok(())
    }

    /// The packet's own addresses count, whatever the request says of them.
    fn route_back(&self, peer: &Peer, opening: &Body, ips: &Addresses) -> Result<Route, Denial> {
        let (path, port) = (peer.path, &self.port);
        let ours = port.gids().contains(&path.source) && gid_of(ips.destination) == path.source;
        if peer.interface.is_some() && !ours {
            return Err((Some(reason::BAD_GID), "it is not for an address of our --netdev"));
        }
        let mut route = addressing::route(port, path.source, path.destination, peer.interface);
        let mut pkey = peer.pkey;
        if let Body::Request(request) = opening {
            if peer.interface.is_some() && !(1..=route.mtu).contains(&request.mtu) {
                return Err((Some(reason::BAD_MTU), "its path MTU exceeds that of our interface"));
            }
            (route.mtu, pkey) = (route.mtu.min(request.mtu), request.pkey);
            route.peer.path = wire::Path {
                source: route.peer.path.source,
                destination: path.destination,
                ..request.path
            };
        }
        let mut pkeys = port.pkeys().iter().copied().zip(0..);
        (route.peer.pkey, route.pkey_index) = pkeys
            .find(|&(own, _)| wire::pkeys_match(own, pkey))
            .ok_or((Some(reason::NO_LISTENER), "its P_Key matches none of --pkeys"))?;
        Ok(route)
    }
}

impl Identifier {
    fn hear(&mut self, handle: Handle, event: Event) {
        let event = match event {
            Event::Replied { offer, private_data } => {
                let terms = self.terms.insert(turned(offer));
                with_terms(plain(kind::CONNECT_RESPONSE, 0), terms, 0, &private_data)
            }
            Event::Established => plain(kind::ESTABLISHED, 0),
            Event::Rejected { reason, private_data } => {
                self.explain(format_args!("it was rejected for reason {reason}"));
                with_terms(
                    plain(kind::REJECTED, reason.into()),
                    &Offer::default(),
                    0,
                    &private_data,
                )
            }
            Event::LookedUp { status, qpn, qkey, private_data } => {
                let Some(route) = &self.route else { return };
                let found = status == lookup_status::FOUND;
                if !found {
                    self.explain(format_args!("its lookup was refused with status {status}"));
                }
                let kind = if found { kind::ESTABLISHED } else { kind::UNREACHABLE };
                with_target(plain(kind, status.into()), route, (qpn, qkey), &private_data)
            }
            Event::Unreachable => {
                self.explain(format_args!("the peer does not answer"));
                plain(kind::UNREACHABLE, -libc::ETIMEDOUT)
            }
            Event::Disconnected { timed_out: false } => plain(kind::DISCONNECTED, 0),
            Event::Disconnected { timed_out: true } => plain(kind::DISCONNECTED, -libc::ETIMEDOUT),
            Event::TimeWaitOver => plain(kind::TIMEWAIT_EXIT, 0),
        };
        self.raise(handle, event);
    }

    fn explain(&self, why: std::fmt::Arguments<'_>) {
        if let Some(peer) = self.destination {
            tracing::warn!("rdma_cm: no connection with {peer}: {why}");
        }
    }
}

/// The peer's offer as it binds us: we must serve the reads that it may start, and the reverse.
fn turned(offer: Offer) -> Offer {
    Offer {
        responder_resources: offer.initiator_depth,
        initiator_depth: offer.responder_resources,
        ..offer
    }
}

fn scoped(address: SocketAddr, interface: u32) -> SocketAddr {
    match address {
        SocketAddr::V6(v6) if v6.ip().is_unicast_link_local() => {
            SocketAddrV6::new(*v6.ip(), v6.port(), 0, interface).into()
        }
        _ => address,
    }
}
