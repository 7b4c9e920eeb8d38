/// Why a packet was dropped.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum DropReason {
    #[error("it is truncated or malformed")]
    Malformed,
    #[error("its ICRC is wrong")]
    BadIcrc,
    #[error("no such QP exists")]
    UnknownQp,
    #[error("the QP is not ready to receive")]
    QpNotReady,
    #[error("its opcode is not of the QP's type")]
    WrongService,
    #[error("it does not come from the connected peer")]
    WrongSource,
    #[error("its P_Key does not match the QP's")]
    BadPkey,
    #[error("its Q_Key does not match the QP's")]
    BadQkey,
    #[error("no receive is posted")]
    NoReceive,
    #[error("it is out of sequence")]
    OutOfSequence,
    #[error("it repeats an earlier packet")]
    Duplicate,
    #[error("it is not a valid request")]
    InvalidRequest,
    #[error("its key does not allow the access")]
    AccessDenied,
    #[error("nothing leads to its destination")]
    NoRoute,
    #[error("the link had no room for it")]
    LinkFull,
    #[error("--fault asked for it")]
    Injected,
}

impl DropReason {
    pub const ALL: [(Self, &str); 16] = [
        (Self::Malformed, "malformed"),
        (Self::BadIcrc, "bad_icrc"),
        (Self::UnknownQp, "unknown_qp"),
        (Self::QpNotReady, "qp_not_ready"),
        (Self::WrongService, "wrong_service"),
        (Self::WrongSource, "wrong_source"),
        (Self::BadPkey, "bad_pkey"),
        (Self::BadQkey, "bad_qkey"),
        (Self::NoReceive, "no_receive"),
        (Self::OutOfSequence, "out_of_sequence"),
        (Self::Duplicate, "duplicate"),
        (Self::InvalidRequest, "invalid_request"),
        (Self::AccessDenied, "access_denied"),
        (Self::NoRoute, "no_route"),
        (Self::LinkFull, "link_full"),
        (Self::Injected, "injected"),
    ];
}
