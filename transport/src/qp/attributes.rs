use std::time::Duration;

use bitflags::bitflags;
use wire::{Header, Opcode, Psn, Service};

/// The most reads and atomics that a QP has under way, in each direction.
pub const MAX_READS: usize = 16;

/// Numbered as `enum ibv_qp_state` is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Reset = 0,
    Init = 1,
    ReadyToReceive = 2,
    ReadyToSend = 3,
    SendDrain = 4,
    SendError = 5,
    Error = 6,
}

impl State {
    /// Any unknown number is taken as an error state.
    #[inline]
    pub fn from_number(number: u32) -> Self {
        use State::*;
        let states = [Reset, Init, ReadyToReceive, ReadyToSend, SendDrain, SendError];
        states.get(number as usize).copied().unwrap_or(Error)
    }

    pub fn name(self) -> &'static str {
        ["RESET", "INIT", "RTR", "RTS", "SQD", "SQE", "ERR"][self as usize]
    }
}

bitflags! {
    /// What a QP lets its peer do, numbered as `enum ibv_access_flags` is.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Rights: u32 {
        const WRITE = 1 << 1;
        const READ = 1 << 2;
        const ATOMIC = 1 << 3;
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Attributes {
    pub service: Service,
    pub qpn: u32,
    pub peer_qpn: u32,
    pub pkey: u16,
    pub qkey: u32,
    pub rights: Rights,
    /// The payload of a full packet, as a power of two. Both ends must agree.
    pub packet_shift: u8,
    /// A READ is asked for in parts of this many packets, as a power of two: responses have no flow
    /// control. The parts never change, because a responder only repeats what it was asked before.
    pub read_part_shift: u8,
    pub timeout: u8,
    pub retry_count: u8,
    pub rnr_retry: u8,
    pub min_rnr_timer: u8,
    pub max_reads: u8,
    pub max_peer_reads: u8,
    /// The peer is on this host, where asking again is cheap.
    pub is_near: bool,
}

impl Attributes {
    pub const fn new(service: Service, qpn: u32) -> Self {
        Self {
            service,
            qpn,
            peer_qpn: 0,
            pkey: 0xffff,
            qkey: 0,
            rights: Rights::empty(),
            packet_shift: 10,
            read_part_shift: 4,
            timeout: 0,
            retry_count: 0,
            rnr_retry: 0,
            min_rnr_timer: 0,
            max_reads: 0,
            max_peer_reads: 0,
            is_near: false,
        }
    }

    #[inline]
    pub(super) fn packet_size(&self) -> u32 {
        1 << self.packet_shift
    }

    /// The PSNs that a message of `length` bytes takes.
    #[inline]
    pub(super) fn packets(&self, length: u32) -> u32 {
        (length.saturating_sub(1) >> self.packet_shift) + 1
    }

    #[inline]
    pub(super) fn header(&self, opcode: Opcode, psn: Psn) -> Header {
        Header::new(opcode, self.pkey, self.peer_qpn, psn)
    }

    /// `None` waits for ever.
    pub(super) fn ack_timeout(&self) -> Option<Duration> {
        (self.timeout != 0).then(|| Duration::from_nanos(4096 << (self.timeout & 31)))
    }
}

/// XRC SRQs whose numbers agree here live in one process. Others may not, so a requester drains
/// before it turns from one owner to the next.
#[inline]
pub const fn srq_owner(srq_number: u32) -> u32 {
    srq_number >> 12
}
