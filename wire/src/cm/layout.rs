//! Where each field lies in a MAD. One description serves both reading and writing.

use std::net::Ipv6Addr;

use super::{Body, Message, Offer, Request, Subject, Transport, reason};
use crate::Path;

pub const MAD_LEN: usize = 256;
const HEADER_LEN: usize = 24;
/// Base version 1, the CM's class, class version 2, method Send.
const PREAMBLE: [u8; 4] = [1, 0x07, 2, 0x03];
const FIRST_ATTRIBUTE: u16 = 0x10;

/// What we tell a peer of our patience: 4.3 s, and 15 retries, like Linux.
const RESPONSE_TIMEOUT: u8 = 20;
const MAX_RETRIES: u8 = 15;
const PERMISSIVE_LID: u16 = 0xffff;
const RATE_10_GBPS: u8 = 3;
const TARGET_ACK_DELAY: u8 = 15;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ParseError {
    #[error("it is not a CM MAD of 256 bytes")]
    NotCm,
    #[error("CM attribute {0:#06x} is not served")]
    Attribute(u16),
}

impl Message {
    /// Private data beyond the capacity is cut off.
    pub fn encode(&self) -> [u8; MAD_LEN] {
        let mut mad = [0; MAD_LEN];
        let mut message = self.clone();
        let kind = std::mem::discriminant(&self.body);
        let index =
            BLANKS.iter().take_while(|blank| std::mem::discriminant(*blank) != kind).count();
        mad[..4].copy_from_slice(&PREAMBLE);
        mad[8..16].copy_from_slice(&self.transaction.to_be_bytes());
        mad[16..18].copy_from_slice(&(FIRST_ATTRIBUTE + index as u16).to_be_bytes());
        message.describe(&mut Fields { mad: &mut mad, writing: true });
        let room = &mut mad[MAD_LEN - self.body.private_capacity()..];
        room.iter_mut().zip(&self.private_data).for_each(|(byte, data)| *byte = *data);
        mad
    }

    pub fn parse(bytes: &[u8]) -> Result<Self, ParseError> {
        let mad = <[u8; MAD_LEN]>::try_from(bytes).ok().filter(|mad| mad.starts_with(&PREAMBLE));
        let mut mad = mad.ok_or(ParseError::NotCm)?;
        let attribute = u16::from_be_bytes([mad[16], mad[17]]);
        let body = BLANKS.get(usize::from(attribute.wrapping_sub(FIRST_ATTRIBUTE)));
        let body = *body.ok_or(ParseError::Attribute(attribute))?;
        let transaction = mad[8..16].iter().fold(0, |value, &byte| value << 8 | u64::from(byte));
        let private_data = mad[MAD_LEN - body.private_capacity()..].to_vec();
        let mut message = Self { transaction, sender: 0, recipient: 0, body, private_data };
        message.describe(&mut Fields { mad: &mut mad, writing: false });
        Ok(message)
    }

    fn describe(&mut self, fields: &mut Fields<'_>) {
        match self.body {
            Body::Request(_) | Body::Lookup { .. } => fields.at(0, 0, 32, &mut self.sender),
            Body::LookupReply { .. } => fields.at(0, 0, 32, &mut self.recipient),
            _ => {
                fields.at(0, 0, 32, &mut self.sender);
                fields.at(4, 0, 32, &mut self.recipient);
            }
        }
        match &mut self.body {
            Body::Request(request) => describe_request(request, fields),
            Body::Receipt { subject, service_timeout } => {
                fields.at(8, 0, 2, subject);
                fields.at(9, 0, 5, service_timeout);
            }
            Body::Reject { subject, reason, guid } => {
                fields.at(8, 0, 2, subject);
                fields.at(10, 0, 16, reason);
                if *reason == reason::TIMEOUT {
                    fields.fixed(9, 0, 7, size_of::<u64>() as u8);
                    fields.at(12, 0, 64, guid);
                }
            }
            Body::Reply { offer, xrc_qpn } => {
                fields.at(12, 0, 24, &mut offer.qpn);
                fields.at(16, 0, 24, xrc_qpn);
                fields.at(20, 0, 24, &mut offer.psn);
                fields.at(24, 0, 8, &mut offer.responder_resources);
                fields.at(25, 0, 8, &mut offer.initiator_depth);
                fields.fixed(26, 0, 5, TARGET_ACK_DELAY);
                fields.at(26, 7, 1, &mut offer.flow_control);
                fields.at(27, 0, 3, &mut offer.rnr_retry_count);
                fields.at(27, 3, 1, &mut offer.srq);
                fields.at(28, 0, 64, &mut offer.guid);
            }
            Body::ReadyToUse | Body::DisconnectReply => {}
            Body::DisconnectRequest { qpn } => fields.at(8, 0, 24, qpn),
            Body::Lookup { service, pkey } => {
                fields.at(4, 0, 16, pkey);
                fields.at(8, 0, 64, service);
            }
            Body::LookupReply { service, status, qpn, qkey } => {
                fields.at(4, 0, 8, status);
                fields.at(8, 0, 24, qpn);
                fields.at(12, 0, 64, service);
                fields.at(20, 0, 32, qkey);
            }
        }
    }
}

