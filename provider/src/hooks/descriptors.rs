//! Calls on descriptors: answered for virtual files, and kept away from the library's own.

use std::ffi::{c_int, c_uint, c_void};
use std::io;
use std::os::fd::{BorrowedFd, RawFd};
use std::slice;
use std::sync::Arc;

use device::sys::descriptor::{is_private, private_within, vacate};
use device::sys::files::{self, VirtualFile, is_virtual, virtual_within};
use rustix::io::Errno;

use super::interpose::Next;
use super::{errno, fail, serve, set_errno};

interpose! {
    fn [read](fd: c_int, buffer: *mut c_void, count: usize) -> isize = |next| {
        if is_virtual(fd) { read_event(fd, buffer, count) } else { next(fd, buffer, count) }
    };
    fn [__read_chk](fd: c_int, buffer: *mut c_void, count: usize, room: usize) -> isize = |next| {
        let ours = is_virtual(fd) && count <= room;
        if ours { read_event(fd, buffer, count) } else { next(fd, buffer, count, room) }
    };
    fn [write](fd: c_int, buffer: *const c_void, count: usize) -> isize = |next| {
        if is_virtual(fd) { execute(fd, buffer, count) } else { next(fd, buffer, count) }
    };
    fn [close](fd: c_int) -> c_int = |next| {
        if is_private(fd) {
            return 0;
        }
        forget(fd);
        next(fd)
    };
    fn [close_range](first: c_uint, last: c_uint, flags: c_int) -> c_int = |next| {
        if flags as c_uint & libc::CLOSE_RANGE_CLOEXEC != 0 || first > last {
            return next(first, last, flags);
        }
        close_around_private(first, last, |first, last| next(first, last, flags))
    };
    fn [closefrom](first: c_int) -> () = |next| {
        close_around_private(first.max(0) as c_uint, c_uint::MAX, |first, last| {
            match last {
                c_uint::MAX => next(first as c_int),
                _ => (first..=last).for_each(|fd| _ = libc::close(fd as c_int)),
            }
            0
        });
    };
    fn [dup](old: c_int) -> c_int = |next| note_copy(old, next(old));
    fn [dup2](old: c_int, new: c_int) -> c_int = |next| copy_onto(old, new, || next(old, new));
    fn [dup3](old: c_int, new: c_int, flags: c_int) -> c_int = |next| {
        copy_onto(old, new, || next(old, new, flags))
    };
    fn [fcntl, fcntl64](fd: c_int, command: c_int; rest) -> c_int = |next| {
        // As in glibc, one word is passed on whatever the command: the kernel may know newer ones.
        let result = next(fd, command, rest.next_arg::<usize>());
        let copied = matches!(command, libc::F_DUPFD | libc::F_DUPFD_CLOEXEC);
        if copied { note_copy(fd, result) } else { result }
    };
}

fn file(fd: RawFd) -> io::Result<Arc<dyn VirtualFile>> {
    Ok(files::get(fd).ok_or(Errno::BADF)?)
}

/// # Safety
/// As for `read`.
#[cold]
unsafe fn read_event(fd: RawFd, buffer: *mut c_void, count: usize) -> isize {
    let size = serve(|| {
        let file = file(fd)?;
        file.before_wait();
        Ok(file.event_size()? as isize)
    });
    match usize::try_from(size) {
        Err(_) => size,
        Ok(_) if buffer.is_null() => fail(libc::EFAULT),
        Ok(length) if count < length => fail(libc::EINVAL),
        Ok(length) => with_token(fd, || {
            // SAFETY: the caller lends us `count` bytes.
            file(fd)?.read_event(unsafe { slice::from_raw_parts_mut(buffer.cast(), length) })?;
            Ok(size)
        }),
    }
}

/// # Safety
/// As for `write` on the kernel's device.
#[cold]
unsafe fn execute(fd: RawFd, buffer: *const c_void, count: usize) -> isize {
    if buffer.is_null() {
        return fail(libc::EFAULT);
    }
    // SAFETY: the caller lends us `count` bytes.
    let command = unsafe { slice::from_raw_parts(buffer.cast::<u8>(), count) };
    // SAFETY: the caller vouches for the addresses in its command.
    let run = || unsafe { file(fd)?.execute(command).map(|()| count as isize) };
    match serve(|| Ok(isize::from(file(fd)?.waits_for_event(command)))) {
        0 => serve(run),
        1 => with_token(fd, run),
        failure => failure,
    }
}

/// Waits in libc's `read`, and so is interrupted, restarted and cancelled as a read of the
/// kernel's descriptor would be.
fn with_token(fd: RawFd, take_event: impl Fn() -> io::Result<isize> + Copy) -> isize {
    type Read = unsafe extern "C-unwind" fn(c_int, *mut u64, usize) -> isize;
    static READ: Next = Next::new("read\0");
    // SAFETY: that is the signature of `read`.
    let read = unsafe { std::mem::transmute::<*mut c_void, Read>(READ.address()) };
    loop {
        let mut token = 0;
        // SAFETY: `token` is writable.
        if unsafe { read(fd, &raw mut token, size_of::<u64>()) } < 0 {
            return -1;
        }
        let result = serve(take_event);
        if result >= 0 || errno() != libc::EAGAIN {
            return result;
        }
    }
}

#[inline]
fn forget(fd: RawFd) {
    if is_virtual(fd) {
        serve(|| {
            drop(files::detach(fd));
            Ok(0)
        });
    }
}

/// Calls `close` for each stretch from `first` to `last` that holds no private descriptor.
fn close_around_private(
    mut first: c_uint,
    last: c_uint,
    close: impl Fn(c_uint, c_uint) -> c_int,
) -> c_int {
    let close = |first, last| {
        let result = if first <= last { close(first, last) } else { 0 };
        if result == 0 {
            virtual_within(first, last).for_each(forget);
        }
        result
    };
    for private in private_within(first, last).map(|fd| fd as c_uint) {
        if private > first && close(first, private - 1) != 0 {
            return -1;
        }
        first = private + 1;
    }
    close(first, last)
}

/// Makes `new`, just copied from `old`, as virtual as that is.
#[inline]
fn note_copy(old: RawFd, new: RawFd) -> RawFd {
    if new < 0 || new == old {
        return new;
    }
    forget(new);
    if !is_virtual(old) {
        return new;
    }
    // SAFETY: the caller has just opened it, and has not yet told the program.
    let copy = unsafe { BorrowedFd::borrow_raw(new) };
    serve(|| files::attach(copy, file(old)?).map(|()| new))
}

fn copy_onto(old: RawFd, new: RawFd, copy: impl Fn() -> c_int + Copy) -> c_int {
    let displaces = old != new && is_private(new);
    if displaces && serve(|| vacate(new).map(|()| 0)) != 0 {
        return -1;
    }
    let result = copy();
    if displaces && result < 0 {
        let cause = errno();
        // SAFETY: `vacate` left it to us.
        unsafe { rustix::io::close(new) };
        set_errno(cause);
    }
    note_copy(old, result)
}
