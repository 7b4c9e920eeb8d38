//! Decides whether a path leads into the view.

use std::ffi::{CStr, c_char, c_int};
use std::io;

use super::view::{self, Destination, Node};
use super::{Outcome, active, errno, serve, working_directory};

/// Answers a call on `path`, which starts at `directory` if it is relative: by `ours` if it names
/// a node of the view, else by `libc`.
///
/// # Safety
/// `path` is null or ends in a NUL.
#[inline]
pub unsafe fn route<T: Outcome>(
    directory: c_int,
    path: *const c_char,
    libc: impl Fn(c_int, *const c_char) -> T + Copy,
    ours: impl Fn(Node) -> io::Result<T> + Copy,
) -> T {
    if !active() || path.is_null() {
        return libc(directory, path);
    }
    // SAFETY: the caller's promise.
    let text = unsafe { CStr::from_ptr(path) }.to_bytes();
    let start = match text.first() {
        Some(b'/') if view::covers(text) => None,
        Some(b'/') | None => return libc(directory, path),
        Some(_) if directory == libc::AT_FDCWD => match working_directory::current() {
            None => return libc(directory, path),
            start => start,
        },
        Some(_) => {
            // To the kernel our directories are plain files, so only a failure needs a closer look.
            let outcome = libc(directory, path);
            let suspect = outcome == T::FAILURE && errno() == libc::ENOTDIR;
            match suspect.then(|| Node::behind(directory)).flatten() {
                Some(start) if start.is_directory() => Some(start),
                _ => return outcome,
            }
        }
    };
    serve(|| match view::resolve(start, text)? {
        Destination::Inside(node) => ours(node),
        Destination::Outside(path) => match libc(libc::AT_FDCWD, path.as_ptr()) {
            outcome if outcome == T::FAILURE => Err(io::Error::last_os_error()),
            outcome => Ok(outcome),
        },
    })
}

/// [`route`], for a call that takes no directory.
///
/// # Safety
/// As for [`route`].
#[inline]
pub unsafe fn route_path<T: Outcome>(
    path: *const c_char,
    libc: impl Fn(*const c_char) -> T + Copy,
    ours: impl Fn(Node) -> io::Result<T> + Copy,
) -> T {
    // SAFETY: the caller's promise.
    unsafe { route(libc::AT_FDCWD, path, move |_, path| libc(path), ours) }
}

/// Copies the path of `node` to `buffer`, or to memory from `malloc` if that is null.
///
/// # Safety
/// `buffer` is null or has `room` bytes.
pub unsafe fn copy_path(node: Node, buffer: *mut c_char, room: usize) -> io::Result<*mut c_char> {
    let path = std::ffi::CString::new(node.path()?)?;
    // SAFETY: `path` ends in a NUL, and is copied only where it fits.
    unsafe {
        match buffer.is_null() {
            true => Ok(libc::strdup(path.as_ptr())),
            false if path.count_bytes() < room => Ok(libc::strcpy(buffer, path.as_ptr())),
            false => Err(rustix::io::Errno::RANGE.into()),
        }
    }
}