fn describe_request(request: &mut Request, fields: &mut Fields<'_>) {
    let Request { offer, path, .. } = request;
    let (mut kind, mut extended_kind): (u8, u8) = match request.transport {
        Transport::Rc => (0, 0),
        Transport::Uc => (1, 0),
        Transport::Other => (2, 0),
        Transport::Xrc => (3, 1),
    };
    fields.at(8, 0, 64, &mut request.service);
    fields.at(16, 0, 64, &mut offer.guid);
    fields.at(32, 0, 24, &mut offer.qpn);
    fields.at(35, 0, 8, &mut offer.responder_resources);
    fields.at(39, 0, 8, &mut offer.initiator_depth);
    fields.fixed(43, 0, 5, RESPONSE_TIMEOUT);
    fields.at(43, 5, 2, &mut kind);
    fields.at(43, 7, 1, &mut offer.flow_control);
    fields.at(44, 0, 24, &mut offer.psn);
    fields.fixed(47, 0, 5, RESPONSE_TIMEOUT);
    fields.at(47, 5, 3, &mut request.retry_count);
    fields.at(48, 0, 16, &mut request.pkey);
    fields.at(50, 0, 4, &mut request.mtu);
    fields.at(50, 5, 3, &mut offer.rnr_retry_count);
    fields.fixed(51, 0, 4, MAX_RETRIES);
    fields.at(51, 4, 1, &mut offer.srq);
    fields.at(51, 5, 3, &mut extended_kind);
    fields.fixed(52, 0, 16, PERMISSIVE_LID);
    fields.fixed(54, 0, 16, PERMISSIVE_LID);
    fields.at(56, 0, 128, &mut path.source);
    fields.at(72, 0, 128, &mut path.destination);
    fields.at(88, 0, 20, &mut path.flow_label);
    fields.fixed(91, 2, 6, RATE_10_GBPS);
    fields.at(92, 0, 8, &mut path.traffic_class);
    fields.at(93, 0, 8, &mut path.hop_limit);
    fields.at(95, 0, 5, &mut request.ack_timeout);
    request.transport = match (kind, extended_kind) {
        (0, _) => Transport::Rc,
        (1, _) => Transport::Uc,
        (3, 1) => Transport::Xrc,
        _ => Transport::Other,
    };
}

impl Body {
    /// Private data fills the end of a MAD.
    pub const fn private_capacity(&self) -> usize {
        match self {
            Self::Request(_) => 92,
            Self::Receipt { .. } => 222,
            Self::Reject { .. } => 148,
            Self::Reply { .. } => 196,
            Self::ReadyToUse | Self::DisconnectReply => 224,
            Self::DisconnectRequest { .. } => 220,
            Self::Lookup { .. } => 216,
            Self::LookupReply { .. } => 136,
        }
    }
}

const BLANK_OFFER: Offer = Offer {
    guid: 0,
    qpn: 0,
    psn: 0,
    responder_resources: 0,
    initiator_depth: 0,
    flow_control: false,
    rnr_retry_count: 0,
    srq: false,
};

