//! Random writes, ACKs and reads, beside a queue that says what must come out.

#[allow(dead_code, clippy::duplicate_mod, reason = "each test has a ring of its own size")]
#[path = "../../src/link/shm/ring.rs"]
mod ring;

use std::collections::VecDeque;
use std::convert::Infallible;
use std::sync::atomic;

use ring::{Place, Reader, SLOTS_BYTES, Writer};
use wire::{Psn, Service};

use crate::{PATH, empty_ring, send};

const SLOTS: usize = 8;
const BULK_BYTES: usize = 2048;

empty_ring!();

#[derive(Debug, PartialEq)]
enum Item {
    Packet { service: Service, psn: u32, payload: Vec<u8> },
    Ack { qpn: u32, psn: u32 },
}

/// An ACK may be left out only for the next one, if that is for the same QP.
fn expect(unread: &mut VecDeque<Item>, found: Item) {
    while let Some(first) = unread.pop_front() {
        if first == found {
            return;
        }
        let is_superseded = matches!((&first, unread.front()),
            (Item::Ack { qpn, .. }, Some(Item::Ack { qpn: next, .. })) if qpn == next);
        assert!(is_superseded, "{found:?} came before {first:?}");
    }
    panic!("{found:?} was never written, or came twice");
}

#[test]
fn packets_and_acks_come_out_whole_and_in_order() {
    for seed in 0..200 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (ring, mut writer, mut reader) = (empty_ring(), Writer::default(), Reader::default());
        let mut bytes = vec![0; SLOTS_BYTES + BULK_BYTES];
        let range = |place: Place| place.offset..place.offset + place.length;
        let mut unread = VecDeque::new();
        let (mut written, mut refused) = (0, 0);
        for psn in 0..2000 {
            match random.u8(..8) {
                0..3 => {
                    let service = if random.bool() { Service::Rc } else { Service::Ud };
                    let most = if random.bool() { 128 } else { BULK_BYTES / 2 };
                    let payload: Vec<_> =
                        (0..random.usize(..=most)).map(|_| random.u8(..)).collect();
                    let fill = |place| {
                        bytes[range(place)].copy_from_slice(&payload);
                        Ok::<_, Infallible>(())
                    };
                    if writer
                        .write(&ring, &send(service, psn), 9, &PATH, payload.len(), fill)
                        .is_some()
                    {
                        unread.push_back(Item::Packet { service, psn, payload });
                        written += 1;
                    } else {
                        assert!(reader.has_record(&ring), "an empty ring refused a packet");
                        refused += 1;
                    }
                }
                3..5 => {
                    let qpn = random.u32(1..3);
                    if writer.acknowledge(&ring, qpn, Psn::new(psn)) {
                        unread.push_back(Item::Ack { qpn, psn });
                    }
                }
                _ => {
                    let has_record = reader.has_record(&ring);
                    let ack = match has_record {
                        true => reader.take_carried_ack(&ring),
                        false => reader.take_latest_ack(&ring),
                    };
                    if let Some(ack) = ack {
                        expect(&mut unread, Item::Ack { qpn: ack.qpn(), psn: ack.psn().get() });
                    }
                    if !has_record {
                        assert_eq!(unread, [], "seed {seed}");
                        continue;
                    }
                    let read = reader.read(&ring, None, |packet| {
                        let (service, psn) =
                            (packet.header.opcode.service(), packet.header.psn.get());
                        assert_eq!(packet.path, (service == Service::Ud).then_some(&PATH));
                        let payload = bytes[range(packet.payload)].to_vec();
                        expect(&mut unread, Item::Packet { service, psn, payload });
                    });
                    assert!(read.is_ok());
                    reader.release(&ring);
                }
            }
        }
        assert!(written > 100 && refused > 0, "seed {seed} never filled the ring");
    }
}
