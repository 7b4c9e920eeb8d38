//! The agent's side of rdma_cm: it runs every connection, so that one can outlive its process.

mod early;
mod owner;
mod ports;

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::rc::Rc;
use std::time::Instant;

use rustix::io::{Errno, Result};
use transport::DropReason;
use transport::cm::{Action, ActionError, Id, Manager, Output, Peer};
use wire::cm::{Addresses, Message, reason};

use self::early::EarlyRequests;
use self::owner::{Owner, Packet};
use self::ports::Ports;
use super::wire::Wire;
use crate::agent::Listener;
use crate::agent::cm::{Command, Notice, Sharing};
use crate::agent::protocol::Launch;
use crate::counters::Counters;
use crate::tap::Fate;

const MAX_IDS_OF_A_PROCESS: usize = 1 << 17;

pub struct Service {
    epoch: Instant,
    manager: Manager<Rc<Owner>>,
    ports: Ports,
    early: EarlyRequests,
    last_id: Id,
    owners: BTreeMap<Id, Rc<Owner>>,
    processes: BTreeMap<u32, (Rc<Owner>, BTreeSet<Id>)>,
    /// Those whose launch injects faults, until their last packet has left.
    faulty: Vec<Rc<Owner>>,
    /// For whom, and what.
    pub notices: Vec<(u32, Notice)>,
    pub counters: Counters,
}

impl Service {
    pub fn new() -> Self {
        let (manager, ports, early, owners, processes, faulty, notices, counters) =
            Default::default();
        let (epoch, last_id) = (Instant::now(), fastrand::u32(..));
        Self { epoch, manager, ports, early, last_id, owners, processes, faulty, notices, counters }
    }

    pub fn attach(&mut self, process: u32, pid: u32, launch: &Launch) {
        let owner = Rc::new(Owner::new(process, pid, launch));
        self.faulty.extend(owner.faults.is_some().then(|| owner.clone()));
        self.processes.insert(process, (owner, BTreeSet::new()));
    }

    pub fn forget(&mut self, process: u32) {
        for id in self.processes.remove(&process).into_iter().flat_map(|(_, ids)| ids) {
            self.release(process, id);
        }
    }

    pub fn listeners(&self, process: u32) -> Vec<Listener> {
        let ids = self.processes.get(&process).into_iter().flat_map(|(_, ids)| ids);
        ids.filter_map(|&id| self.ports.describe_listener(id)).collect()
    }

    pub fn uses(&self, interface: u32) -> bool {
        self.manager.uses(Some(interface))
    }

    pub fn bind(
        &mut self,
        process: u32,
        space: u16,
        address: SocketAddr,
        sharing: Sharing,
    ) -> Result<(Id, u16)> {
        let (id, _) = self.allocate(process)?;
        let port = self.ports.bind(id, space, address, sharing);
        Ok((id, port.inspect_err(|_| self.release(process, id))?))
    }

    pub fn execute(&mut self, process: u32, id: Id, command: Command) -> Result<()> {
        let owner = self.owners.get(&id).filter(|owner| owner.process == process);
        let (owner, now) = (owner.ok_or(Errno::NOENT)?.clone(), self.now());
        match command {
            Command::Share(sharing) => self.ports.share(id, sharing),
            Command::Listen => self.listen(id),
            Command::Connect { peer, .. } if !may_use(&owner, &peer) => Err(Errno::NETUNREACH),
            Command::Connect { peer, opening, private_data } => {
                self.manager.connect(now, (id, owner), peer, opening, private_data).map_err(errno)
            }
            Command::Act(Action::Release) => {
                self.release(process, id);
                Ok(())
            }
            Command::Act(action) => self.manager.act(now, id, action).map_err(errno),
        }
    }

    /// Takes a message from the wire.
    pub fn receive(&mut self, peer: Peer, message: Message) {
        self.deliver(peer, message, None);
    }

    /// Fires what is due and sends what is waiting. Returns when to call it again at the latest.
    pub fn advance(&mut self, wire: &mut Wire) -> Option<Instant> {
        let now = self.now();
        self.manager.handle_time(now);
        while let Some((peer, request)) = self.early.next_expired(now) {
            self.manager.refuse(peer, &request, reason::NO_LISTENER);
        }
        loop {
            match self.manager.next_output() {
                Some(Output::Event { owner, id, event }) => {
                    self.notices.push((owner.process, Notice::Event { id, event }));
                }
                Some(Output::Send { owner, peer, message }) => {
                    let packet = Packet { peer, mad: message.encode() };
                    match owner.as_ref().and_then(|owner| owner.faults.as_ref()) {
                        Some(faults) => faults.borrow_mut().offer(now, packet),
                        None => self.transmit(owner, &packet, Fate::Intact, wire),
                    }
                }
                None => {
                    let Some((owner, (packet, fate))) = self.faulty.iter().find_map(|owner| {
                        Some((owner.clone(), owner.faults.as_ref()?.borrow_mut().next_due(now)?))
                    }) else {
                        break;
                    };
                    self.transmit(Some(owner), &packet, fate, wire);
                }
            }
        }
        self.faulty
            .retain(|owner| Rc::strong_count(owner) > 1 || owner.next_fault_deadline().is_some());
        let delayed = self.faulty.iter().filter_map(|owner| owner.next_fault_deadline());
        let deadline = delayed.chain(self.manager.deadline()).chain(self.early.deadline()).min()?;
        Some(self.epoch + std::time::Duration::from_nanos(deadline))
    }

