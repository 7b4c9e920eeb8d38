//! Packets laid end to end, as the kernel's segmentation wants them: all of one length, except
//! that the last may be shorter.

use wire::{Envelope, Header, ICRC_LEN, Icrc};

/// The most that one IPv4 datagram carries.
const MAX_LEN: usize = 65_507;
/// Older kernels take no more segments in a datagram.
pub const MAX_SEGMENTS: usize = 64;

/// How many packets from the middle of a message, with this much payload each, fill a batch.
#[inline]
pub fn packets_per_batch(payload_len: usize) -> u32 {
    const BTH_AND_XRCETH: usize = 16;
    (MAX_LEN / (BTH_AND_XRCETH + payload_len + ICRC_LEN)).min(MAX_SEGMENTS) as u32
}

pub struct Batch {
    buffer: Box<[u8]>,
    len: usize,
    packets: usize,
    /// Of the first packet.
    segment_len: usize,
}

impl Batch {
    pub fn new() -> Self {
        Self { buffer: vec![0; MAX_LEN].into(), len: 0, packets: 0, segment_len: 0 }
    }

    #[inline]
    pub fn packets(&self) -> usize {
        self.packets
    }

    #[inline]
    pub fn segment_len(&self) -> usize {
        self.segment_len
    }

    /// Whether a packet of this length may follow those that are here.
    #[inline]
    pub fn admits(&self, packet_len: usize) -> bool {
        packet_len <= self.segment_len
            && self.len == self.packets * self.segment_len
            && self.len + packet_len <= MAX_LEN
    }

    /// Adds a packet, unless `fill` fails. The kernel numbers the segments of a datagram from an
    /// unconnected socket 0, 1, 2…, so a packet's place is its IPv4 ID.
    #[inline]
    pub fn push<E>(
        &mut self,
        icrc: Icrc,
        header: &Header,
        payload_len: usize,
        fill: impl FnOnce(&mut [u8]) -> Result<(), E>,
    ) -> Result<&mut [u8], E> {
        let packet_len = wire::packet_len(header.opcode, payload_len);
        let packet = &mut self.buffer[self.len..][..packet_len];
        // The last word before the ICRC holds any padding.
        packet[packet_len - ICRC_LEN - 4..][..4].fill(0);
        let header_len = header.encode(payload_len, packet);
        fill(&mut packet[header_len..][..payload_len])?;
        icrc.seal(packet, self.packets as u16);
        if self.packets == 0 {
            self.segment_len = packet_len;
        }
        self.packets += 1;
        self.len += packet_len;
        Ok(packet)
    }

    #[inline]
    pub fn bytes(&self) -> &[u8] {
        &self.buffer[..self.len]
    }

    /// The packets, sealed again to travel one by one.
    pub fn singly(&mut self, envelope: Envelope) -> impl Iterator<Item = &[u8]> {
        self.buffer[..self.len].chunks_mut(self.segment_len).map(move |packet| {
            Icrc::new(&Envelope { packet_len: packet.len(), ..envelope }).seal(packet, 0);
            &*packet
        })
    }

    #[inline]
    pub fn clear(&mut self) {
        (self.len, self.packets) = (0, 0);
    }
}
