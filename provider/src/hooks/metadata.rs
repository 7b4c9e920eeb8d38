//! `stat`, `access`, `realpath` and their kin, on the view and on descriptors of ours.

use std::ffi::{c_char, c_int, c_uint, c_void};
use std::io;

use device::sys::files;
use libc::{stat as Stat, statx as Statx};
use rustix::io::Errno;

use super::paths::{copy_path, route, route_path};
use super::view::{Attributes, Node};
use super::{active, errno, serve};

interpose! {
    fn [stat, stat64, lstat, lstat64](path: *const c_char, out: *mut Stat) -> c_int = |next| {
        route_path(path, |path| next(path, out), |node| describe(node, out))
    };
    fn [fstat, fstat64](fd: c_int, out: *mut Stat) -> c_int = |next| amend(next(fd, out), fd, out);
    fn [fstatat, fstatat64](at: c_int, path: *const c_char, out: *mut Stat, flags: c_int) -> c_int = |next| {
        describe_at(at, path, out, |at, path| next(at, path, out, flags))
    };
    fn [statx](at: c_int, path: *const c_char, flags: c_int, mask: c_uint, out: *mut Statx) -> c_int = |next| {
        describe_at(at, path, out, |at, path| next(at, path, flags, mask, out))
    };

    // Programs built for glibc before 2.33 call these. Every version has the one layout.
    fn [__xstat, __xstat64, __lxstat, __lxstat64](
        version: c_int, path: *const c_char, out: *mut Stat,
    ) -> c_int = |next| route_path(path, |path| next(version, path, out), |node| describe(node, out));
    fn [__fxstat, __fxstat64](version: c_int, fd: c_int, out: *mut Stat) -> c_int = |next| {
        amend(next(version, fd, out), fd, out)
    };
    fn [__fxstatat, __fxstatat64](
        version: c_int, at: c_int, path: *const c_char, out: *mut Stat, flags: c_int,
    ) -> c_int = |next| describe_at(at, path, out, |at, path| next(version, at, path, out, flags));

    fn [access, eaccess, euidaccess](path: *const c_char, mode: c_int) -> c_int = |next| {
        route_path(path, |path| next(path, mode), |node| check_access(node, mode))
    };
    fn [faccessat](at: c_int, path: *const c_char, mode: c_int, flags: c_int) -> c_int = |next| {
        route(at, path, |at, path| next(at, path, mode, flags), |node| check_access(node, mode))
    };

    // The view has no links and no extended attributes.
    fn [readlink](path: *const c_char, out: *mut c_char, size: usize) -> isize = |next| {
        route_path(path, |path| next(path, out, size), |_| Err(Errno::INVAL.into()))
    };
    fn [readlinkat](at: c_int, path: *const c_char, out: *mut c_char, size: usize) -> isize = |next| {
        route(at, path, |at, path| next(at, path, out, size), |_| Err(Errno::INVAL.into()))
    };
    fn [getxattr, lgetxattr](path: *const c_char, name: *const c_char, out: *mut c_void, size: usize) -> isize = |next| {
        route_path(path, |path| next(path, name, out, size), |_| Err(Errno::NODATA.into()))
    };
    fn [listxattr, llistxattr](path: *const c_char, out: *mut c_char, size: usize) -> isize = |next| {
        route_path(path, |path| next(path, out, size), |_| Ok(0))
    };

    fn [realpath](path: *const c_char, out: *mut c_char) -> *mut c_char = |next| {
        let libc = |path| match next(path, out) {
            // Before glibc 2.36 `dlsym` gives the oldest `realpath`, which does not allocate.
            found if found.is_null() && out.is_null() && errno() == libc::EINVAL => {
                let mut room = [0; libc::PATH_MAX as usize];
                let found = next(path, room.as_mut_ptr());
                if found.is_null() { found } else { libc::strdup(found) }
            }
            found => found,
        };
        route_path(path, libc, |node| copy_path(node, out, libc::PATH_MAX as usize))
    };
    fn [__realpath_chk](path: *const c_char, out: *mut c_char, room: usize) -> *mut c_char = |next| {
        route_path(path, |path| next(path, out, room), |node| copy_path(node, out, room))
    };
    fn [canonicalize_file_name](path: *const c_char) -> *mut c_char = |next| {
        route_path(path, |path| next(path), |node| copy_path(node, std::ptr::null_mut(), 0))
    };
}

