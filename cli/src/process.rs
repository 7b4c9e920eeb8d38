//! What the standard library's `Command` cannot do to this process. It has one thread.

#![allow(unsafe_code)]

use std::ffi::{CString, OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::{env, io};

use crate::launch::Variables;

/// Becomes `program`, with every signal as it was inherited. Returns only if that fails.
pub fn exec(program: &Path, arguments: &[OsString], variables: &Variables) -> io::Error {
    let terminated = |word: &OsStr| CString::new(word.as_bytes()).expect("argv holds no NUL");
    let program = terminated(program.as_os_str());
    let arguments: Vec<_> = arguments.iter().map(|word| terminated(word)).collect();
    let list: Vec<_> =
        arguments.iter().map(|word| word.as_ptr()).chain([std::ptr::null()]).collect();
    // SAFETY: no other thread reads the environment, and the list ends in a null pointer.
    unsafe {
        for (name, value) in variables {
            match value {
                Some(value) => env::set_var(name, value),
                None => env::remove_var(name),
            }
        }
        libc::execvp(program.as_ptr(), list.as_ptr());
    }
    io::Error::last_os_error()
}

pub fn ignore_broken_pipes() {
    // SAFETY: no handler is installed.
    unsafe { libc::signal(libc::SIGPIPE, libc::SIG_IGN) };
}