    fn transmit(&mut self, from: Option<Rc<Owner>>, packet: &Packet, fate: Fate, wire: &mut Wire) {
        let Packet { peer, mad } = packet;
        if fate == Fate::Dropped {
            return self.counters.count_drop(DropReason::Injected);
        }
        from.as_ref().inspect(|owner| owner.record(&peer.path, peer.pkey, mad));
        if peer.interface.is_some() {
            if wire.send(peer, mad, fate == Fate::Corrupt).is_err() {
                self.counters.count_drop(DropReason::NoRoute);
            }
        } else if let (Fate::Intact, Ok(message)) = (fate, Message::parse(mad)) {
            self.deliver(Peer::sender_of(&peer.path, peer.pkey, None), message, from.as_deref());
        } else {
            self.counters.count_drop(DropReason::BadIcrc);
        }
    }

    /// `from` is the sender, if it is on this host.
    fn deliver(&mut self, peer: Peer, message: Message, from: Option<&Owner>) {
        let listener = self.listener(&peer, &message);
        let addressee = self.manager.addressee(&peer, &message);
        if let Some(to) = addressee.or(listener.as_ref().map(|(_, owner)| owner))
            && to.captures() != from.and_then(Owner::captures)
        {
            let path = Peer::sender_of(&peer.path, peer.pkey, None).path;
            to.record(&path, peer.pkey, &message.encode());
        }

        let Some(request) = self.manager.receive(self.now(), peer, message) else { return };
        let in_service = request.body.service().is_some_and(|it| self.ports.has_connections(it));
        match listener {
            Some(listener) => self.admit(listener, peer, request),
            None if in_service && self.early.hold(self.now(), peer, &request) => {}
            None => self.manager.refuse(peer, &request, reason::NO_LISTENER),
        }
    }

    fn admit(&mut self, (listener, owner): (Id, Rc<Owner>), peer: Peer, request: Message) {
        // With no room for it the request goes unanswered, and will come again.
        let Ok((id, owner)) = self.allocate(owner.process) else { return };
        self.manager.admit((id, owner.clone()), peer, &request);
        let Message { body: opening, private_data, .. } = request;
        opening.service().inspect(|&service| self.ports.note_admission(id, service));
        let notice = Notice::Request { listener, id, peer, opening, private_data };
        self.notices.push((owner.process, notice));
    }

    fn listen(&mut self, id: Id) -> Result<()> {
        self.ports.listen(id)?;
        let mut early = std::mem::take(&mut self.early);
        early.retain(|peer, request| match self.listener(peer, request) {
            Some(listener) => {
                self.admit(listener, *peer, request.clone());
                false
            }
            None => true,
        });
        self.early = early;
        Ok(())
    }

    fn listener(&self, peer: &Peer, message: &Message) -> Option<(Id, Rc<Owner>)> {
        let service = message.body.service()?;
        let (addresses, _) = Addresses::parse(&message.private_data)?;
        let id = self.ports.listener(service, addresses.destination)?;
        let owner = self.owners.get(&id).filter(|owner| may_use(owner, peer))?;
        Some((id, owner.clone()))
    }

    fn allocate(&mut self, process: u32) -> Result<(Id, Rc<Owner>)> {
        let (owner, ids) = self.processes.get_mut(&process).ok_or(Errno::SRCH)?;
        if ids.len() == MAX_IDS_OF_A_PROCESS {
            return Err(Errno::NOMEM);
        }
        let mut round = (1..=Id::MAX).map(|step| self.last_id.wrapping_add(step));
        let id = round
            .find(|&id| id != 0 && !self.owners.contains_key(&id) && !self.manager.contains(id));
        self.last_id = id.ok_or(Errno::NOMEM)?;
        ids.insert(self.last_id);
        self.owners.insert(self.last_id, owner.clone());
        Ok((self.last_id, owner.clone()))
    }

    fn release(&mut self, process: u32, id: Id) {
        self.processes.get_mut(&process).map(|(_, ids)| ids.remove(&id));
        self.owners.remove(&id);
        self.ports.unbind(id);
        // An ID that never connected is unknown there.
        let _ = self.manager.act(self.now(), id, Action::Release);
    }

    fn now(&self) -> u64 {
        self.epoch.elapsed().as_nanos() as u64
    }
}

/// A launch meets other hosts only through its `--netdev`.
fn may_use(owner: &Owner, peer: &Peer) -> bool {
    peer.interface.is_none() || peer.interface == owner.interface
}

fn errno(error: ActionError) -> Errno {
    match error {
        ActionError::Established => Errno::ISCONN,
        ActionError::WrongState | ActionError::TooLong => Errno::INVAL,
    }
}
