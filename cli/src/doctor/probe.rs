//! Asks libibverbs what it finds. This runs in a process of its own, in the environment to be tried.

#![allow(unsafe_code)]

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::io;
use std::mem::{MaybeUninit, transmute};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

/// `poll_cq`, which every provider sets, counted in pointers from the start of an `ibv_context`.
const POLL_CQ_SLOT: usize = 12;

#[derive(Serialize, Deserialize)]
pub struct Libibverbs {
    pub file: PathBuf,
    pub private_abi: Option<u32>,
    pub devices: Vec<Device>,
}

#[derive(Serialize, Deserialize)]
pub struct Device {
    pub name: String,
    /// The provider's file, or why the device does not open.
    pub provider: Result<PathBuf, String>,
}

impl Libibverbs {
    /// The file is named like `libibverbs.so.1.14.44.0`.
    pub fn release(&self) -> Option<&str> {
        let version = self.file.to_str()?.rsplit_once(".so.1.")?.1;
        Some(version.split_once('.')?.1)
    }
}

pub fn probe() -> Result<Libibverbs, String> {
    type List = unsafe extern "C" fn(*mut c_int) -> *mut *mut c_void;
    type Name = unsafe extern "C" fn(*mut c_void) -> *const c_char;
    type Open = unsafe extern "C" fn(*mut c_void) -> *mut *mut c_void;

    // SAFETY: the functions have these signatures in every libibverbs 1, and get what it returned.
    // The process ends without closing anything.
    unsafe {
        let library = libc::dlopen(c"libibverbs.so.1".as_ptr(), libc::RTLD_NOW);
        if library.is_null() {
            return Err(text(libc::dlerror()));
        }
        let symbol = |name: &str| {
            let address = libc::dlsym(library, CString::new(name).unwrap_or_default().as_ptr());
            if address.is_null() { Err(format!("it lacks {name}")) } else { Ok(address) }
        };
        let list = transmute::<*mut c_void, List>(symbol("ibv_get_device_list")?);
        let name = transmute::<*mut c_void, Name>(symbol("ibv_get_device_name")?);
        let open = transmute::<*mut c_void, Open>(symbol("ibv_open_device")?);

        let mut count = 0;
        let devices = list(&raw mut count);
        let devices = (0..count as usize).map(|index| *devices.add(index)).map(|device| Device {
            name: text(name(device)),
            provider: match open(device) {
                context if context.is_null() => Err(io::Error::last_os_error().to_string()),
                context => Ok(file_of(*context.add(POLL_CQ_SLOT))),
            },
        });
        Ok(Libibverbs {
            file: file_of(list as *mut c_void),
            private_abi: (1..1000)
                .find(|abi| symbol(&format!("verbs_register_driver_{abi}")).is_ok()),
            devices: devices.collect(),
        })
    }
}

fn file_of(address: *mut c_void) -> PathBuf {
    let mut info = MaybeUninit::zeroed();
    // SAFETY: `dladdr` takes any address, and leaves the name null or valid.
    let name = unsafe {
        libc::dladdr(address, info.as_mut_ptr());
        text(info.assume_init().dli_fname)
    };
    Path::new(&name).canonicalize().unwrap_or(name.into())
}

/// # Safety
/// `string` is null or ends in a NUL.
unsafe fn text(string: *const c_char) -> String {
    if string.is_null() {
        return String::new();
    }
    // SAFETY: the caller's promise.
    unsafe { CStr::from_ptr(string) }.to_string_lossy().into()
}
