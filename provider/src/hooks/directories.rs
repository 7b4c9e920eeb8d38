//! Directory streams over the view, and the calls that list by themselves.

use std::ffi::{c_char, c_int, c_long, c_void};
use std::io;
use std::os::fd::IntoRawFd;
use std::ptr::null_mut;

use libc::{DIR, dirent64, glob64_t};

use super::open::open_node;
use super::paths::route_path;
use super::view::{self, Node};
use super::{active, serve, working_directory};

type Filter = Option<unsafe extern "C" fn(*const dirent64) -> c_int>;
type Order = Option<unsafe extern "C" fn(*const c_void, *const c_void) -> c_int>;

interpose! {
    fn [opendir](path: *const c_char) -> *mut DIR = |next| {
        route_path(path, |path| next(path), Stream::open)
    };
    fn [fdopendir](fd: c_int) -> *mut DIR = |next| {
        match active().then(|| Node::behind(fd)).flatten() {
            Some(node) => serve(|| Ok(Stream::adopt(fd, entries(node)?))),
            None => next(fd),
        }
    };
    fn [readdir, readdir64](stream: *mut DIR) -> *mut dirent64 = |next| {
        Stream::of(stream).map_or_else(|| next(stream), Stream::advance)
    };
    fn [readdir_r, readdir64_r](stream: *mut DIR, room: *mut dirent64, out: *mut *mut dirent64) -> c_int = |next| {
        let Some(ours) = Stream::of(stream) else { return next(stream, room, out) };
        *out = ours.advance();
        if let Some(entry) = (*out).as_ref() {
            room.cast::<u8>().copy_from((*out).cast(), entry.d_reclen.into());
            *out = room;
        }
        0
    };
    fn [dirfd](stream: *mut DIR) -> c_int = |next| {
        Stream::of(stream).map_or_else(|| next(stream), |ours| ours.fd)
    };
    fn [telldir](stream: *mut DIR) -> c_long = |next| {
        Stream::of(stream).map_or_else(|| next(stream), |ours| ours.position as c_long)
    };
    fn [seekdir](stream: *mut DIR, position: c_long) -> () = |next| {
        Stream::of(stream).map_or_else(|| next(stream, position), |ours| ours.position = position as usize)
    };
    fn [rewinddir](stream: *mut DIR) -> () = |next| {
        Stream::of(stream).map_or_else(|| next(stream), |ours| ours.position = 0)
    };
    fn [closedir](stream: *mut DIR) -> c_int = |next| {
        let Some(ours) = Stream::of(stream) else { return next(stream) };
        rustix::io::close(Box::from_raw(ours).fd);
        0
    };
    fn [scandir, scandir64](path: *const c_char, out: *mut *mut *mut dirent64, filter: Filter, order: Order) -> c_int = |next| {
        route_path(path, |path| next(path, out, filter, order), |node| scan(node, out, filter, order))
    };
    fn [glob, glob64](pattern: *const c_char, flags: c_int, on_error: *const c_void, out: *mut glob64_t) -> c_int = |next| {
        let ours = active() && flags & libc::GLOB_ALTDIRFUNC == 0 && !out.is_null() && may_match(pattern);
        if ours {
            list_through_hooks(out);
        }
        next(pattern, if ours { flags | libc::GLOB_ALTDIRFUNC } else { flags }, on_error, out)
    };
}

/// Our `DIR`. libc's begins with its descriptor, which is never negative.
#[repr(C)]
struct Stream {
    mark: c_int,
    fd: c_int,
    position: usize,
    entries: Vec<dirent64>,
}

impl Stream {
    const MARK: c_int = -4791;

    fn open(node: Node) -> io::Result<*mut DIR> {
        let entries = entries(node)?;
        if node.path()? == view::UVERBS_CLASS {
            // libibverbs is looking for devices, and may have been loaded after us.
            crate::register();
        }
        Ok(Self::adopt(open_node(node, libc::O_CLOEXEC)?.into_raw_fd(), entries))
    }

    fn adopt(fd: c_int, entries: Vec<dirent64>) -> *mut DIR {
        Box::into_raw(Box::new(Self { mark: Self::MARK, fd, position: 0, entries })).cast()
    }

    /// # Safety
    /// `stream` is null or an open directory stream, which nothing else uses meanwhile.
    unsafe fn of<'a>(stream: *mut DIR) -> Option<&'a mut Self> {
        // SAFETY: both kinds of stream begin with an `int`, and only ours with the mark.
        unsafe {
            (!stream.is_null() && *stream.cast::<c_int>() == Self::MARK)
                .then(|| &mut *stream.cast())
        }
    }

    fn advance(&mut self) -> *mut dirent64 {
        let Some(entry) = self.entries.get_mut(self.position) else { return null_mut() };
        self.position += 1;
        entry
    }
}

fn entries(directory: Node) -> io::Result<Vec<dirent64>> {
    let listing = directory.list()?.into_iter().zip(1..);
    let entries = listing.map(|((name, node), d_off)| {
        let mut d_name = [0; 256];
        d_name.iter_mut().zip(name.bytes()).for_each(|(slot, byte)| *slot = byte as c_char);
        let d_reclen = (std::mem::offset_of!(dirent64, d_name) + name.len() + 1) as u16;
        let attributes = node.identity()?;
        let d_type = (attributes.mode >> 12) as u8;
        Ok(dirent64 { d_ino: attributes.inode, d_off, d_reclen, d_type, d_name })
    });
    entries.collect()
}

/// # Safety
/// As for `scandir`.
unsafe fn scan(
    directory: Node,
    out: *mut *mut *mut dirent64,
    filter: Filter,
    order: Order,
) -> io::Result<c_int> {
    let mut entries = entries(directory)?;
    // SAFETY: the callbacks get what `scandir` promises them, and each allocation is checked and
    // then filled within its size.
    unsafe {
        entries.retain(|entry| filter.is_none_or(|filter| filter(entry) != 0));
        let allocate = |size: usize| match libc::malloc(size.max(1)) {
            memory if memory.is_null() => Err(rustix::io::Errno::NOMEM),
            memory => Ok(memory),
        };
        let list = allocate(entries.len() * size_of::<usize>())?.cast::<*mut dirent64>();
        for (index, entry) in entries.iter().enumerate() {
            let copy = allocate(size_of::<dirent64>())?.cast::<dirent64>();
            copy.write(*entry);
            list.add(index).write(copy);
        }
        if order.is_some() {
            libc::qsort(list.cast(), entries.len(), size_of::<usize>(), order);
        }
        out.write(list);
    }
    Ok(entries.len() as c_int)
}

/// # Safety
/// `pattern` is null or ends in a NUL.
unsafe fn may_match(pattern: *const c_char) -> bool {
    // SAFETY: the caller's promise.
    let pattern = (!pattern.is_null()).then(|| unsafe { std::ffi::CStr::from_ptr(pattern) });
    pattern.is_some_and(|pattern| view::covers(pattern.to_bytes()))
        || working_directory::current().is_some()
}

/// Left alone, `glob` would call libc's own functions.
///
/// # Safety
/// `out` is writable.
unsafe fn list_through_hooks(out: *mut glob64_t) {
    let functions = [
        libc::closedir as *const (),
        libc::readdir64 as _,
        libc::opendir as _,
        libc::lstat as _,
        libc::stat as _,
    ];
    // SAFETY: the structure ends in these five pointers, which the libc crate does not name.
    unsafe { out.add(1).cast::<[*const (); 5]>().sub(1).write(functions) };
}
