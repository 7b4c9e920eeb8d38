//! The processes at the other end of our rings.

use std::collections::HashMap;
use std::io;
use std::os::fd::AsFd;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError, Weak};

use crate::agent::Contact;
use crate::presence::Presence;
use crate::sys::Descriptor;
use crate::sys::shared::Shared;

pub struct Peer {
    pub process: u32,
    /// Zero if the agent cannot see it.
    pub pid: u32,
    pub presence: Shared<Presence>,
    wake: Descriptor,
    refuses_direct: AtomicBool,
}

impl Peer {
    /// Wakes the peer's helper.
    #[cold]
    pub fn kick(&self) {
        crate::progress::kick(&self.wake);
    }

    pub fn allows_direct(&self) -> bool {
        !self.refuses_direct.load(Relaxed)
    }

    pub fn give_up_direct(&self, error: &io::Error) {
        tracing::debug!("no direct placement in process {}: {error}", self.pid);
        self.refuses_direct.store(true, Relaxed);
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
        let (pid, wake) = (contact.pid, Descriptor::new(contact.wake)?);
        let peer =
            Arc::new(Peer { process, pid, presence, wake, refuses_direct: (pid == 0).into() });
        peers.insert(process, Arc::downgrade(&peer));
        Ok(peer)
    }
}
