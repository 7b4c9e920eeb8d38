//! What a queue pair needs from its surroundings.

use std::time::Instant;

use wire::{Extra, Header, Operation, Psn, Remote};

use super::State;

/// The queues, the memory and the link of one queue pair.
///
/// Send requests are named by their `place` in the queue: 0 is the oldest that has not completed.
pub trait Host {
    fn request(&mut self, place: u32) -> Option<Request>;

    /// Runs the oldest request, which is [`Work::Local`].
    fn run_local_request(&mut self) -> Status;

    /// Removes the oldest request, with a completion if it asked for one or failed.
    fn retire_request(&mut self, status: Status);

    /// Takes the next receive, unless one is held already, and returns the bytes that it can take.
    fn hold_receive(&mut self) -> Option<u64>;

    /// Completes the held receive.
    fn complete_receive(&mut self, arrival: Result<Arrival, Status>);

    /// Flushes the held receive and, unless they are an SRQ's, the posted ones.
    fn flush_receives(&mut self);

    /// Sends one packet. After [`Refusal::Full`] the host calls `transmit` again when there is room.
    fn send(&mut self, header: &Header, payload: Source) -> Result<(), Refusal>;

    /// How many packets this QP may have in flight. A host that holds it back for the sake of other
    /// QPs calls `transmit` again when that ends.
    fn credit(&mut self) -> u32;

    /// Copies the payload of the packet being handled.
    fn place(&mut self, sink: Sink) -> Result<(), Fault>;

    /// Checks a key, without touching memory.
    fn check(&mut self, remote: Remote, right: Right) -> Result<(), Fault>;

    /// Changes the 8 aligned bytes at `remote` in one step, and returns what they held.
    fn atomic(&mut self, remote: Remote, atomic: Atomic) -> Result<u64, Fault>;

    /// Writes an atomic's result to the oldest request's buffer.
    fn return_original(&mut self, value: u64) -> Result<(), Fault>;

    /// Invalidates a key for the peer.
    fn invalidate(&mut self, key: u32) -> Result<(), Fault>;

    /// The responder moved on. Called before the peer can learn of it.
    fn advance(&mut self, expected: Psn, messages: u32);

    /// Called before any completion that follows from the new state.
    fn set_state(&mut self, state: State);

    fn raise(&mut self, event: Event);

    fn signal(&mut self, signal: Signal);

    /// Why the peer may have said nothing `since` then.
    fn silence(&mut self, since: Instant) -> Silence;
}

/// A send request, as the transport sees it.
#[derive(Clone, Copy, Debug)]
pub struct Request {
    pub work: Work,
    /// The length of the message is `remote.length`, for a SEND too.
    pub remote: Remote,
    pub fence: bool,
    pub solicited: bool,
    pub extra: Extra,
    /// See [`Header::extra`].
    pub extra_value: u32,
    pub operand: u64,
    pub compare: u64,
    pub srq_number: u32,
    /// UD.
    pub destination_qpn: u32,
    /// UD.
    pub qkey: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Work {
    /// A request operation that the QP's service has.
    Remote(Operation),
    /// Sends nothing: a bind, a local invalidate, or a request that can only fail.
    Local,
}

/// Where a packet's payload comes from.
#[derive(Clone, Copy, Debug)]
pub enum Source {
    /// There is none; the packet is a response.
    Nothing,
    /// Bytes of a send request; `length` may be 0.
    Request { place: u32, offset: u32, length: u32 },
    /// What a READ asked for.
    Remote(Remote),
}

/// Where a packet's payload goes.
#[derive(Clone, Copy, Debug)]
pub enum Sink {
    /// Into the held receive.
    Receive { offset: u32 },
    /// Into the held receive, behind the network header, which the host writes too.
    Datagram,
    /// Into the oldest request's buffer.
    Response { offset: u32 },
    /// By a WRITE. The final byte of the `last` packet must become visible last.
    Remote { address: u64, key: u32, last: bool },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Right {
    Write,
    Read,
    /// Holds the FETH: the kinds of placement, and whether the whole region is meant.
    Flush(u32),
}

#[derive(Clone, Copy, Debug)]
pub enum Atomic {
    FetchAdd(u64),
    CompareSwap {
        compare: u64,
        swap: u64,
    },
    /// Stores the payload of the packet being handled.
    Write,
}

/// A key, a range, a right or a page did not allow the access.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fault;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    Full,
    Fault,
}

/// A message that consumed a receive.
#[derive(Clone, Copy, Debug)]
pub struct Arrival {
    /// A WRITE with immediate data, which leaves the buffer alone.
    pub is_write: bool,
    pub length: u32,
    pub solicited: bool,
    pub extra: Extra,
    pub extra_value: u32,
    pub source_qpn: u32,
}

/// Numbered as `enum ibv_wc_status` is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    Success = 0,
    LocalLength = 1,
    LocalOperation = 2,
    LocalProtection = 4,
    Flushed = 5,
    WindowBind = 6,
    RemoteInvalidRequest = 9,
    RemoteAccess = 10,
    RemoteOperation = 11,
    RetriesExceeded = 12,
    RnrRetriesExceeded = 13,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event {
    /// The first request arrived in RTR.
    Established,
    /// In SQD, the last request under way completed.
    Drained,
    /// The QP failed, and will take no more receives.
    LastReceiveReached,
    InvalidRequest,
    AccessViolation,
}

/// What the requester learnt about the link.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Signal {
    /// This many packets arrived.
    Delivered(u32),
    /// Packets were lost, and are being sent again.
    Loss,
    ReceiverNotReady,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Silence {
    /// The peer has not yet looked at what was sent: it is waited for, however long.
    Unread,
    /// The link lost nothing. The requester asks again, but spends no retry.
    Unexplained,
    /// Packets were lost, or may have been.
    Loss,
}
