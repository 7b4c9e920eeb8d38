//! The records that libibverbs reads from event descriptors.

use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::verbs::EventType;

/// `ib_uverbs_async_event_desc`, read from a context's `async_fd`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct AsyncEvent {
    /// The object's user handle, a port number, or zero for the device.
    pub element: u64,
    pub event_type: u32,
    pub reserved: u32,
}

impl AsyncEvent {
    pub fn new(event: EventType, element: u64) -> Self {
        Self { element, event_type: event as u32, reserved: 0 }
    }
}

/// `ib_uverbs_comp_event_desc`, read from a completion channel.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct CompletionEvent {
    /// The completion queue's user handle.
    pub cq_handle: u64,
}
