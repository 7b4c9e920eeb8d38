//! The protocol of one ring: one writer, one reader, and no trust between them.
//!
//! A record is a slot, whose first word announces it, so that a small packet crosses in one cache
//! line. A larger payload lies in the bulk area.

use crossbeam_utils::CachePadded;
use wire::{Header, Opcode, Path, Psn, Service};

use super::atomic::Ordering::{Acquire, Relaxed, Release};
use super::atomic::{AtomicU32, AtomicU64};
use super::{BULK_BYTES, SLOTS};

const SLOT_WORDS: usize = 32;
pub const SLOTS_BYTES: usize = 4 * SLOT_WORDS * SLOTS;
const CACHE_LINE: u32 = 64;

// The words of a slot. The packet's headers follow, then a datagram's path, and a bulk position.
const SEQUENCE: usize = 0;
const DESCRIPTION: usize = 1;
const SOURCE_QPN: usize = 2;
const ACK: usize = 3;
const HEADERS: usize = 5;

// The description word.
const LENGTH: u32 = 0xff_ffff;
const HAS_PACKET: u32 = 1 << 24;
const IN_BULK: u32 = 1 << 25;
const LOST: u32 = 1 << 26;
const CORRUPT: u32 = 1 << 27;
const IN_STREAM: u32 = 1 << 28;

#[repr(C, align(128))]
pub struct Slot(pub [AtomicU32; SLOT_WORDS]);

#[repr(C)]
pub struct Ring {
    /// The writer's latest [`Ack`]. The reader looks only now and then, which keeps the line in
    /// the writer's cache; normally the next record brings the same ACK first.
    pub latest_ack: CachePadded<AtomicU64>,
    /// The writer waits for the reader to consume.
    pub wants_room: CachePadded<AtomicU32>,
    /// The reader's [`Position`].
    pub consumed: CachePadded<AtomicU64>,
    /// How many packets the reader dropped.
    pub drops: CachePadded<AtomicU32>,
    pub slots: [Slot; SLOTS],
}

impl Ring {
    /// The slot of the record that follows `mark`.
    #[inline(always)]
    pub fn slot(&self, mark: u32) -> &Slot {
        &self.slots[mark as usize % SLOTS]
    }
}

/// A plain ACK in one word. Never zero, as no QP has number 0.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Ack(u64);

impl Ack {
    pub fn qpn(self) -> u32 {
        self.0 as u32 & 0xff_ffff
    }

    pub fn psn(self) -> Psn {
        Psn::new((self.0 >> 24) as u32)
    }

    /// The top bits count ACKs, so that two alike are still told apart.
    fn successor(self, qpn: u32, psn: Psn) -> Self {
        Self(((self.0 >> 48) + 1) << 48 | u64::from(psn.get()) << 24 | u64::from(qpn))
    }
}

/// Slots and bulk bytes since the start; both wrap.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
struct Position {
    slots: u32,
    bytes: u32,
}

/// Where a payload lies. It is within the ring, whatever the other side wrote.
#[derive(Clone, Copy)]
pub struct Place {
    /// From the first slot; the bulk area follows the last.
    pub offset: usize,
    pub length: usize,
}

impl Place {
    #[inline(always)]
    fn in_slot(slot: usize, word: usize, length: usize) -> Self {
        Self { offset: 4 * (slot * SLOT_WORDS + word), length }
    }

    #[inline(always)]
    fn in_bulk(end: u32, length: usize) -> Self {
        let start = end.wrapping_sub((length as u32).next_multiple_of(CACHE_LINE));
        Self { offset: SLOTS_BYTES + start as usize % BULK_BYTES, length }
    }
}

pub struct Packet<'a> {
    pub header: &'a Header,
    pub source_qpn: u32,
    /// A datagram has one; a connected QP knows its own.
    pub path: Option<&'a Path>,
    pub payload: Place,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Damage {
    /// Stands for a packet that `--fault` dropped, so that both ends know of the loss.
    Lost,
    /// Stands for a packet that `--fault` corrupted.
    Corrupt,
    Malformed,
}

