//! Lets a program `cd` into the view. The kernel's working directory is then a stand-in.

use std::ffi::{CStr, c_char, c_int};
use std::io;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use rustix::io::Errno;

use super::paths::{copy_path, route_path};
use super::view::{self, Destination, Node};
use super::{active, serve};

/// A directory that is always there, and in which nothing can be changed.
const STAND_IN: &CStr = c"/proc/tty";

/// The last node entered, or 0. It counts only while the kernel has us in the stand-in.
static ENTERED: AtomicU32 = AtomicU32::new(0);

interpose! {
    fn [chdir](path: *const c_char) -> c_int = |next| route_path(path, |path| next(path), enter);
    fn [fchdir](fd: c_int) -> c_int = |next| {
        match active().then(|| Node::behind(fd)).flatten() {
            Some(node) => serve(|| enter(node)),
            None => next(fd),
        }
    };
    fn [getcwd](out: *mut c_char, room: usize) -> *mut c_char = |next| {
        match current() {
            Some(node) => serve(|| copy_path(node, out, room)),
            None => next(out, room),
        }
    };
}

#[inline]
pub fn current() -> Option<Node> {
    Node::from_number(ENTERED.load(Relaxed)).filter(|_| is_in_stand_in())
}

/// Takes over the directory of the shell that started us.
pub fn inherit() {
    // SAFETY: the name ends in a NUL, and so does any value.
    let Some(path) =
        (unsafe { libc::getenv(c"PWD".as_ptr()).as_ref().map(|start| CStr::from_ptr(start)) })
    else {
        return;
    };
    if view::covers(path.to_bytes()) && is_in_stand_in() {
        serve(|| match view::resolve(None, path.to_bytes())? {
            Destination::Inside(node) => enter(node),
            Destination::Outside(_) => Ok(0),
        });
    }
}

fn enter(node: Node) -> io::Result<c_int> {
    if !node.is_directory() {
        return Err(Errno::NOTDIR.into());
    }
    rustix::process::chdir(STAND_IN)?;
    ENTERED.store(node.number(), Relaxed);
    Ok(0)
}

fn is_in_stand_in() -> bool {
    let identify = |path| rustix::fs::stat(path).map(|status| (status.st_dev, status.st_ino));
    identify(c".").is_ok_and(|here| identify(STAND_IN) == Ok(here))
}
