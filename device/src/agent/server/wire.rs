//! The interfaces on which some process speaks RoCEv2: their sockets, steering and QP1.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::convert::Infallible;
use std::io;
use std::os::fd::OwnedFd;
use std::rc::Rc;

use rustix::event::epoll::{self, EventFlags};
use rustix::io::Errno;
use transport::DropReason;
use transport::cm::Peer;
use wire::cm::{MAD_LEN, Message};
use wire::{Operation, Service};

use super::Source;
use super::blocks::Blocks;
use super::multicast::Groups;
use crate::agent::{Endpoint, protocol};
use crate::link::udp::{Datagram, Group, Receiver, Sender};

struct Interface {
    group: Group,
    slots: BTreeMap<Endpoint, usize>,
    receiver: Receiver,
    sender: Sender,
}

pub struct Wire {
    poller: Rc<OwnedFd>,
    /// By index.
    interfaces: BTreeMap<u32, Interface>,
}

impl Wire {
    pub fn new(poller: Rc<OwnedFd>) -> Self {
        Self { poller, interfaces: BTreeMap::new() }
    }

    /// The socket of a lane. The first on an interface takes the port.
    pub fn socket(&mut self, netdev: &protocol::Interface, lane: Endpoint) -> io::Result<OwnedFd> {
        let index = netdev.index;
        let interface = match self.interfaces.entry(index) {
            Entry::Occupied(open) => open.into_mut(),
            Entry::Vacant(vacant) => {
                let group = Group::bind(&netdev.name, index)?;
                let socket = group.socket(Group::AGENT).try_clone_to_owned()?;
                let (receiver, sender) = (Receiver::new(socket, index)?, Sender::new(index));
                epoll::add(&self.poller, &receiver, Source::Wire(index).token(), EventFlags::IN)?;
                vacant.insert(Interface { group, slots: BTreeMap::new(), receiver, sender })
            }
        };
        let slot = match interface.slots.entry(lane) {
            Entry::Occupied(taken) => *taken.get(),
            Entry::Vacant(vacant) => *vacant.insert(interface.group.acquire()?),
        };
        interface.group.socket(slot).try_clone_to_owned()
    }

    /// To be called after any change to the blocks or the sockets.
    pub fn steer(&self, blocks: &Blocks) -> io::Result<()> {
        self.interfaces.values().try_for_each(|Interface { group, slots, .. }| {
            group.steer(blocks.iter().filter_map(|(block, lane)| Some((block, *slots.get(&lane)?))))
        })
    }

    pub fn forget(&mut self, process: u32, groups: &Groups) {
        for Interface { group, slots, .. } in self.interfaces.values_mut() {
            for (lane, slot) in slots.extract_if(.., |lane, _| lane.process == process) {
                group.release(slot, groups.joined_by(lane));
            }
        }
    }

    /// Gives up the port wherever no lane is left, and no connection that is still `needed`.
    pub fn close_unused(&mut self, needed: impl Fn(u32) -> bool) {
        self.interfaces.retain(|&index, interface| !interface.slots.is_empty() || needed(index));
    }

    /// What has come to the agent's own socket: CM messages, and packets for no known QP.
    pub fn receive(&mut self, index: u32) -> Vec<Result<(Peer, Message), DropReason>> {
        let mut arrivals = Vec::new();
        if let Some(interface) = self.interfaces.get_mut(&index) {
            interface.receiver.receive(|packet| {
                arrivals.push(packet.and_then(|datagram| cm_message(&datagram, index)));
            });
        }
        arrivals
    }

    pub fn send(&mut self, peer: &Peer, mad: &[u8; MAD_LEN], corrupt: bool) -> io::Result<()> {
        let interface = peer.interface.and_then(|index| self.interfaces.get_mut(&index));
        let sender = &mut interface.ok_or(Errno::NETDOWN)?.sender;
        let (route, header) = (sender.route(&peer.path, 0)?, wire::cm::header(peer.pkey));
        let fill = |payload: &mut [u8]| {
            payload.copy_from_slice(mad);
            Ok::<_, Infallible>(())
        };
        let Ok(()) = match corrupt {
            true => sender.send_corrupted(route, &header, MAD_LEN, fill),
            false => sender.send(route, &header, MAD_LEN, fill),
        };
        sender.flush();
        if sender.take_losses() == 0 { Ok(()) } else { Err(Errno::NOBUFS.into()) }
    }
}

fn cm_message(datagram: &Datagram<'_>, interface: u32) -> Result<(Peer, Message), DropReason> {
    let Datagram { path, header, payload } = datagram;
    if header.destination_qpn != wire::cm::QPN || path.is_multicast() {
        return Err(DropReason::UnknownQp);
    }
    if (header.opcode.service(), header.opcode.operation()) != (Service::Ud, Operation::Send) {
        return Err(DropReason::WrongService);
    }
    if header.qkey != wire::cm::QKEY {
        return Err(DropReason::BadQkey);
    }
    let message = Message::parse(payload).map_err(|_| DropReason::Malformed)?;
    Ok((Peer::sender_of(path, header.pkey, Some(interface)), message))
}
