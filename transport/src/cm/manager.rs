//! All the connections of a host: finds the one that a message is for, and keeps their timers.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::net::Ipv6Addr;

use wire::cm::{Body, Message, Subject, reason};

use super::connection::{Connection, Effects, refusal};
use super::{Action, ActionError, Id, Output, Peer};

/// How the initiator names a connection: by interface, address and its own number.
type RemoteName = (Option<u32>, Ipv6Addr, Id);

struct Entry<Owner> {
    connection: Connection,
    owner: Owner,
    peer: Peer,
    /// If the peer began it.
    remote_name: Option<RemoteName>,
    released: bool,
}

/// `Owner` is whatever the caller wants to find beside each output.
pub struct Manager<Owner> {
    entries: BTreeMap<Id, Entry<Owner>>,
    admitted: BTreeMap<RemoteName, Id>,
    timers: BTreeSet<(u64, Id)>,
    outputs: VecDeque<Output<Owner>>,
}

impl<Owner> Default for Manager<Owner> {
    fn default() -> Self {
        let (entries, admitted, timers, outputs) = Default::default();
        Self { entries, admitted, timers, outputs }
    }
}

impl<Owner: Clone> Manager<Owner> {
    /// A released connection keeps its number until its peer can have nothing more to say.
    pub fn contains(&self, id: Id) -> bool {
        self.entries.contains_key(&id)
    }

    /// Whether any connection, released or not, goes through the interface.
    pub fn uses(&self, interface: Option<u32>) -> bool {
        self.entries.values().any(|entry| entry.peer.interface == interface)
    }

    /// Sends `opening`, a request or a lookup.
    pub fn connect(
        &mut self,
        now: u64,
        (id, owner): (Id, Owner),
        peer: Peer,
        opening: Body,
        private_data: Vec<u8>,
    ) -> Result<(), ActionError> {
        if self.contains(id) {
            return Err(ActionError::WrongState);
        }
        let mut first = Effects::default();
        let connection = Connection::initiate(now, id, opening, private_data, &mut first)?;
        self.entries
            .insert(id, Entry { connection, owner, peer, remote_name: None, released: false });
        self.step(id, |_, effects| *effects = first);
        Ok(())
    }

    /// The owner of the connection that a message is for.
    pub fn addressee(&self, peer: &Peer, message: &Message) -> Option<&Owner> {
        Some(&self.entries[&self.find(peer, message)?].owner)
    }

    /// Hands back a request or lookup that is new, for [`Self::admit`] or [`Self::refuse`].
    pub fn receive(&mut self, now: u64, peer: Peer, message: Message) -> Option<Message> {
        if let Some(id) = self.find(&peer, &message) {
            self.step(id, |connection, effects| connection.receive(now, message, effects));
            return None;
        }
        match message.body {
            Body::Request(_) | Body::Lookup { .. } => return Some(message),
            Body::Reply { .. } => {
                let (subject, reason) = (Subject::Reply, reason::UNKNOWN_CONNECTION);
                self.answer_for_nobody(peer, &message, Body::Reject { subject, reason, guid: 0 });
            }
            Body::DisconnectRequest { .. } => {
                self.answer_for_nobody(peer, &message, Body::DisconnectReply);
            }
            _ => {}
        }
        None
    }

    /// Takes on a new request under an unused number.
    pub fn admit(&mut self, (id, owner): (Id, Owner), peer: Peer, message: &Message) {
        let connection = Connection::admit(id, message);
        let name = remote_name(&peer, message);
        self.admitted.insert(name, id);
        let remote_name = Some(name);
        self.entries.insert(id, Entry { connection, owner, peer, remote_name, released: false });
    }

    /// Turns down a new request, and remembers nothing of it.
    pub fn refuse(&mut self, peer: Peer, message: &Message, reason: u16) {
        self.answer_for_nobody(peer, message, refusal(&message.body, reason));
    }

    pub fn act(&mut self, now: u64, id: Id, action: Action) -> Result<(), ActionError> {
        let entry = self.entries.get_mut(&id).ok_or(ActionError::WrongState)?;
        entry.released |= action == Action::Release;
        let outcome = self.step(id, |connection, effects| connection.act(now, action, effects));
        outcome.unwrap_or(Err(ActionError::WrongState))
    }

    pub fn deadline(&self) -> Option<u64> {
        self.timers.first().map(|&(deadline, _)| deadline)
    }

    pub fn handle_time(&mut self, now: u64) {
        while let Some(&(_, id)) = self.timers.first().filter(|&&(deadline, _)| deadline <= now) {
            self.step(id, |connection, effects| connection.time_out(now, effects));
        }
    }

    pub fn next_output(&mut self) -> Option<Output<Owner>> {
        self.outputs.pop_front()
    }

    fn find(&self, peer: &Peer, message: &Message) -> Option<Id> {
        if message.recipient == 0 {
            return self.admitted.get(&remote_name(peer, message)).copied();
        }
        let Entry { connection, peer: known, .. } = self.entries.get(&message.recipient)?;
        let same_peer =
            (known.interface, known.path.destination) == (peer.interface, peer.path.destination);
        (same_peer && connection.is_with(message.sender)).then_some(message.recipient)
    }

    fn answer_for_nobody(&mut self, peer: Peer, asked: &Message, body: Body) {
        let (transaction, sender, recipient) = (asked.transaction, asked.recipient, asked.sender);
        let message = Message { transaction, sender, recipient, body, private_data: Vec::new() };
        self.outputs.push_back(Output::Send { owner: None, peer, message });
    }

    /// Runs `change` on a connection, then brings outputs, timers and indexes up to date.
    fn step<T>(
        &mut self,
        id: Id,
        change: impl FnOnce(&mut Connection, &mut Effects) -> T,
    ) -> Option<T> {
        let Entry { connection, owner, peer, remote_name, released } = self.entries.get_mut(&id)?;
        if let Some(deadline) = connection.deadline() {
            self.timers.remove(&(deadline, id));
        }
        let mut effects = Effects::default();
        let outcome = change(connection, &mut effects);
        self.timers.extend(connection.deadline().map(|deadline| (deadline, id)));
        for message in effects.messages {
            self.outputs.push_back(Output::Send {
                owner: Some(owner.clone()),
                peer: *peer,
                message,
            });
        }
        for event in effects.events.into_iter().filter(|_| !*released) {
            self.outputs.push_back(Output::Event { owner: owner.clone(), id, event });
        }
        if connection.is_closed() {
            remote_name.take().map(|name| self.admitted.remove(&name));
            if *released {
                self.entries.remove(&id);
            }
        }
        Some(outcome)
    }
}

fn remote_name(peer: &Peer, message: &Message) -> RemoteName {
    (peer.interface, peer.path.destination, message.sender)
}