#[derive(Default)]
pub struct Writer {
    produced: Position,
    /// The reader's position when last looked at.
    consumed: Position,
    ack: Ack,
    /// No record has carried `ack` yet.
    ack_waits: bool,
    /// The next packet is one of many, and nobody waits for it alone.
    pub is_in_stream: bool,
}

impl Writer {
    /// The count of records written, for [`Self::has_consumed`].
    #[inline]
    pub fn mark(&self) -> u32 {
        self.produced.slots
    }

    /// Looks at the reader's position, and returns it as a mark.
    #[inline(never)]
    pub fn refresh(&mut self, ring: &Ring) -> u32 {
        let word = ring.consumed.load(Acquire);
        let seen = Position { slots: word as u32, bytes: (word >> 32) as u32 };
        let is_possible = self.produced.slots.wrapping_sub(seen.slots) <= SLOTS as u32
            && self.produced.bytes.wrapping_sub(seen.bytes) <= BULK_BYTES as u32;
        if is_possible {
            self.consumed = seen;
        }
        self.consumed.slots
    }

    /// Whether the records before `mark` had been consumed at the last [`Self::refresh`].
    pub fn has_consumed(&self, mark: u32) -> bool {
        let unread = self.produced.slots.wrapping_sub(self.consumed.slots);
        self.produced.slots.wrapping_sub(mark) >= unread
    }

    #[inline]
    pub fn ack_waits(&self) -> bool {
        self.ack_waits
    }

    /// Where the next payload in the bulk area will start, if it fits before the end.
    #[inline]
    pub fn next_in_bulk(&self) -> usize {
        Place::in_bulk(self.produced.bytes, 0).offset
    }

    /// Whether a packet with this much payload would surely fit.
    pub fn has_room(&mut self, ring: &Ring, length: usize) -> bool {
        self.reserve(ring, self.bulk_end(length))
    }

    /// Writes a packet, whose payload `fill` supplies. `None` means that the ring is full.
    #[inline(always)]
    pub fn write<E>(
        &mut self,
        ring: &Ring,
        header: &Header,
        source_qpn: u32,
        path: &Path,
        length: usize,
        fill: impl FnOnce(Place) -> Result<(), E>,
    ) -> Option<Result<(), E>> {
        let path = (header.opcode.service() == Service::Ud).then_some(path);
        let path_words = if path.is_some() { PATH_WORDS } else { 0 };
        let fixed_words = HEADERS + header.opcode.header_len() / 4 + path_words;
        let in_bulk = length > 4 * (SLOT_WORDS - fixed_words);
        let end = if in_bulk { self.bulk_end(length) } else { self.produced.bytes };
        if !self.reserve(ring, end) {
            return None;
        }
        let slot = self.produced.slots as usize % SLOTS;
        let payload = match in_bulk {
            true => Place::in_bulk(end, length),
            false => Place::in_slot(slot, fixed_words, length),
        };
        // The payload first: the reader polls the slot, whose line should change in one burst.
        if let Err(error) = fill(payload) {
            return Some(Err(error));
        }
        let words = &ring.slots[slot].0;
        let mut next = HEADERS;
        let mut put = |word| {
            words[next % SLOT_WORDS].store(word, Relaxed);
            next += 1;
        };
        header.encode_words(length, &mut put);
        let mut description =
            length as u32 | HAS_PACKET | if self.is_in_stream { IN_STREAM } else { 0 };
        if let Some(path) = path {
            encode_path(path).into_iter().for_each(&mut put);
        }
        if in_bulk {
            put(end);
            description |= IN_BULK;
        }
        words[SOURCE_QPN].store(source_qpn, Relaxed);
        self.produced.bytes = end;
        self.publish(words, description);
        Some(Ok(()))
    }

