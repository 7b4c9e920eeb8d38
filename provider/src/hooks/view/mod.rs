//! The built-in device's part of `/sys` and `/dev`. It exists only in each process's memory, so it
//! needs no writable directory and leaves nothing behind.

mod contents;
mod node;

use std::ffi::CString;
use std::io;

pub use node::{Attributes, Node};
use rustix::io::Errno;

const DEVICE_CLASS: &str = "/sys/class/infiniband";
pub const UVERBS_CLASS: &str = "/sys/class/infiniband_verbs";
const CM_CLASS: &str = "/sys/class/misc/rdma_cm";
const DEVICE_NODES: &str = "/dev/infiniband";
const ROOTS: [&str; 4] = [DEVICE_CLASS, UVERBS_CLASS, CM_CLASS, DEVICE_NODES];

pub enum Destination {
    Inside(Node),
    /// Where a path that climbs out of the view ends.
    Outside(CString),
}

/// Whether a path starts at one of the view's roots. Async-signal-safe.
#[inline]
pub fn covers(path: &[u8]) -> bool {
    let starts_at = |root: &str| {
        let mut steps = steps(path);
        self::steps(root.as_bytes()).all(|step| steps.next() == Some(step))
    };
    path.starts_with(b"/")
        && matches!(steps(path).next(), Some(b"sys" | b"dev"))
        && ROOTS.into_iter().any(starts_at)
}

/// Follows `path` from `start`, or from the root of the file system.
pub fn resolve(start: Option<Node>, path: &[u8]) -> io::Result<Destination> {
    let mut here = start.map_or(Ok(""), Node::path)?.as_bytes().to_vec();
    for step in steps(path) {
        if covers(&here) && !Node::at(&here)?.is_directory() {
            return Err(Errno::NOTDIR.into());
        }
        if step == b".." {
            here.truncate(here.iter().rposition(|&byte| byte == b'/').unwrap_or(0));
        } else {
            here.push(b'/');
            here.extend(step);
        }
    }
    if !covers(&here) {
        return Ok(Destination::Outside(CString::new(if here.is_empty() {
            b"/".into()
        } else {
            here
        })?));
    }
    let node = Node::at(&here)?;
    if (path.ends_with(b"/") || path.ends_with(b"/.")) && !node.is_directory() {
        return Err(Errno::NOTDIR.into());
    }
    Ok(Destination::Inside(node))
}

fn steps(path: &[u8]) -> impl Iterator<Item = &[u8]> {
    path.split(|&byte| byte == b'/').filter(|step| !matches!(*step, b"" | b"."))
}