/// A structure that a `stat` call fills. All zeros is a valid one.
trait Status {
    fn links(&self) -> u64;
    fn fill(&mut self, attributes: Attributes);
}

impl Status for Stat {
    fn links(&self) -> u64 {
        self.st_nlink as _
    }

    fn fill(&mut self, attributes: Attributes) {
        let (major, minor) = attributes.device_number;
        (self.st_dev, self.st_ino) = (libc::makedev(0, Attributes::FILESYSTEM), attributes.inode);
        (self.st_mode, self.st_rdev) = (attributes.mode, libc::makedev(major, minor));
        (self.st_nlink, self.st_size, self.st_blksize) = (1, attributes.size as i64, 4096);
    }
}

impl Status for Statx {
    fn links(&self) -> u64 {
        self.stx_nlink.into()
    }

    fn fill(&mut self, attributes: Attributes) {
        self.stx_mask = libc::STATX_BASIC_STATS;
        (self.stx_dev_minor, self.stx_ino) = (Attributes::FILESYSTEM, attributes.inode);
        (self.stx_rdev_major, self.stx_rdev_minor) = attributes.device_number;
        self.stx_mode = attributes.mode as u16;
        (self.stx_nlink, self.stx_size, self.stx_blksize) = (1, attributes.size, 4096);
    }
}

/// # Safety
/// `out` is null or writable.
unsafe fn report(attributes: Attributes, out: *mut impl Status) -> io::Result<c_int> {
    if out.is_null() {
        return Err(Errno::FAULT.into());
    }
    // SAFETY: the caller's promise, and zeros are valid.
    unsafe {
        out.write_bytes(0, 1);
        (*out).fill(attributes);
    }
    Ok(0)
}

/// # Safety
/// As for [`report`].
unsafe fn describe(node: Node, out: *mut impl Status) -> io::Result<c_int> {
    // SAFETY: the caller's promise.
    unsafe { report(node.attributes()?, out) }
}

/// Corrects what the kernel has said of `fd`, if that stands in for something else.
///
/// # Safety
/// If `result` is 0, `out` has been filled.
#[inline]
unsafe fn amend(result: c_int, fd: c_int, out: *mut impl Status) -> c_int {
    if result != 0 || !active() {
        return result;
    }
    // SAFETY: the caller's promise.
    unsafe {
        if files::is_virtual(fd) {
            return serve(|| match files::get(fd).and_then(|file| file.device_number()) {
                Some(number) => report(Attributes::of_device(number), out),
                None => Ok(0),
            });
        }
        match ((*out).links() == 0).then(|| Node::behind(fd)).flatten() {
            Some(node) => serve(|| describe(node, out)),
            None => 0,
        }
    }
}

/// With no path, the call is about the descriptor itself.
///
/// # Safety
/// As for `fstatat`.
unsafe fn describe_at(
    at: c_int,
    path: *const c_char,
    out: *mut impl Status,
    libc: impl Fn(c_int, *const c_char) -> c_int + Copy,
) -> c_int {
    // SAFETY: the caller's promise.
    unsafe {
        if path.is_null() || *path == 0 {
            return amend(libc(at, path), at, out);
        }
        route(at, path, libc, |node| describe(node, out))
    }
}

fn check_access(node: Node, mode: c_int) -> io::Result<c_int> {
    if node.permits(mode) { Ok(0) } else { Err(Errno::ACCESS.into()) }
}