    /// Writes a record without a packet. It carries the waiting ACK, as every record does.
    pub fn write_bare(&mut self, ring: &Ring, damage: Option<Damage>) -> bool {
        let fits = self.reserve(ring, self.produced.bytes);
        if fits {
            let description = match damage {
                None => 0,
                Some(Damage::Lost) => LOST,
                Some(Damage::Corrupt | Damage::Malformed) => CORRUPT,
            };
            self.publish(&ring.slot(self.produced.slots).0, description);
        }
        fits
    }

    /// Publishes an ACK without a record, unless another QP's is in the way and the ring is full.
    #[inline(always)]
    pub fn acknowledge(&mut self, ring: &Ring, qpn: u32, psn: Psn) -> bool {
        if self.ack_waits && self.ack.qpn() != qpn && !self.write_bare(ring, None) {
            return false;
        }
        self.ack = self.ack.successor(qpn, psn);
        self.ack_waits = true;
        ring.latest_ack.store(self.ack.0, Release);
        true
    }

    #[inline]
    fn bulk_end(&self, length: usize) -> u32 {
        let (start, size) = (self.produced.bytes, (length as u32).next_multiple_of(CACHE_LINE));
        let before_wrap = BULK_BYTES as u32 - start % BULK_BYTES as u32;
        start.wrapping_add(if size > before_wrap { before_wrap + size } else { size })
    }

    #[inline(always)]
    fn reserve(&mut self, ring: &Ring, bulk_end: u32) -> bool {
        let fits = |writer: &Self| {
            writer.produced.slots.wrapping_sub(writer.consumed.slots) < SLOTS as u32
                && bulk_end.wrapping_sub(writer.consumed.bytes) <= BULK_BYTES as u32
        };
        fits(self) || {
            self.refresh(ring);
            fits(self)
        }
    }

    #[inline(always)]
    fn publish(&mut self, words: &[AtomicU32; SLOT_WORDS], description: u32) {
        words[DESCRIPTION].store(description, Relaxed);
        words[ACK].store(self.ack.0 as u32, Relaxed);
        words[ACK + 1].store((self.ack.0 >> 32) as u32, Relaxed);
        self.ack_waits = false;
        self.produced.slots = self.produced.slots.wrapping_add(1);
        words[SEQUENCE].store(self.produced.slots, Release);
    }
}

#[derive(Default)]
pub struct Reader {
    consumed: Position,
    seen_ack: Ack,
    drops: u32,
}

impl Reader {
    /// The count of records read.
    #[inline]
    pub fn mark(&self) -> u32 {
        self.consumed.slots
    }

    #[inline]
    pub fn has_record(&self, ring: &Ring) -> bool {
        self.slot(ring)[SEQUENCE].load(Acquire) == self.consumed.slots.wrapping_add(1)
    }

    /// The ACK that comes before the next record's packet, unless it was taken already.
    /// Only after [`Self::has_record`].
    #[inline(always)]
    pub fn take_carried_ack(&mut self, ring: &Ring) -> Option<Ack> {
        let [low, high] = [ACK, ACK + 1].map(|word| self.slot(ring)[word].load(Relaxed));
        self.take_ack(Ack(u64::from(high) << 32 | u64::from(low)))
    }

    /// The ACK that follows all records, if there is a new one and they have all been read.
    pub fn take_latest_ack(&mut self, ring: &Ring) -> Option<Ack> {
        let ack = Ack(ring.latest_ack.load(Acquire));
        if self.has_record(ring) { None } else { self.take_ack(ack) }
    }

    /// See [`Writer::is_in_stream`]. Only after [`Self::has_record`].
    #[inline]
    pub fn is_in_stream(&self, ring: &Ring) -> bool {
        self.slot(ring)[DESCRIPTION].load(Relaxed) & IN_STREAM != 0
    }

    /// The opcode byte of the next record, if it holds a packet. Only after [`Self::has_record`].
    #[inline]
    pub fn next_opcode(&self, ring: &Ring) -> u8 {
        (self.slot(ring)[HEADERS].load(Relaxed) >> 24) as u8
    }

