//! Opens the view's files, directories and device nodes.

use std::ffi::{CStr, c_char, c_int};
use std::io;
use std::os::fd::{AsRawFd, IntoRawFd, OwnedFd};

use libc::{FILE, mode_t};
use rustix::io::{Errno, FdFlags};

use super::paths::{route, route_path};
use super::view::Node;

interpose! {
    fn [open, open64](path: *const c_char, flags: c_int; rest) -> c_int = |next| {
        let mode: mode_t = if creates(flags) { rest.next_arg() } else { 0 };
        route_path(path, |path| next(path, flags, mode), |node| open_raw(node, flags))
    };
    fn [__open_2, __open64_2](path: *const c_char, flags: c_int) -> c_int = |next| {
        route_path(path, |path| next(path, flags), |node| open_raw(node, flags))
    };
    fn [openat, openat64](at: c_int, path: *const c_char, flags: c_int; rest) -> c_int = |next| {
        let mode: mode_t = if creates(flags) { rest.next_arg() } else { 0 };
        route(at, path, |at, path| next(at, path, flags, mode), |node| open_raw(node, flags))
    };
    fn [__openat_2, __openat64_2](at: c_int, path: *const c_char, flags: c_int) -> c_int = |next| {
        route(at, path, |at, path| next(at, path, flags), |node| open_raw(node, flags))
    };
    fn [fopen, fopen64](path: *const c_char, mode: *const c_char) -> *mut FILE = |next| {
        route_path(path, |path| next(path, mode), |node| open_stream(node, CStr::from_ptr(mode)))
    };
}

fn creates(flags: c_int) -> bool {
    flags & libc::O_CREAT != 0 || flags & libc::O_TMPFILE == libc::O_TMPFILE
}

pub fn open_node(node: Node, flags: c_int) -> io::Result<OwnedFd> {
    let has = |flag| flags & flag == flag;
    let writes = flags & libc::O_ACCMODE != libc::O_RDONLY;
    let fd = match () {
        () if has(libc::O_CREAT | libc::O_EXCL) => return Err(Errno::EXIST.into()),
        () if has(libc::O_DIRECTORY) && !node.is_directory() => return Err(Errno::NOTDIR.into()),
        () if writes && node.is_directory() => return Err(Errno::ISDIR.into()),
        () if writes && !node.permits(libc::W_OK) => return Err(Errno::ACCESS.into()),
        () if has(libc::O_PATH) => node.stand_in(b"")?,
        () => node.open()?,
    };
    if !has(libc::O_CLOEXEC) {
        rustix::io::fcntl_setfd(&fd, FdFlags::empty())?;
    }
    if has(libc::O_NONBLOCK) {
        rustix::io::ioctl_fionbio(&fd, true)?;
    }
    Ok(fd)
}

fn open_raw(node: Node, flags: c_int) -> io::Result<c_int> {
    open_node(node, flags).map(OwnedFd::into_raw_fd)
}

fn open_stream(node: Node, mode: &CStr) -> io::Result<*mut FILE> {
    let has = |letter| mode.to_bytes().contains(&letter);
    // A stream calls the kernel behind our back, so it cannot stand for a device.
    if !has(b'r') || has(b'+') || node.permits(libc::W_OK) {
        return Err(Errno::ACCESS.into());
    }
    let fd = open_node(node, if has(b'e') { libc::O_CLOEXEC } else { 0 })?;
    // SAFETY: the descriptor is open, and the mode ends in a NUL.
    let stream = unsafe { libc::fdopen(fd.as_raw_fd(), mode.as_ptr()) };
    if stream.is_null() {
        return Err(io::Error::last_os_error());
    }
    let _ = fd.into_raw_fd();
    Ok(stream)
}
