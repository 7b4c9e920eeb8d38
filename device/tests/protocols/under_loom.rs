//! Every interleaving of a writer and a reader that the memory model allows.

#[expect(dead_code)]
#[path = "../../src/progress/armed.rs"]
mod armed;
#[allow(dead_code, clippy::duplicate_mod, clippy::modulo_one, reason = "a ring of one slot")]
#[path = "../../src/link/shm/ring.rs"]
mod ring;

use std::convert::Infallible;
use std::sync::Arc;

use armed::Armed;
use loom::cell::UnsafeCell;
use loom::sync::atomic;
use loom::thread;
use ring::{Reader, Ring, Writer};
use wire::{Psn, Service};

use crate::{PATH, empty_ring, send};

const SLOTS: usize = 1;
const BULK_BYTES: usize = 256;

empty_ring!();

fn write(writer: &mut Writer, ring: &Ring, psn: u32, fill: impl FnOnce()) -> bool {
    let fill = |_| {
        fill();
        Ok::<_, Infallible>(())
    };
    writer.write(ring, &send(Service::Rc, psn), 9, &PATH, 8, fill).is_some()
}

/// Stands for the payload. loom fails the test if two accesses to it are not ordered.
struct Payload(UnsafeCell<()>);

// SAFETY: it holds nothing, and loom runs one thread at a time.
unsafe impl Sync for Payload {}

#[test]
fn loom_a_slot_is_never_read_and_written_at_once() {
    loom::model(|| {
        let shared = Arc::new((empty_ring(), Payload(UnsafeCell::new(()))));
        let theirs = shared.clone();
        let writer = thread::spawn(move || {
            let ((ring, payload), mut writer) = (&*theirs, Writer::default());
            for psn in 0..2 {
                while !write(&mut writer, ring, psn, || payload.0.with_mut(|_| ())) {
                    thread::yield_now();
                }
            }
        });
        let ((ring, payload), mut reader) = (&*shared, Reader::default());
        for psn in 0..2 {
            while !reader.has_record(ring) {
                thread::yield_now();
            }
            let mut found = None;
            assert!(reader.read(ring, None, |packet| found = Some(packet.header.psn)).is_ok());
            payload.0.with(|_| ());
            assert_eq!(found, Some(Psn::new(psn)));
            reader.release(ring);
        }
        writer.join().unwrap();
    });
}

#[test]
fn loom_an_ack_never_overtakes_the_packet_before_it() {
    loom::model(|| {
        let ring = Arc::new(empty_ring());
        let theirs = ring.clone();
        let writer = thread::spawn(move || {
            let mut writer = Writer::default();
            assert!(write(&mut writer, &theirs, 0, || ()));
            assert!(writer.acknowledge(&theirs, 1, Psn::new(1)));
        });
        assert!(Reader::default().take_latest_ack(&ring).is_none());
        writer.join().unwrap();
    });
}

#[test]
fn loom_a_helper_finds_the_work_or_is_kicked() {
    for is_ack in [false, true] {
        loom::model(move || {
            let shared = Arc::new((empty_ring(), Armed::default()));
            let theirs = shared.clone();
            let publisher = thread::spawn(move || {
                let ((ring, armed), mut writer) = (&*theirs, Writer::default());
                assert!(match is_ack {
                    true => writer.acknowledge(ring, 1, Psn::new(0)),
                    false => write(&mut writer, ring, 0, || ()),
                });
                armed.needs_kick_after_publishing()
            });
            let ((ring, armed), mut reader) = (&*shared, Reader::default());
            armed.arm();
            let found = reader.has_record(ring) || reader.take_latest_ack(ring).is_some();
            assert!(publisher.join().unwrap() || found);
        });
    }
}