/// One of each kind, in the order of their attribute numbers.
const BLANKS: [Body; 9] = [
    Body::Request(Request {
        service: 0,
        transport: Transport::Rc,
        offer: BLANK_OFFER,
        retry_count: 0,
        path: Path::new(Ipv6Addr::UNSPECIFIED, Ipv6Addr::UNSPECIFIED),
        pkey: 0,
        mtu: 0,
        ack_timeout: 0,
    }),
    Body::Receipt { subject: Subject::Other, service_timeout: 0 },
    Body::Reject { subject: Subject::Other, reason: 0, guid: 0 },
    Body::Reply { offer: BLANK_OFFER, xrc_qpn: 0 },
    Body::ReadyToUse,
    Body::DisconnectRequest { qpn: 0 },
    Body::DisconnectReply,
    Body::Lookup { service: 0, pkey: 0 },
    Body::LookupReply { service: 0, status: 0, qpn: 0, qkey: 0 },
];

struct Fields<'a> {
    mad: &'a mut [u8; MAD_LEN],
    writing: bool,
}

impl Fields<'_> {
    /// A field of `width` bits, which starts at that byte and bit after the MAD's header.
    fn at<T: Bits>(&mut self, byte: usize, bit: usize, width: usize, value: &mut T) {
        let bytes = &mut self.mad[HEADER_LEN + byte..][..(bit + width).div_ceil(8)];
        let (shift, mask) = (bytes.len() * 8 - bit - width, u128::MAX >> (128 - width));
        let found = bytes.iter().fold(0, |found, &byte| found << 8 | u128::from(byte));
        if self.writing {
            let merged = (found | (value.to_bits() & mask) << shift).to_be_bytes();
            bytes.copy_from_slice(&merged[merged.len() - bytes.len()..]);
        } else {
            *value = T::from_bits(found >> shift & mask);
        }
    }

    /// A field that we always send alike, and ignore on receipt.
    fn fixed(&mut self, byte: usize, bit: usize, width: usize, mut value: impl Bits) {
        self.at(byte, bit, width, &mut value);
    }
}

trait Bits: Copy {
    fn to_bits(self) -> u128;
    fn from_bits(bits: u128) -> Self;
}

macro_rules! bits {
    ($($type:ty: $from:expr, $to:expr;)*) => {$(
        impl Bits for $type {
            fn to_bits(self) -> u128 {
                $to(self)
            }

            fn from_bits(bits: u128) -> Self {
                $from(bits)
            }
        }
    )*};
}

bits! {
    u8: |bits| bits as u8, u128::from;
    u16: |bits| bits as u16, u128::from;
    u32: |bits| bits as u32, u128::from;
    u64: |bits| bits as u64, u128::from;
    bool: |bits| bits != 0, u128::from;
    Ipv6Addr: Ipv6Addr::from, u128::from;
    Subject: |bits| match bits {
        0 => Subject::Request,
        1 => Subject::Reply,
        _ => Subject::Other,
    }, |subject| subject as u128;
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reply_has_its_golden_bytes() {
        let offer = Offer {
            guid: 0x1122_3344_5566_7788,
            qpn: 0xabcdef,
            psn: 0x123456,
            responder_resources: 3,
            initiator_depth: 4,
            flow_control: true,
            rnr_retry_count: 5,
            srq: true,
        };
        let body = Body::Reply { offer, xrc_qpn: 0 };
        let mad = Message { transaction: 9, sender: 1, recipient: 2, body, private_data: vec![7] };
        let golden = b"\x01\x07\x02\x03\0\0\0\0\0\0\0\0\0\0\0\x09\0\x13\0\0\0\0\0\0\
            \0\0\0\x01\0\0\0\x02\0\0\0\0\xab\xcd\xef\0\0\0\0\0\x12\x34\x56\0\x03\x04\x79\xb0\
            \x11\x22\x33\x44\x55\x66\x77\x88\x07\0";
        assert_eq!(mad.encode()[..golden.len()], golden[..]);
    }

    #[test]
    fn what_was_parsed_survives_another_round() {
        for (attribute, fill) in (0x10..=0x18).flat_map(|kind| (0..=255).map(move |n| (kind, n))) {
            let mut mad: [u8; MAD_LEN] = std::array::from_fn(|at| (at * fill + fill) as u8);
            mad[..4].copy_from_slice(&PREAMBLE);
            mad[16..18].copy_from_slice(&[0, attribute]);
            let message = Message::parse(&mad).unwrap();
            assert_eq!(message.encode()[17], attribute);
            assert_eq!(Message::parse(&message.encode()), Ok(message));
            assert_eq!(Message::parse(&mad[..255]), Err(ParseError::NotCm));
            mad[17] = 0x19;
            assert_eq!(Message::parse(&mad), Err(ParseError::Attribute(0x19)));
        }
    }
}
