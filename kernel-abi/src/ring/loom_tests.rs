//! Every interleaving of the ring's two sides, and of a post with the move to ERR.
//!
//! loom also fails a test in which one side touches a slot without having acquired it.

use std::sync::Arc;

use loom::thread;

use super::{Consumer, Producer, anonymous};
use crate::rxe::RecvWqe;
use crate::state::StateCell;
use crate::verbs::QpState;

fn post(producer: &mut Producer<RecvWqe>, wr_id: u64) {
    while !producer.push(RecvWqe { wr_id, ..RecvWqe::default() }) {
        thread::yield_now();
    }
    producer.publish();
}

/// Sends three entries through a ring of `capacity`, collecting with `receive` until the last is in.
fn transfer(
    capacity: u32,
    expected: &'static [u64],
    receive: fn(&mut Consumer<RecvWqe>) -> Option<u64>,
) {
    loom::model(move || {
        let (mut producer, mut consumer) = anonymous(capacity, 0).unwrap();
        let poster = thread::spawn(move || (1..=3).for_each(|wr_id| post(&mut producer, wr_id)));
        let mut received = Vec::new();
        while received.last() != Some(&3) {
            match receive(&mut consumer) {
                Some(wr_id) => received.push(wr_id),
                None => thread::yield_now(),
            }
        }
        poster.join().unwrap();
        assert_eq!(received, expected);
    });
}

#[test]
fn loom_peeked_slots_are_reused_only_once_given_back() {
    transfer(1, &[1, 2, 3], |consumer| {
        let wr_id = consumer.peek(0)?.wr_id;
        consumer.advance(1);
        Some(wr_id)
    });
}

#[test]
fn loom_taken_slots_are_reused_only_once_given_back() {
    transfer(1, &[1, 2, 3], |consumer| {
        let mut wr_id = None;
        consumer.peek(0)?;
        consumer.take(1, |entry| wr_id = Some(entry.wr_id));
        wr_id
    });
}

#[test]
fn loom_entries_can_be_withdrawn_while_others_arrive() {
    transfer(3, &[1, 3], |consumer| {
        consumer.peek(0)?;
        consumer.retain(|entry| entry.wr_id != 2);
        let wr_id = consumer.get(0)?.wr_id;
        consumer.advance(1);
        Some(wr_id)
    });
}

#[test]
fn loom_a_receive_that_races_the_error_is_flushed() {
    [false, true].into_iter().for_each(receive_races_error);
}

fn receive_races_error(takes_lock: bool) {
    loom::model(move || {
        let (mut producer, mut consumer) = anonymous(1, 0).unwrap();
        let (state, lock) = (Arc::new(StateCell::default()), Arc::new(loom::sync::Mutex::new(())));
        if takes_lock {
            let lock = lock.clone();
            state.guard_receives(move || drop(lock.lock()));
        }
        let poster = thread::spawn({
            let state = state.clone();
            move || {
                let held = takes_lock.then(|| lock.lock());
                post(&mut producer, 1);
                drop(held);
                state.failed_after_post(takes_lock)
            }
        });
        state.set(QpState::Error);
        let flushed_by_device = consumer.refresh() == 1;
        assert!(poster.join().unwrap() || flushed_by_device);
    });
}
