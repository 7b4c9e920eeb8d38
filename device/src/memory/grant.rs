//! What a key allows, and the one check that every access goes through.

use std::fmt;

use kernel_abi::verbs::Access;

use super::span::{Kind, Span};

/// The rights that an access from a peer needs. Any other access is local.
const REMOTE: Access = Access::REMOTE_WRITE
    .union(Access::REMOTE_READ)
    .union(Access::REMOTE_ATOMIC)
    .union(Access::FLUSH_GLOBAL)
    .union(Access::FLUSH_PERSISTENT);

/// The QP that makes an access, and the PD that counts for it: its own, or its SRQ's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Accessor {
    pub pd: u32,
    pub qpn: u32,
}

/// Whose accesses a key serves, within its PD.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Audience {
    /// A region: any QP, as lkey or rkey.
    Everyone,
    /// A window of type 1: any QP, as rkey.
    Peers,
    /// A window of type 2: one QP, as rkey.
    PeerOf(u32),
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Grant {
    pub pd: u32,
    pub audience: Audience,
    pub access: Access,
    pub iova: u64,
    pub length: u64,
    /// Where `iova` is in this process.
    pub address: u64,
    pub kind: Kind,
}

impl Grant {
    #[inline(always)]
    pub fn check(&self, who: Accessor, iova: u64, len: u64, need: Access) -> Result<Span, Reason> {
        if who.pd != self.pd {
            return Err(Reason::OtherPd);
        }
        match self.audience {
            Audience::Everyone => {}
            _ if !need.intersects(REMOTE) => return Err(Reason::WindowAsLkey),
            Audience::PeerOf(qpn) if qpn != who.qpn => return Err(Reason::OtherQp(qpn)),
            _ => {}
        }
        if !self.access.contains(need) {
            return Err(Reason::Rights(self.access));
        }
        Ok(Span::granted(self.address_of(iova, len)?, len as usize, self.kind))
    }

    #[inline]
    pub fn address_of(&self, iova: u64, len: u64) -> Result<u64, Reason> {
        // No grant wraps round, so an address below it gives an offset past its end.
        let offset = iova.wrapping_sub(self.iova);
        if offset > self.length || len > self.length - offset {
            return Err(Reason::Range { iova: self.iova, length: self.length });
        }
        Ok(self.address.wrapping_add(offset))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(super) enum Reason {
    #[error("no region or bound window has that key")]
    UnknownKey,
    #[error("the key belongs to another PD")]
    OtherPd,
    #[error("a window's key is not an lkey")]
    WindowAsLkey,
    #[error("the window is bound to QP {0:#x}")]
    OtherQp(u32),
    #[error("the key grants only {}", Rights(*.0))]
    Rights(Access),
    #[error("the key covers {length} bytes at {iova:#x}")]
    Range { iova: u64, length: u64 },
}

/// A refused access, which displays as its explanation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{} of {len} bytes at {iova:#x} with key {key:#x} is denied: {reason}", Rights(*need))]
pub struct Denied {
    pub(super) key: u32,
    pub(super) iova: u64,
    pub(super) len: u64,
    pub(super) need: Access,
    pub(super) reason: Reason,
}

struct Rights(Access);

impl fmt::Display for Rights {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 & (REMOTE | Access::LOCAL_WRITE) {
            rights if rights.is_empty() => f.write_str("local read"),
            rights => bitflags::parser::to_writer(&rights, f),
        }
    }
}
