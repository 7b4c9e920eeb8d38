//! The commands that make and break connections.

use std::net::{Ipv4Addr, SocketAddr};

use kernel_abi::verbs::{EventType, QpType};
use kernel_abi::{Errno, ucm};
use transport::cm::Action;
use wire::cm::{Addresses, Body, Offer, Request, Transport, reason, service_id};

use super::identifier::{Identifier, Stage};
use super::{Handle, Identifiers, Result, because, refusal};
use crate::agent::cm::Command;

/// A request beyond the backlog is dropped and must be repeated, so we are generous.
const LEAST_BACKLOG: u32 = 1024;
const MOST_RETRIES: u8 = 7;

impl Identifiers {
    pub(super) fn listen(&mut self, handle: Handle, backlog: u32) -> Result<()> {
        if self.get(handle)?.stage == Stage::Idle {
            self.bind(handle, SocketAddr::new(Ipv4Addr::UNSPECIFIED.into(), 0))?;
        }
        let identifier = self.get(handle)?;
        identifier.expect(&[Stage::Bound, Stage::Listening])?;
        self.command(identifier.agent_id()?, Command::Listen)
            .map_err(because("the port is shared"))?;
        let identifier = self.get_mut(handle)?;
        (identifier.stage, identifier.backlog) = (Stage::Listening, backlog.max(LEAST_BACKLOG));
        Ok(())
    }

    pub(super) fn connect(&mut self, handle: Handle, param: &ucm::ConnParam) -> Result<()> {
        let identifier = self.get(handle)?;
        identifier.expect(&[Stage::RouteResolved])?;
        let (route, source, destination) =
            (identifier.route()?, identifier.source, identifier.destination);
        let (Some(source), Some(destination), 1..) = (source, destination, param.valid) else {
            return Err(refusal(Errno::INVAL, "the connection's parameters are missing"));
        };
        let (service, pkey) = (service_id(identifier.space, destination.port()), route.peer.pkey);
        let retry_count = param.retry_count.min(MOST_RETRIES);
        let opening = match transport_of(identifier.qp_type) {
            None => Body::Lookup { service, pkey },
            Some(transport) => Body::Request(Request {
                service,
                transport,
                offer: self.offer(identifier, param),
                retry_count,
                path: route.peer.path,
                pkey,
                mtu: route.mtu,
                ack_timeout: identifier.ack_timeout,
            }),
        };
        let (room, given) = (opening.private_capacity() - Addresses::LEN, param.private_data_len);
        if usize::from(given) > room {
            let why = format!("{given} bytes of private data are more than the {room} that fit");
            return Err(refusal(Errno::INVAL, why));
        }
        let source = SocketAddr::new(source.ip().to_canonical(), source.port());
        let addresses = Addresses { source, destination: destination.ip().to_canonical() };
        let private_data = addresses.prepend_to(&param.private_data[..given.into()]);
        let command = Command::Connect { peer: route.peer, opening, private_data };
        self.command(identifier.agent_id()?, command).map_err(because(destination))?;
        let identifier = self.get_mut(handle)?;
        (identifier.stage, identifier.retry_count) = (Stage::Connection, retry_count);
        Ok(())
    }

    /// Without parameters, this is the connecting side confirming the reply.
    pub(super) fn accept(
        &mut self,
        handle: Handle,
        uid: u64,
        param: &ucm::ConnParam,
    ) -> Result<()> {
        if param.valid == 0 {
            return self.act(handle, Action::Confirm, "no reply awaits confirmation");
        }
        let offer = self.offer(self.get(handle)?, param);
        let qkey = if param.qkey == 0 { ucm::UDP_QKEY } else { param.qkey };
        let private_data = param.private_data[..param.private_data_len.into()].to_vec();
        let why = "the peer has given up, or the private data exceeds 196 bytes (136 for UD)";
        self.act(handle, Action::Accept { offer, qkey, private_data }, why)?;
        let identifier = self.get_mut(handle)?;
        identifier.uid = uid;
        if let Some(terms) = &mut identifier.terms {
            terms.responder_resources = offer.responder_resources;
            terms.initiator_depth = offer.initiator_depth;
        }
        Ok(())
    }

    pub(super) fn reject(&self, command: &ucm::Reject) -> Result<()> {
        let reason = match command.reason.into() {
            0 | reason::CONSUMER => reason::CONSUMER,
            reason::VENDOR_OPTION => reason::VENDOR_OPTION,
            other => {
                return Err(refusal(Errno::INVAL, format!("reason {other} is not a program's")));
            }
        };
        let private_data = command.private_data[..command.private_data_len.into()].to_vec();
        let why = "no request is open, or the private data exceeds 148 bytes (136 for UD)";
        self.act(command.id, Action::Reject { reason, private_data }, why)
    }

    pub(super) fn disconnect(&self, handle: Handle) -> Result<()> {
        self.act(handle, Action::Disconnect, "it is not connected")
    }

    pub(super) fn notify(&self, handle: Handle, event: u32) -> Result<()> {
        if event != EventType::CommEst as u32 {
            return Err(refusal(Errno::INVAL, "only IBV_EVENT_COMM_EST can be passed on"));
        }
        self.act(handle, Action::AssumeEstablished, "no confirmation is awaited")
    }

    fn act(&self, handle: Handle, action: Action, why_not: &str) -> Result<()> {
        let identifier = self.get(handle)?;
        identifier.expect(&[Stage::Connection])?;
        self.command(identifier.agent_id()?, Command::Act(action)).map_err(because(why_not))
    }

    fn offer(&self, identifier: &Identifier, param: &ucm::ConnParam) -> Offer {
        Offer {
            guid: self.port.guid(),
            qpn: param.qp_num,
            psn: identifier.psn,
            responder_resources: param.responder_resources,
            initiator_depth: param.initiator_depth,
            flow_control: param.flow_control != 0,
            rnr_retry_count: param.rnr_retry_count.min(MOST_RETRIES),
            srq: param.srq != 0,
        }
    }
}

/// `None` for UD, which looks a service up and does not connect.
pub fn transport_of(qp_type: QpType) -> Option<Transport> {
    match qp_type {
        QpType::Rc => Some(Transport::Rc),
        QpType::Uc => Some(Transport::Uc),
        QpType::XrcSend | QpType::XrcRecv => Some(Transport::Xrc),
        QpType::Ud => None,
    }
}
