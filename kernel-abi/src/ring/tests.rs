//! The ring against a model, under seeded random operations.

use std::collections::VecDeque;
use std::os::fd::AsFd;

use rustix::fs::{MemfdFlags, ftruncate, memfd_create};
use zerocopy::IntoBytes;

use super::{Consumer, Producer, SLOTS_OFFSET, Slot, SlotMut, anonymous};
use crate::Errno;
use crate::rxe::{Cqe, RecvWqe};
use crate::verbs::Sge;

const TAIL_BYTES: usize = size_of::<Sge>();

/// A ring whose entries are numbers, each repeated in its slot's tail, and what it should hold.
struct Subject {
    producer: Producer<RecvWqe>,
    consumer: Consumer<RecvWqe>,
    published: VecDeque<u64>,
    staged: Vec<u64>,
}

fn number(slot: Slot<RecvWqe>) -> u64 {
    assert_eq!(slot.tail[0].addr, !slot.wr_id, "an entry was parted from its tail");
    slot.wr_id
}

impl Subject {
    fn stage(&mut self, number: u64, valid: bool) {
        let full = self.published.len() + self.staged.len() == self.producer.capacity() as usize;
        let write = |slot: SlotMut<RecvWqe>| {
            (slot.entry.wr_id, slot.tail[0].addr) = (number, !number);
            if valid { Ok(()) } else { Err("invalid") }
        };
        match self.producer.stage("full", write) {
            Ok(()) => {
                assert!(valid && !full);
                self.staged.push(number);
            }
            Err(why) => assert_eq!(why, if full { "full" } else { "invalid" }),
        }
    }

    fn publish(&mut self) {
        self.producer.publish();
        self.published.extend(self.staged.drain(..));
    }

    fn resize(&mut self, entries: u32) {
        self.publish();
        let (mut producer, consumer) = anonymous(entries, TAIL_BYTES).unwrap();
        assert!(producer.capacity() >= entries);
        let moved = self.consumer.move_into(&mut producer);
        if self.published.len() <= producer.capacity() as usize {
            assert_eq!((moved, self.consumer.refresh()), (Ok(()), 0));
            (self.producer, self.consumer) = (producer, consumer);
        } else {
            assert_eq!((moved, producer.has_staged()), (Err(Errno::INVAL), false));
        }
    }

    fn drop_some(&mut self) {
        self.consumer.retain(|entry| entry.wr_id % 3 != 0);
        self.published.retain(|number| number % 3 != 0);
    }

    /// As the extended CQ does it, while entries come and QPs are destroyed.
    fn walk(&mut self, steps: u32, random: &mut fastrand::Rng) {
        let mut current = self.consumer.start_walk().map(number);
        for steps_left in (0..=steps).rev() {
            assert_eq!(current, self.published.front().copied());
            match random.u32(0..4) {
                0 => self.publish(),
                1 => self.drop_some(),
                _ => {}
            }
            self.published.pop_front_if(|front| Some(*front) == current);
            if steps_left > 0 {
                // SAFETY: only `retain` has come between.
                current = unsafe { self.consumer.step() }.map(number);
            }
        }
        self.consumer.advance(1);
    }

    fn step(&mut self, random: &mut fastrand::Rng) {
        let few = random.u32(0..6);
        let some_published = self.published.len().min(few as usize);
        match random.u32(0..100) {
            0..45 => self.stage(random.u64(..), random.u32(0..10) != 0),
            45..60 => self.publish(),
            60..63 => {
                self.producer.discard();
                self.staged.clear();
            }
            63..75 => assert_eq!(
                self.consumer.peek(few).map(number),
                self.published.get(few as usize).copied()
            ),
            75..78 => self.walk(few, random),
            78..82 => {
                assert_eq!(self.consumer.refresh() as usize, self.published.len());
                self.consumer.advance(few);
                self.published.drain(..some_published);
            }
            82..90 => {
                let mut taken = Vec::new();
                self.consumer.refresh();
                self.consumer.take(few, |entry| taken.push(entry.wr_id));
                assert!(self.published.drain(..some_published).eq(taken));
            }
            90..94 => self.drop_some(),
            94..98 => assert_eq!(
                self.producer.last_staged().map(|slot| slot.entry.wr_id),
                self.staged.last().copied()
            ),
            _ => self.resize(random.u32(1..40)),
        }
    }
}

#[test]
fn behaves_like_a_bounded_queue() {
    for seed in 0..200 {
        println!("seed {seed}");
        let mut random = fastrand::Rng::with_seed(seed);
        let (producer, consumer) = anonymous(random.u32(1..40), TAIL_BYTES).unwrap();
        let mut subject =
            Subject { producer, consumer, published: VecDeque::new(), staged: Vec::new() };
        (0..2000).for_each(|_| subject.step(&mut random));
    }
}

#[test]
fn a_mapped_ring_is_refused_unless_its_slots_fit() {
    let length = SLOTS_OFFSET + 8 * 64;
    let map = |log2_slot_size: u32, mask: u32| {
        let file = memfd_create("ring", MemfdFlags::CLOEXEC).unwrap();
        ftruncate(&file, length as u64).unwrap();
        rustix::io::write(&file, [log2_slot_size, mask].as_bytes()).unwrap();
        Consumer::<Cqe>::map(file.as_fd(), 0, length).map(|ring| ring.capacity())
    };
    assert_eq!(map(6, 7), Ok(7));
    for (log2_slot_size, mask) in [(6, 15), (7, 7), (5, 7), (6, 6), (64, 0), (6, u32::MAX)] {
        assert_eq!(map(log2_slot_size, mask), Err(Errno::PROTO), "{log2_slot_size}, {mask}");
    }
}
