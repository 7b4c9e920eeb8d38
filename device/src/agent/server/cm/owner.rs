//! A process as its connections know it, which may outlive it: what its launch does to packets.

use std::cell::RefCell;
use std::path::{Path, PathBuf};

use transport::cm::Peer;
use wire::cm::MAD_LEN;

use crate::agent::protocol::Launch;
use crate::tap::{Capture, Injector};

#[derive(Clone)]
pub struct Packet {
    pub peer: Peer,
    pub mad: [u8; MAD_LEN],
}

pub struct Owner {
    pub process: u32,
    /// The one from which other hosts may reach its listeners.
    pub interface: Option<u32>,
    pub faults: Option<RefCell<Injector<Packet>>>,
    capture: Option<(PathBuf, Capture)>,
}

impl Owner {
    pub fn new(process: u32, pid: u32, launch: &Launch) -> Self {
        let faults = launch.fault.as_ref().and_then(|spec| spec.parse().ok());
        Self {
            process,
            interface: launch.netdev.as_ref().map(|netdev| netdev.index),
            faults: faults.map(|spec| Injector::new(spec).into()),
            capture: launch.capture.as_ref().and_then(|name| {
                let name = PathBuf::from(name);
                let capture = open_capture(pid, &name)?;
                Some((name, capture))
            }),
        }
    }

    pub fn next_fault_deadline(&self) -> Option<u64> {
        self.faults.as_ref()?.borrow().deadline()
    }

    pub fn record(&self, path: &wire::Path, pkey: u16, mad: &[u8]) {
        if let Some((_, capture)) = &self.capture {
            capture.record(path, &wire::cm::header(pkey), mad);
        }
    }

    pub fn captures(&self) -> Option<&Path> {
        self.capture.as_ref().map(|(name, _)| name.as_path())
    }
}

/// The name is the process's, and its mounts need not be ours.
fn open_capture(pid: u32, name: &Path) -> Option<Capture> {
    let through_its_root =
        Path::new(&format!("/proc/{pid}/root")).join(name.strip_prefix("/").ok()?);
    let existing = [&through_its_root, name].into_iter().find(|name| name.is_file())?;
    Capture::open(existing).ok()
}
