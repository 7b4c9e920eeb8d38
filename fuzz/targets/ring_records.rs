//! Any words in a shared ring, between honest writes and reads. No payload may lie outside it.

#![no_main]

// The ring is private to the device, so its module is compiled in, at a small size.
#[expect(dead_code)]
#[path = "../../device/src/link/shm/ring.rs"]
mod ring;

use std::convert::Infallible;
use std::sync::atomic::{self, Ordering::Relaxed};

use ring::{Place, Reader, Ring, SLOTS_BYTES, Writer};
use wire::Header;

const SLOTS: usize = 4;
const BULK_BYTES: usize = 1024;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    // SAFETY: a ring is all atomics, and starts as zeros.
    let ring: Ring = unsafe { std::mem::zeroed() };
    let (mut writer, mut reader) = (Writer::default(), Reader::default());
    let mut is_honest = true;
    let mut unread = std::collections::VecDeque::new();
    for (control, bytes) in ferroce_fuzz::messages(input, BULK_BYTES / 2) {
        match control % 4 {
            0 => {
                is_honest = false;
                let slot = &ring.slots[usize::from(control / 4) % SLOTS];
                for (word, value) in slot.0.iter().zip(bytes.as_chunks().0) {
                    word.store(u32::from_le_bytes(*value), Relaxed);
                }
            }
            1 => {
                is_honest = false;
                ring.consumed
                    .store(bytes.first_chunk().map_or(0, |b| u64::from_le_bytes(*b)), Relaxed);
                writer.refresh(&ring);
            }
            2 => {
                let Ok((header, payload)) = Header::parse(bytes) else { continue };
                let path = wire::Path::new(0.into(), 0.into());
                let fill = |place| {
                    assert_eq!(length_within_ring(place), payload.len());
                    Ok::<_, Infallible>(())
                };
                if writer.write(&ring, &header, 1, &path, payload.len(), fill).is_some() {
                    unread.push_back((header, payload.len()));
                }
            }
            _ if reader.has_record(&ring) => {
                reader.take_carried_ack(&ring);
                let mut packet = None;
                let _ = reader.read(&ring, None, |it| {
                    packet = Some((*it.header, length_within_ring(it.payload)));
                });
                assert!(!is_honest || packet == unread.pop_front());
                reader.release(&ring);
            }
            _ => assert!(!is_honest || unread.is_empty()),
        }
    }
});

fn length_within_ring(place: Place) -> usize {
    assert!(place.offset + place.length <= SLOTS_BYTES + BULK_BYTES);
    place.length
}
