//! The processes at the other end of our rings.

use std::collections::HashMap;
use std::io;
use std::os::fd::AsFd;
use std::sync::{Arc, Mutex, PoisonError, Weak};

use crate::agent::Contact;
use crate::presence::Presence;
use crate::sys::Descriptor;
use crate::sys::shared::Shared;

pub struct Peer {
    pub process: u32,
    pub presence: Shared<Presence>,
    wake: Descriptor,
}

impl Peer {
    /// Wakes the peer's helper.
    #[cold]
    pub fn kick(&self) {
        crate::progress::kick(&self.wake);
    }

    #[inline]
    pub fn kick_if_armed(&self) {
        if self.presence.armed.needs_kick() {
            self.kick();
        }
    }
}

/// Lets all rings to and from one process share a descriptor.
#[derive(Default)]
pub struct Peers(Mutex<HashMap<u32, Weak<Peer>>>);

impl Peers {
    pub fn meet(&self, contact: Contact) -> io::Result<Arc<Peer>> {
        let mut peers = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        peers.retain(|_, peer| peer.strong_count() > 0);
        let process = contact.endpoint.process;
        if let Some(known) = peers.get(&process).and_then(Weak::upgrade) {
            return Ok(known);
        }
        let presence = Shared::open(contact.presence.as_fd())?;
        let peer = Arc::new(Peer { process, presence, wake: Descriptor::new(contact.wake)? });
        peers.insert(process, Arc::downgrade(&peer));
        Ok(peer)
    }
}
