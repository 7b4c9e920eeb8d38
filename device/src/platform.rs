//! What all lanes of a process stand on.

use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use crate::agent::Session;
use crate::link::direct::{Issuer, Permit};
use crate::link::shm::Peers;
use crate::memory::Keys;
use crate::port::Port;
use crate::progress::Wakeup;
use crate::tap::Capture;

pub struct Platform {
    pub port: Arc<Port>,
    pub session: Arc<Session>,
    pub keys: Keys,
    pub wakeup: Wakeup,
    pub peers: Peers,
    pub issuer: Issuer,
    pub pid: u32,
    pub capture: Option<Capture>,
}

impl Platform {
    pub fn open() -> io::Result<Self> {
        let port = Port::of_this_launch().map_err(io::Error::other)?;
        let (wakeup, presence) = Wakeup::new()?;
        let mut capture = None;
        if let Some(path) = &port.options().capture {
            capture = Some(Capture::open(path)?);
            wakeup.presence.capture_id.store(std::fs::metadata(path)?.ino(), Relaxed);
        }
        let session = Arc::new(Session::open(&port, wakeup.as_fd(), presence.as_fd())?);
        let (keys, peers, issuer) = Default::default();
        Ok(Self { port, session, keys, wakeup, peers, issuer, pid: std::process::id(), capture })
    }

    pub fn revoke_permits(&self, chosen: impl Fn(&Permit) -> bool) {
        self.issuer.revoke(&self.wakeup.presence.permits, chosen);
    }
}
