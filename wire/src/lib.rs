//! What RoCEv2 looks like as bytes: packet headers, the ICRC and CM messages. No I/O.

#![forbid(unsafe_code)]

pub mod cm;
mod header;
mod icrc;
mod ip;
mod opcode;
mod path;
mod psn;
mod syndrome;

pub use header::{Header, ParseError, Remote, padding};
pub use icrc::{ICRC_LEN, Icrc, IcrcCache, MAX_PACKET_LEN};
pub use ip::{Envelope, packet_len};
pub use opcode::{Extra, Opcode, Operation, Position, Service};
pub use path::{GRH_LEN, Path};
pub use psn::Psn;
pub use syndrome::{Nak, Syndrome};

/// The UDP destination port of every RoCEv2 packet.
pub const UDP_PORT: u16 = 4791;

/// The destination QP number of a multicast packet.
pub const MULTICAST_QPN: u32 = 0xff_ffff;

/// Whether two P_Keys may talk: one valid partition, and at least one full member.
pub fn pkeys_match(a: u16, b: u16) -> bool {
    const FULL_MEMBER: u16 = 0x8000;
    (a ^ b) & !FULL_MEMBER == 0 && a & !FULL_MEMBER != 0 && (a | b) & FULL_MEMBER != 0
}

#[test]
fn two_limited_members_cannot_talk() {
    assert!(pkeys_match(0xffff, 0xffff) && pkeys_match(0x8001, 0x0001));
    assert!(!pkeys_match(0x0001, 0x0001) && !pkeys_match(0x8001, 0x8002));
    assert!(!pkeys_match(0x8000, 0x8000));
}
