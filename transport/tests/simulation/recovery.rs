//! What a loss costs, and how a connection ends when nothing helps.

use std::time::Duration;

use ferroce_transport::qp::{Attributes, Event, State, Status};
use wire::{Operation, Psn, Service};

use crate::endpoint::Posted;
use crate::model::plain;
use crate::pair::{self, Side};

const ACK_TIMEOUT: Duration = Duration::from_nanos(4096 << 14);

fn run(attributes: Attributes, work: &[Posted], prepare: impl FnOnce(&mut [Side; 2])) -> [Side; 2] {
    let mut sides = pair::connect(attributes, 1, Psn::new(0xff_fffd));
    sides[0].host.posted = work.to_vec().into();
    sides[1].host.receives = vec![Duration::ZERO; work.len()].into();
    prepare(&mut sides);
    pair::run(&mut sides);
    sides
}

fn time_to_finish(work: &[Posted], prepare: impl FnOnce(&mut [Side; 2])) -> Duration {
    let [initiator, _] = run(pair::attributes(Service::Rc), work, prepare);
    assert_eq!(initiator.host.statuses(), vec![Status::Success; work.len()]);
    initiator.host.completed_at
}

#[test]
fn no_two_losses_wait_for_the_timeout() {
    use Operation::*;
    let singles = [(Send, 8), (Send, 1000), (Write, 1000), (Read, 8), (Read, 1000), (FetchAdd, 8)];
    let singles = singles.map(|(operation, length)| plain(operation, length));
    let packets: Vec<_> = (0..2).flat_map(|side| (0..16).map(move |nth| (side, nth))).collect();
    for work in singles.chunks(1).chain([&singles[..]]) {
        for (index, first) in packets.iter().enumerate() {
            for second in &packets[index..] {
                let time = time_to_finish(work, |sides| {
                    for &(side, nth) in [first, second] {
                        sides[side].host.outgoing.weather.doomed.push(nth);
                    }
                });
                let limit = Duration::from_micros(if first == second { 250 } else { 1000 });
                let request = work[0].request;
                assert!(time < limit, "{time:?} after losing {first:?}, {second:?} of {request:?}");
            }
        }
    }
}

#[test]
fn a_loss_in_a_stream_costs_a_few_round_trips() {
    for (operation, length) in [Operation::Write, Operation::Read]
        .into_iter()
        .flat_map(|operation| [(operation, 256), (operation, 16_384)])
    {
        let work = vec![plain(operation, length); (2 << 20) / length as usize];
        let clear = time_to_finish(&work, |_| {});
        for loss in [0.01, 0.05] {
            let sides = run(pair::attributes(Service::Rc), &work, |sides| {
                sides.iter_mut().for_each(|side| side.host.outgoing.weather.loss = loss);
            });
            assert_eq!(sides[0].host.statuses(), vec![Status::Success; work.len()]);
            let fates = sides.iter().flat_map(|side| &side.host.outgoing.lost);
            let cost =
                (sides[0].host.completed_at - clear) / fates.filter(|&&lost| lost).count() as u32;
            assert!(cost < 4 * crate::network::LATENCY, "{operation:?} of {length}: {cost:?}");
        }
    }
}

#[test]
fn total_loss_ends_after_the_retries() {
    for retry_count in [0, 1, 7] {
        let attributes = Attributes { retry_count, ..pair::attributes(Service::Rc) };
        let work = [plain(Operation::Send, 8), plain(Operation::Read, 8)];
        let [Side { host, .. }, _] =
            run(attributes, &work, |sides| sides[0].host.outgoing.weather.loss = 1.0);
        assert_eq!(host.statuses(), [Status::RetriesExceeded, Status::Flushed]);
        assert_eq!(host.completed_at, ACK_TIMEOUT * (u32::from(retry_count) + 1));
        assert_eq!(host.state, State::Error);
    }
}

#[test]
fn a_missing_receive_is_asked_for_as_often_as_allowed() {
    for rnr_retry in [0, 1, 6] {
        let attributes = Attributes { rnr_retry, ..pair::attributes(Service::Rc) };
        let work = [plain(Operation::Send, 8)];
        let [Side { host, .. }, _] = run(attributes, &work, |sides| sides[1].host.receives.clear());
        assert_eq!(host.statuses(), [Status::RnrRetriesExceeded]);
        assert_eq!(host.outgoing.lost.len(), usize::from(rnr_retry) + 1);
        assert!(host.completed_at > Duration::from_micros(640) * rnr_retry.into());
    }
    let late = 20 * ACK_TIMEOUT;
    let work = [plain(Operation::Send, 8)];
    let time = time_to_finish(&work, |sides| sides[1].host.receives = [late].into());
    assert!(time > late && time < late + Duration::from_millis(1));
}

#[test]
fn a_refused_access_changes_nothing_and_fails_both_sides() {
    use Operation::*;
    for (operation, length) in [(Write, 8), (Write, 1000), (Read, 1000), (FetchAdd, 8)] {
        let mut wrong_key = plain(operation, length);
        wrong_key.request.remote.key += 1;
        let mut past_the_end = plain(operation, length);
        past_the_end.request.remote.address =
            (crate::endpoint::MEMORY_LEN + 8) as u64 - u64::from(length);
        for refused in [wrong_key, past_the_end] {
            let (work, mut before) = ([plain(Read, 600), refused, plain(Write, 8)], Vec::new());
            let [initiator, target] = run(pair::attributes(Service::Rc), &work, |sides| {
                before = sides[1].host.memory.clone();
            });
            let statuses = [Status::Success, Status::RemoteAccess, Status::Flushed];
            assert_eq!(initiator.host.statuses(), statuses);
            assert_eq!([initiator.host.state, target.host.state], [State::Error; 2]);
            assert!(target.host.events.contains(&Event::AccessViolation));
            assert!(target.host.memory == before);
        }
    }
}
