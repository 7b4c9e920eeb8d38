//! One object's events, in a queue that many objects share.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use kernel_abi::event::AsyncEvent;
use kernel_abi::verbs::EventType;

use crate::sys::EventQueue;

pub struct EventSource<T> {
    queue: Arc<EventQueue<T>>,
    user_handle: u64,
    raised: AtomicU32,
}

pub type AsyncEvents = EventSource<AsyncEvent>;

impl<T> EventSource<T> {
    pub fn new(queue: &Arc<EventQueue<T>>, user_handle: u64) -> Self {
        Self { queue: queue.clone(), user_handle, raised: AtomicU32::new(0) }
    }

    fn push(&self, event: T) {
        self.raised.fetch_add(1, Relaxed);
        self.queue.push(event);
    }

    fn withdraw(&self, handle_of: impl Fn(&T) -> u64) -> u32 {
        let unread = self.queue.withdraw(|event| handle_of(event) == self.user_handle);
        self.raised.load(Relaxed).wrapping_sub(unread.len() as u32)
    }
}

impl EventSource<AsyncEvent> {
    pub fn raise(&self, event: EventType) {
        self.push(AsyncEvent::new(event, self.user_handle));
    }

    /// Discards the unread events, and returns how many the program has read.
    pub fn close(&self) -> u32 {
        self.withdraw(|event| event.element)
    }
}

/// A completion channel's event is the CQ's user handle.
impl EventSource<u64> {
    pub fn raise(&self) {
        self.push(self.user_handle);
    }

    /// Discards the unread events, and returns how many the program has read.
    pub fn close(&self) -> u32 {
        self.withdraw(|handle| *handle)
    }
}
