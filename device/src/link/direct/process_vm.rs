//! The system calls that reach another process's memory, and the page that guards them.

#![allow(unsafe_code)]

use std::ffi::c_void;
use std::hash::{BuildHasher, RandomState};
use std::ptr;

use libc::iovec;
use rustix::mm::{self, Advice, MapFlags, MprotectFlags, ProtFlags};

/// Far from the heap, the stack and the libraries of any process, and aligned for any page size.
const GATE_ADDRESSES: std::ops::Range<u64> = 0x2000_0000_0000..0x4000_0000_0000;
const GATE_ALIGNMENT: u64 = 1 << 16;

/// A page at a random address. The kernel stops a transfer at its first bad address, so one that
/// starts here does nothing in a process that reused our pid, in a forked child, or after `exec`.
pub(super) struct Gate(usize);

impl Gate {
    pub fn open() -> Option<Self> {
        let random = RandomState::new().hash_one(()) % (GATE_ADDRESSES.end - GATE_ADDRESSES.start);
        let wanted = (GATE_ADDRESSES.start + random / GATE_ALIGNMENT * GATE_ALIGNMENT) as usize;
        let rights = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: the address is only a hint, so nothing is replaced.
        let page =
            unsafe { mm::mmap_anonymous(pointer(wanted as u64), 1, rights, MapFlags::PRIVATE) };
        let gate = Self(page.ok()?.addr());
        // SAFETY: the page is ours alone.
        unsafe { mm::madvise(pointer(gate.address()), 1, Advice::LinuxDontFork) }.ok()?;
        (gate.0 == wanted).then_some(gate)
    }

    pub fn address(&self) -> u64 {
        self.0 as u64
    }

    /// Keeps the address taken, for a stopped process may try it at any later time.
    pub fn close_for_good(self) {
        // SAFETY: the page is ours alone, and nothing here refers to it.
        if unsafe { mm::mprotect(pointer(self.address()), 1, MprotectFlags::empty()) }.is_ok() {
            std::mem::forget(self);
        }
    }
}

impl Drop for Gate {
    fn drop(&mut self) {
        // SAFETY: the page is ours alone, and nothing here refers to it.
        let _ = unsafe { mm::munmap(pointer(self.address()), 1) };
    }
}

fn pointer(address: u64) -> *mut c_void {
    ptr::without_provenance_mut(address as usize)
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Direction {
    Read,
    Write,
}

/// Copies between `local` and process `pid`, through its gate, and says whether all of it arrived.
/// An error means that the kernel allows nothing.
///
/// `local` is checked memory that a READ may overwrite, as [`crate::memory::Span`] gives it.
pub fn transfer(
    direction: Direction,
    pid: u32,
    gate: u64,
    address: u64,
    local: iovec,
) -> std::io::Result<bool> {
    let part = |address, iov_len| iovec { iov_base: pointer(address), iov_len };
    let (length, mut token) = (local.iov_len, 0u8);
    let ours = [iovec { iov_base: (&raw mut token).cast(), iov_len: 1 }, local];
    // Programs poll on a WRITE's last word, and the kernel orders only whole parts.
    let is_one_word = address % 8 + length as u64 <= 8;
    let is_split = direction == Direction::Write && !is_one_word;
    let last = if is_split { crate::memory::final_store_len(address as usize, length) } else { 0 };
    let body = length - last;
    let theirs = [part(gate, 1), part(address, body), part(address + body as u64, last)];
    let call = match direction {
        Direction::Read => libc::process_vm_readv,
        Direction::Write => libc::process_vm_writev,
    };
    // SAFETY: the arrays are as long as stated, the kernel checks every address, and of our memory
    // only `token` and `local` can change.
    let copied =
        unsafe { call(pid as _, ours.as_ptr(), 2, theirs.as_ptr(), 2 + u64::from(is_split), 0) };
    let error = std::io::Error::last_os_error();
    match copied {
        -1 if error.raw_os_error() != Some(libc::EFAULT) => Err(error),
        copied => Ok(copied == length as isize + 1),
    }
}
