//! Any bytes written to the built-in device's command file.

#![no_main]

// The provider is a C library only, so its module is compiled in.
#[path = "../../provider/src/hooks/uverbs.rs"]
mod uverbs;

use std::os::fd::AsRawFd;

use device::sys::files;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let mut command = input.to_vec();
    let mut response = Box::new(-1i32);
    if let Some(address) = command.get_mut(8..16).filter(|address| **address != [0; 8]) {
        address.copy_from_slice(&(&raw mut *response as u64).to_ne_bytes());
    }
    let descriptor = uverbs::open().unwrap();
    let file = files::detach(descriptor.as_raw_fd()).unwrap();
    // SAFETY: the one address in a command is null or that of `response`.
    let outcome = unsafe { file.execute(&command) };
    assert_eq!(outcome.is_ok(), files::detach(*response).is_some());
    if outcome.is_ok() {
        // SAFETY: the command opened it for us.
        unsafe { rustix::io::close(*response) };
    }
});
