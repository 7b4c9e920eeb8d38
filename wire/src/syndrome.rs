/// What an acknowledgement says (the first byte of the AETH).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Syndrome {
    #[default]
    Ack,
    /// No receive was posted; holds the 5-bit code of the time to wait.
    ReceiverNotReady(u8),
    Nak(Nak),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Nak {
    Sequence = 0,
    InvalidRequest = 1,
    RemoteAccess = 2,
    RemoteOperation = 3,
}

impl Syndrome {
    /// End-to-end credits are not offered.
    const ACK_WITHOUT_CREDITS: u8 = 0x1f;

    #[inline]
    pub fn to_byte(self) -> u8 {
        match self {
            Self::Ack => Self::ACK_WITHOUT_CREDITS,
            Self::ReceiverNotReady(timer) => 0x20 | timer & 0x1f,
            Self::Nak(code) => 0x60 | code as u8,
        }
    }

    #[inline]
    pub fn from_byte(byte: u8) -> Option<Self> {
        Some(match byte {
            0x00..=0x1f => Self::Ack,
            0x20..=0x3f => Self::ReceiverNotReady(byte & 0x1f),
            0x60 => Self::Nak(Nak::Sequence),
            0x61 => Self::Nak(Nak::InvalidRequest),
            0x62 => Self::Nak(Nak::RemoteAccess),
            0x63 => Self::Nak(Nak::RemoteOperation),
            _ => return None,
        })
    }
}
