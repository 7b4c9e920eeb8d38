//! The structures of libibverbs' provider interface that are the same in every known release.

#![allow(non_camel_case_types)]

use std::cell::UnsafeCell;
use std::ffi::{CStr, c_char, c_int, c_void};
use std::ptr::NonNull;

use super::public::ibv_device;

/// In the word after `ibv_qp_ex`: `ibv_qp_to_qp_ex` may hand the queue pair out.
pub const VERBS_QP_EX: usize = 1 << 1;

/// `enum ibv_mr_type`.
pub const MR_TYPE_MR: u32 = 0;
pub const MR_TYPE_NULL: u32 = 1;
pub const MR_TYPE_DMABUF: u32 = 3;

#[repr(C)]
pub struct verbs_device {
    pub device: ibv_device,
    ops: *const verbs_device_ops,
    refcount: UnsafeCell<c_int>,
    /// `entry`, `sysfs` and `core_support`. Leaving the last at zero makes the library strip the
    /// optional access flags, none of which means anything in software.
    rest: UnsafeCell<[usize; 4]>,
}

impl verbs_device {
    pub fn with_references(count: c_int) -> Self {
        // SAFETY: every field is an integer or a raw pointer.
        Self { refcount: count.into(), ..unsafe { std::mem::zeroed() } }
    }
}

/// The start of the library's description of a device that it found.
#[repr(C)]
pub struct verbs_sysfs_dev {
    entry: [usize; 2],
    provider_data: usize,
    /// The entry of our match table that fits the device.
    pub matched: *const verbs_match_ent,
    flags: u32,
    pub sysfs_name: [u8; 64],
}

#[repr(C)]
pub struct verbs_match_ent {
    driver_data: usize,
    key: MatchKey,
    pci_ids: [u16; 2],
    kind: u8,
}

#[repr(C)]
union MatchKey {
    modalias: &'static c_char,
    driver_id: u64,
}

impl verbs_match_ent {
    pub const END: Self =
        Self { driver_data: 0, key: MatchKey { driver_id: 0 }, pci_ids: [0; 2], kind: 0 };

    pub const fn driver_id(id: u32) -> Self {
        Self { key: MatchKey { driver_id: id as u64 }, kind: 3, ..Self::END }
    }

    pub const fn modalias(pattern: &'static CStr) -> Self {
        Self { key: MatchKey { modalias: first_char(pattern) }, kind: 2, ..Self::END }
    }
}

#[repr(C)]
pub struct verbs_device_ops {
    pub name: &'static c_char,
    pub match_min_abi_version: u32,
    pub match_max_abi_version: u32,
    pub match_table: &'static [verbs_match_ent; 3],
    pub static_providers: usize,
    pub match_device: extern "C" fn(&verbs_sysfs_dev) -> bool,
    pub alloc_context: extern "C" fn(&verbs_device, c_int, *mut c_void) -> Option<NonNull<u8>>,
    pub import_context: usize,
    pub alloc_device: extern "C" fn(&verbs_sysfs_dev) -> Box<verbs_device>,
    pub uninit_device: extern "C" fn(Box<verbs_device>),
}

/// A C string in a form that a static table can hold.
pub const fn first_char(text: &'static CStr) -> &'static c_char {
    // SAFETY: a C string has at least one byte.
    unsafe { &*text.as_ptr() }
}

/// A name in a fixed-size field.
pub fn name(field: &[u8]) -> &str {
    CStr::from_bytes_until_nul(field).ok().and_then(|name| name.to_str().ok()).unwrap_or_default()
}