    /// The QP that the next record's packet is for. Only after [`Self::has_record`].
    pub fn next_destination(&self, ring: &Ring) -> Option<u32> {
        let words = self.slot(ring);
        let has_packet = words[DESCRIPTION].load(Relaxed) & HAS_PACKET != 0;
        has_packet.then(|| words[HEADERS + 1].load(Relaxed) & 0xff_ffff)
    }

    /// Hands the next record's packet, if it has one, to `take`; its payload stays valid until
    /// [`Self::release`]. A caller that has `known` the opcode gets code for that alone.
    /// Only after [`Self::has_record`].
    #[inline(always)]
    pub fn read(
        &mut self,
        ring: &Ring,
        known: Option<Opcode>,
        take: impl FnOnce(Packet<'_>),
    ) -> Result<(), Damage> {
        let slot = self.consumed.slots as usize % SLOTS;
        let words = &ring.slots[slot].0;
        self.consumed.slots = self.consumed.slots.wrapping_add(1);
        let description = words[DESCRIPTION].load(Relaxed);
        if description & HAS_PACKET == 0 {
            return match description {
                0 => Ok(()),
                LOST => Err(Damage::Lost),
                CORRUPT => Err(Damage::Corrupt),
                _ => Err(Damage::Malformed),
            };
        }
        let mut word = HEADERS;
        let mut next = || {
            word += 1;
            words[(word - 1) % SLOT_WORDS].load(Relaxed)
        };
        let first = next();
        let opcode = known.or(Opcode::from_byte((first >> 24) as u8)).ok_or(Damage::Malformed)?;
        let mut header = Header::new(opcode, 0, 0, Psn::default());
        header.read_words(first, || Some(next())).map_err(|_| Damage::Malformed)?;
        let datagram_path;
        let mut path = None;
        if opcode.service() == Service::Ud {
            datagram_path = decode_path(&mut next);
            path = Some(&datagram_path);
        }
        let length = (description & LENGTH) as usize;
        let (payload, end) = if description & IN_BULK != 0 {
            self.consumed.bytes = next();
            (Place::in_bulk(self.consumed.bytes, length), SLOTS_BYTES + BULK_BYTES)
        } else {
            (Place::in_slot(slot, word, length), Place::in_slot(slot + 1, 0, 0).offset)
        };
        if payload.offset + length > end {
            return Err(Damage::Malformed);
        }
        take(Packet {
            header: &header,
            source_qpn: words[SOURCE_QPN].load(Relaxed),
            path,
            payload,
        });
        Ok(())
    }

    /// Gives the writer back all that has been read.
    #[inline]
    pub fn release(&self, ring: &Ring) {
        let Position { slots, bytes } = self.consumed;
        ring.consumed.store(u64::from(bytes) << 32 | u64::from(slots), Release);
    }

    pub fn report_drop(&mut self, ring: &Ring) {
        self.drops = self.drops.wrapping_add(1);
        ring.drops.store(self.drops, Relaxed);
    }

    #[inline]
    fn take_ack(&mut self, ack: Ack) -> Option<Ack> {
        (std::mem::replace(&mut self.seen_ack, ack) != ack).then_some(ack)
    }

    #[inline]
    fn slot<'a>(&self, ring: &'a Ring) -> &'a [AtomicU32; SLOT_WORDS] {
        &ring.slot(self.consumed.slots).0
    }
}

const PATH_WORDS: usize = 10;

fn encode_path(path: &Path) -> [u32; PATH_WORDS] {
    let addresses = [path.source.to_bits(), path.destination.to_bits()];
    std::array::from_fn(|word| match word {
        0..8 => (addresses[word / 4] >> (32 * (word % 4))) as u32,
        8 => path.flow_label,
        _ => u32::from(path.traffic_class) << 8 | u32::from(path.hop_limit),
    })
}

fn decode_path(mut next: impl FnMut() -> u32) -> Path {
    let mut address = || (0..4).fold(0, |bits, word| bits | u128::from(next()) << (32 * word));
    let (source, destination) = (address().into(), address().into());
    let (flow_label, [.., traffic_class, hop_limit]) = (next(), next().to_be_bytes());
    Path { source, destination, flow_label, traffic_class, hop_limit }
}
