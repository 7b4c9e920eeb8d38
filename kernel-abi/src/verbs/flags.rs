//! Flag sets.

use bitflags::bitflags;

use super::{QpType, WrOpcode};

bitflags! {
    /// `ibv_access_flags`.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Access: u32 {
        const LOCAL_WRITE = 1;
        const REMOTE_WRITE = 1 << 1;
        const REMOTE_READ = 1 << 2;
        const REMOTE_ATOMIC = 1 << 3;
        const MW_BIND = 1 << 4;
        const ZERO_BASED = 1 << 5;
        const ON_DEMAND = 1 << 6;
        const HUGETLB = 1 << 7;
        const FLUSH_GLOBAL = 1 << 8;
        const FLUSH_PERSISTENT = 1 << 9;
    }

    /// `ibv_send_flags`.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct SendFlags: u32 {
        const FENCE = 1;
        const SIGNALED = 1 << 1;
        const SOLICITED = 1 << 2;
        const INLINE = 1 << 3;
    }

    /// `ibv_wc_flags`.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct WcFlags: u32 {
        const GRH = 1;
        const WITH_IMM = 1 << 1;
        const WITH_INV = 1 << 3;
    }

    /// `ibv_qp_attr_mask`.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct QpAttrMask: u32 {
        const STATE = 1;
        const CUR_STATE = 1 << 1;
        const EN_SQD_ASYNC_NOTIFY = 1 << 2;
        const ACCESS_FLAGS = 1 << 3;
        const PKEY_INDEX = 1 << 4;
        const PORT = 1 << 5;
        const QKEY = 1 << 6;
        const AV = 1 << 7;
        const PATH_MTU = 1 << 8;
        const TIMEOUT = 1 << 9;
        const RETRY_CNT = 1 << 10;
        const RNR_RETRY = 1 << 11;
        const RQ_PSN = 1 << 12;
        const MAX_QP_RD_ATOMIC = 1 << 13;
        const ALT_PATH = 1 << 14;
        const MIN_RNR_TIMER = 1 << 15;
        const SQ_PSN = 1 << 16;
        const MAX_DEST_RD_ATOMIC = 1 << 17;
        const PATH_MIG_STATE = 1 << 18;
        const CAP = 1 << 19;
        const DEST_QPN = 1 << 20;
        const RATE_LIMIT = 1 << 25;
    }

    /// `ibv_device_cap_flags`, and above bit 31 those of `device_cap_flags_ex`.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct DeviceCaps: u64 {
        const BAD_PKEY_CNTR = 1 << 1;
        const BAD_QKEY_CNTR = 1 << 2;
        const UD_AV_PORT_ENFORCE = 1 << 6;
        const CURR_QP_STATE_MOD = 1 << 7;
        const PORT_ACTIVE_EVENT = 1 << 10;
        const SYS_IMAGE_GUID = 1 << 11;
        const RC_RNR_NAK_GEN = 1 << 12;
        const SRQ_RESIZE = 1 << 13;
        const MEM_WINDOW = 1 << 17;
        const XRC = 1 << 20;
        const MEM_MGT_EXTENSIONS = 1 << 21;
        const MEM_WINDOW_TYPE_2B = 1 << 24;
        const FLUSH_GLOBAL = 1 << 38;
        const FLUSH_PERSISTENT = 1 << 39;
        const ATOMIC_WRITE = 1 << 40;
    }

    /// `ibv_odp_transport_cap_bits`.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct OdpOps: u32 {
        const SEND = 1;
        const RECV = 1 << 1;
        const WRITE = 1 << 2;
        const READ = 1 << 3;
        const ATOMIC = 1 << 4;
        const SRQ_RECV = 1 << 5;
        const FLUSH = 1 << 6;
        const ATOMIC_WRITE = 1 << 7;
    }
}

/// A set of send operations, one bit for each [`WrOpcode`] value.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SendOps(u32);

impl SendOps {
    pub const fn of(opcodes: &[WrOpcode]) -> Self {
        match opcodes {
            [] => Self(0),
            [first, rest @ ..] => Self(1 << *first as u32 | Self::of(rest).0),
        }
    }

    /// Everything that the specification allows on a type of queue pair.
    pub const fn legal_on(qp_type: QpType) -> Self {
        use WrOpcode::*;
        let datagram = Self::of(&[Send, SendWithImm]).0;
        let connected = datagram | Self::of(&[RdmaWrite, RdmaWriteWithImm, LocalInv, BindMw]).0;
        let acknowledged =
            Self::of(&[RdmaRead, CompareSwap, FetchAdd, SendWithInv, Flush, AtomicWrite]);
        Self(match qp_type {
            QpType::Ud => datagram,
            QpType::Uc => connected,
            QpType::Rc | QpType::XrcSend => connected | acknowledged.0,
            QpType::XrcRecv => 0,
        })
    }

    pub const fn without(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }

    pub const fn intersection(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }

    /// Takes the opcode as a program gave it, which may be any number.
    #[inline]
    pub const fn contains(self, opcode: u32) -> bool {
        opcode < u32::BITS && self.0 >> opcode & 1 != 0
    }
}
