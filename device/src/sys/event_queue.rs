//! A queue of events behind a descriptor that polls as the kernel's would.

#![expect(clippy::disallowed_types, reason = "a forked child uses none of its parent's objects")]

use std::collections::VecDeque;
use std::io::{self, IoSliceMut};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

use rustix::event::{EventfdFlags, eventfd};
use rustix::fs::{OFlags, fcntl_getfl};
use rustix::io::ReadWriteFlags;

use super::Descriptor;

/// The descriptor is a semaphore with a token for each event. A reader first reads a token, which
/// blocks, restarts and is cancelled as a read of the kernel's descriptor is, then calls `take`.
pub struct EventQueue<T> {
    tokens: Descriptor,
    events: Mutex<VecDeque<T>>,
    attendant: OnceLock<Box<dyn Attendant>>,
}

/// Gets the use of a thread that is about to block for an event.
pub trait Attendant: Send + Sync {
    fn attend(&self, has_event: &dyn Fn() -> bool);
}

impl<T> EventQueue<T> {
    pub fn new() -> io::Result<Self> {
        let tokens = Descriptor::new(eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::SEMAPHORE)?)?;
        Ok(Self {
            tokens,
            events: Mutex::new(VecDeque::with_capacity(16)),
            attendant: OnceLock::new(),
        })
    }

    /// The first one stays.
    pub fn employ<A: Attendant + 'static>(&self, attendant: impl FnOnce() -> A) {
        self.attendant.get_or_init(|| Box::new(attendant()));
    }

    /// A reader is about to read a token.
    pub fn before_wait(&self) {
        let has_event = || !self.events().is_empty();
        let blocks =
            || fcntl_getfl(&self.tokens).is_ok_and(|mode| !mode.contains(OFlags::NONBLOCK));
        if let Some(attendant) = self.attendant.get().filter(|_| !has_event() && blocks()) {
            attendant.attend(&has_event);
        }
    }

    pub fn push(&self, event: T) {
        self.events().push_back(event);
        // This fails only in a forked child, which has no business with the queue.
        let _ = rustix::io::write(&self.tokens, &1u64.to_ne_bytes());
    }

    /// The event that a token stands for; `None` if it was withdrawn meanwhile.
    pub fn take(&self) -> Option<T> {
        self.events().pop_front()
    }

    /// Removes the events that `unwanted` picks, and returns them in order.
    pub fn withdraw(&self, mut unwanted: impl FnMut(&T) -> bool) -> Vec<T> {
        let mut events = self.events();
        let mut withdrawn = Vec::new();
        for _ in 0..events.len() {
            let Some(event) = events.pop_front() else { break };
            if unwanted(&event) { withdrawn.push(event) } else { events.push_back(event) }
        }
        for _ in &withdrawn {
            // If a reader has the token already, it will find nothing and wait again.
            let mut token = [0; 8];
            let token = &mut [IoSliceMut::new(&mut token)];
            let _ = rustix::io::preadv2(&self.tokens, token, u64::MAX, ReadWriteFlags::NOWAIT);
        }
        withdrawn
    }

    fn events(&self) -> MutexGuard<'_, VecDeque<T>> {
        self.events.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl<T> AsFd for EventQueue<T> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.tokens.as_fd()
    }
}

#[test]
fn withdrawn_events_take_their_tokens_along() {
    let queue = EventQueue::new().unwrap();
    (1..=5).for_each(|event| queue.push(event));
    assert_eq!(queue.withdraw(|event| event % 2 == 1), [1, 3, 5]);

    rustix::io::ioctl_fionbio(&queue, true).unwrap();
    let next = || rustix::io::read(&queue, &mut [0; 8]).map(|_| queue.take());
    assert_eq!([next(), next(), next()], [Ok(Some(2)), Ok(Some(4)), Err(rustix::io::Errno::AGAIN)]);
}
