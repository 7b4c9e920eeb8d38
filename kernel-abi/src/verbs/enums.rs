//! Enumerations. A value from a program is converted with `TryFrom`, which fails with `EINVAL`.

use crate::Errno;

macro_rules! c_enum {
    ($(#[$doc:meta])* $name:ident { $($variant:ident = $value:literal),+ $(,)? }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[repr(u32)]
        pub enum $name {
            $($variant = $value),+
        }

        impl TryFrom<u32> for $name {
            type Error = Errno;

            #[inline]
            fn try_from(value: u32) -> Result<Self, Errno> {
                match value {
                    $($value => Ok(Self::$variant),)+
                    _ => Err(Errno::INVAL),
                }
            }
        }
    };
}

c_enum! {
    /// `ibv_qp_type`, without the types that no back end has.
    QpType { Rc = 2, Uc = 3, Ud = 4, XrcSend = 9, XrcRecv = 10 }
}

c_enum! {
    /// `ibv_qp_state`.
    QpState { Reset = 0, Init = 1, Rtr = 2, Rts = 3, Sqd = 4, Sqe = 5, Error = 6 }
}

c_enum! {
    /// `ibv_wr_opcode`.
    WrOpcode {
        RdmaWrite = 0, RdmaWriteWithImm = 1, Send = 2, SendWithImm = 3, RdmaRead = 4,
        CompareSwap = 5, FetchAdd = 6, LocalInv = 7, BindMw = 8, SendWithInv = 9,
        Flush = 14, AtomicWrite = 15,
    }
}

c_enum! {
    /// `ibv_wc_opcode`.
    WcOpcode {
        Send = 0, RdmaWrite = 1, RdmaRead = 2, CompareSwap = 3, FetchAdd = 4, BindMw = 5,
        LocalInv = 6, Flush = 8, AtomicWrite = 9, Recv = 128, RecvRdmaWithImm = 129,
    }
}

c_enum! {
    /// `ibv_wc_status`.
    WcStatus {
        Success = 0, LocLenErr = 1, LocQpOpErr = 2, LocProtErr = 4, WrFlushErr = 5, MwBindErr = 6,
        BadRespErr = 7, LocAccessErr = 8, RemInvReqErr = 9, RemAccessErr = 10, RemOpErr = 11,
        RetryExcErr = 12, RnrRetryExcErr = 13, FatalErr = 19, GeneralErr = 21,
    }
}

c_enum! {
    /// `ibv_event_type`.
    EventType {
        CqErr = 0, QpFatal = 1, QpReqErr = 2, QpAccessErr = 3, CommEst = 4, SqDrained = 5,
        DeviceFatal = 8, PortActive = 9, PortErr = 10, SrqErr = 14, SrqLimitReached = 15,
        QpLastWqeReached = 16,
    }
}

c_enum! {
    /// `ibv_mw_type`.
    MwType { Type1 = 1, Type2 = 2 }
}

c_enum! {
    /// `ibv_advise_mr_advice`.
    Advice { Prefetch = 0, PrefetchWrite = 1, PrefetchNoFault = 2 }
}

c_enum! {
    /// `ibv_mtu`.
    Mtu { Bytes256 = 1, Bytes512 = 2, Bytes1024 = 3, Bytes2048 = 4, Bytes4096 = 5 }
}

impl Mtu {
    pub const fn bytes(self) -> u32 {
        128 << self as u32
    }
}
