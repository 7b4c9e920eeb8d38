//! How the helper sleeps, and how the rest of the process wakes it.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32};

use crossbeam_utils::CachePadded;
use rustix::event::{EventfdFlags, eventfd};

use crate::presence::{Attendance, Presence};
use crate::sys::Descriptor;
use crate::sys::shared::Shared;

pub struct Wakeup {
    event: Descriptor,
    pub presence: Shared<Presence>,
    /// The helper may sleep for long. It sets this before its last look at the lanes, whose locks
    /// order the flag.
    parked: CachePadded<AtomicBool>,
    /// The helper's sleep ends when a socket has a packet.
    watches_sockets: AtomicBool,
    armed_cqs: CachePadded<AtomicU32>,
    /// The program has asked the helper to watch since the helper last looked.
    has_asked: AtomicBool,
    /// The program waits for its events in `read`, where it serves the lanes itself. It lapses
    /// when the helper finds that untrue.
    lingers: AtomicBool,
}

/// Wakes the helper that waits on this eventfd.
pub fn kick(event: impl AsFd) {
    // It fails only if the count is at its maximum, which wakes the helper too.
    let _ = rustix::io::write(event, &1u64.to_ne_bytes());
}

impl Wakeup {
    /// Also returns the descriptor of the presence page.
    pub fn new() -> io::Result<(Self, OwnedFd)> {
        let event = Descriptor::new(eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?)?;
        let (presence, file) = Shared::create("ferroce-presence")?;
        let (parked, watches_sockets, armed_cqs, has_asked, lingers) = Default::default();
        Ok((Self { event, presence, parked, watches_sockets, armed_cqs, has_asked, lingers }, file))
    }

    pub fn kick(&self) {
        kick(self);
    }

    #[inline]
    pub fn is_parked(&self) -> bool {
        self.parked.load(Relaxed)
    }

    #[cold]
    pub fn unpark(&self) {
        if self.parked.swap(false, Relaxed) {
            self.kick();
        }
    }

    pub(super) fn set_parked(&self, parked: bool) {
        if self.is_parked() != parked {
            self.parked.store(parked, Relaxed);
        }
    }

    pub fn count_armed_cq(&self) {
        self.armed_cqs.fetch_add(1, SeqCst);
    }

    pub fn count_disarmed_cq(&self) {
        self.armed_cqs.fetch_sub(1, SeqCst);
    }

    /// Whether the program may be asleep until the helper raises a completion event.
    pub(super) fn is_awaited(&self) -> bool {
        self.armed_cqs.load(SeqCst) > 0 && !self.lingers.load(SeqCst)
    }

    /// Whether [`Self::watch`] has been called since the last time.
    pub(super) fn take_request(&self) -> bool {
        self.has_asked.swap(false, SeqCst)
    }

    /// Some thread is looking at the rings, so peers need neither kick nor go round.
    pub(super) fn attend(&self) {
        self.presence.armed.disarm();
        self.presence.set_attendance(Attendance::AtOnce);
    }

    /// The helper is going to sleep. It must look for work afterwards.
    pub(super) fn leave_unattended(&self, attendance: Attendance) {
        self.set_watches_sockets(true);
        self.presence.set_attendance(attendance);
        self.presence.armed.arm();
    }

    pub(super) fn begin_lingering(&self) {
        self.lingers.store(true, SeqCst);
        self.attend();
    }

    /// Says whether it had begun.
    pub(super) fn end_lingering(&self) -> bool {
        self.lingers.swap(false, SeqCst)
    }

    pub(super) fn set_watches_sockets(&self, watches: bool) {
        self.watches_sockets.store(watches, SeqCst);
    }

    /// From now on a packet wakes the helper, unless this says `false`. The caller must look for
    /// those that came before.
    pub(super) fn watch(&self, has_sockets: bool) -> bool {
        if self.lingers.load(SeqCst) {
            return false;
        }
        self.has_asked.store(true, SeqCst);
        self.presence.armed.arm();
        if has_sockets && !self.watches_sockets.swap(true, SeqCst) {
            self.kick();
        }
        true
    }
}

impl AsFd for Wakeup {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.event.as_fd()
    }
}
