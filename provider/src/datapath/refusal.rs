//! Why a post or a poll is refused. A refusal is one byte, and is put into words off the fast path.

use std::ffi::c_int;

use kernel_abi::Errno;

use crate::boundary::{guard, set_errno};

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("the queue is full")]
    Full,
    #[error("the queue was made before fork and belongs to the parent, or was lost in a resize")]
    Unusable,
    #[error("the QP has no such queue")]
    NoQueue,
    #[error("the QP has not reached RTS")]
    BeforeRts,
    #[error("the QP is in RESET")]
    InReset,
    #[error("this QP cannot run the opcode, or not through this call")]
    Opcode,
    #[error("it has more SGEs than the queue was created for")]
    TooManySges,
    #[error("its SGEs add up to more than the largest message")]
    TooLong,
    #[error("it has more inline data than max_inline_data")]
    TooMuchInline,
    #[error("only sends and writes can be inline")]
    NotInlinable,
    #[error(
        "an atomic operation needs exactly 8 bytes, at a remote address that is a multiple of 8"
    )]
    Atomic,
    #[error("a datagram needs an address handle of the QP's PD")]
    AddressHandle,
    #[error("it needs a window of type 2, or through ibv_bind_mw of type 1")]
    WindowType,
    #[error("binding a window to a range needs a region")]
    NoRegion,
    #[error("the flush has an unknown type or level")]
    Flush,
    #[error("a setter follows no builder, or one that does not take it")]
    StraySetter,
    #[error("a request lacks a setter: its UD address, its XRC SRQ or an atomic's buffer")]
    MissingSetter,
}

impl Refusal {
    pub fn errno(self) -> Errno {
        match self {
            Self::Full => Errno::NOMEM,
            Self::Unusable => Errno::PERM,
            _ => Errno::INVAL,
        }
    }

    /// Logs the refusal of `call`, on a queue pair if there is one, and returns the errno.
    #[cold]
    #[inline(never)]
    pub fn report(self, call: &str, qp: Option<u32>) -> c_int {
        guard((), || match qp {
            Some(qp) => tracing::warn!("QP {qp:#x}: {call} refused: {self}"),
            None => tracing::warn!("{call} refused: {self}"),
        });
        set_errno(self.errno())
    }
}

/// `Ok` if `condition` holds, which it nearly always does.
#[inline(always)]
pub fn require(condition: bool, otherwise: Refusal) -> Result<(), Refusal> {
    if condition {
        return Ok(());
    }
    std::hint::cold_path();
    Err(otherwise)
}
