//! Random work under random weather must do what the model does.

use std::time::Duration;

use fastrand::Rng;
use ferroce_transport::qp::{Attributes, Status, Work};
use wire::{Psn, Service};

use crate::endpoint::{Endpoint, Posted};
use crate::model::Model;
use crate::network::Weather;
use crate::pair::{self, Side};

fn for_each_seed(usual_count: u64, schedule: impl Fn(u64, &mut Rng) + std::panic::RefUnwindSafe) {
    let count = std::env::var("SCHEDULES").map_or(usual_count, |count| count.parse().unwrap());
    for seed in 0..count {
        let outcome = std::panic::catch_unwind(|| schedule(seed, &mut Rng::with_seed(!seed)));
        assert!(outcome.is_ok(), "the schedule with seed {seed} failed");
    }
}

fn random_weather(random: &mut Rng) -> Weather {
    let mut rate = || [0.0, 0.01, 0.05, 0.2][random.usize(..4)];
    let (loss, duplication, reordering, congestion) = (rate(), rate(), rate(), rate());
    Weather { loss, duplication, reordering, congestion, doomed: Vec::new() }
}

/// Half of the connections cross the end of the PSN space.
fn connect(attributes: Attributes, seed: u64, random: &mut Rng) -> [Side; 2] {
    let first_psn = Psn::new(if random.bool() { random.u32(..) } else { !random.u32(..100) });
    pair::connect(attributes, seed, first_psn)
}

/// Posts random requests on one side, and returns them with what they should do.
fn post(
    sides: &mut [Side; 2],
    from: usize,
    service: Service,
    random: &mut Rng,
) -> (Vec<Posted>, Model) {
    let mut model = Model::new(&sides[1 - from].host.memory);
    let invent = |_| {
        let posted = model.invent(service, &mut random.fork());
        model.execute(&posted);
        posted
    };
    let work: Vec<_> = (0..40).map(invent).collect();
    sides[from].host.posted = work.clone().into();
    sides[1 - from].host.receives = vec![Duration::ZERO; 2 * work.len()].into();
    (work, model)
}

fn assert_all_completed(initiator: &Endpoint, model: &Model) {
    assert_eq!(initiator.statuses(), vec![Status::Success; model.buffers.len()]);
    for (place, ((_, buffer), expected)) in
        initiator.completed.iter().zip(&model.buffers).enumerate()
    {
        assert!(buffer == expected, "request {place} brought back the wrong data");
    }
    assert_eq!(initiator.local_requests, model.local_requests);
}

fn reliable_schedule(service: Service, seed: u64, random: &mut Rng) {
    let attributes = Attributes {
        read_part_shift: random.u8(..6),
        max_reads: [1, 2, 16][random.usize(..3)],
        min_rnr_timer: random.u8(1..14),
        is_near: random.bool(),
        ..pair::attributes(service)
    };
    let mut sides = connect(attributes, seed, random);
    let models = [0, 1].map(|from| post(&mut sides, from, service, random).1);
    for Side { host, .. } in &mut sides {
        host.outgoing.weather = random_weather(random);
        host.window = [1, 3, 32, 256][random.usize(..4)];
        if random.u8(..3) == 0 {
            let mut time = Duration::ZERO;
            for receive in &mut host.receives {
                time += Duration::from_micros(random.u64(..300));
                *receive = time;
            }
        }
    }
    pair::run(&mut sides);
    for (from, model) in models.iter().enumerate() {
        let target = &sides[1 - from].host;
        assert_all_completed(&sides[from].host, model);
        assert!(target.memory == model.memory, "the target's memory is wrong");
        assert!(target.received == model.received, "the target received the wrong messages");
        assert_eq!(target.invalidated, model.invalidated);
        assert_eq!(target.events, []);
    }
}

#[test]
fn rc_runs_each_request_once_and_in_order() {
    for_each_seed(2000, |seed, random| reliable_schedule(Service::Rc, seed, random));
}

#[test]
fn xrc_does_so_across_the_processes_of_its_target() {
    for_each_seed(1000, |seed, random| reliable_schedule(Service::Xrc, seed, random));
}

/// Runs one side's random work, and returns it with its model and the two sides.
fn unreliable_schedule(
    seed: u64,
    weather: Weather,
    random: &mut Rng,
) -> (Vec<Posted>, Model, [Side; 2]) {
    let service = if seed.is_multiple_of(4) { Service::Ud } else { Service::Uc };
    let mut sides = connect(pair::attributes(service), seed, random);
    let (work, model) = post(&mut sides, 0, service, random);
    sides[0].host.outgoing.weather = weather;
    pair::run(&mut sides);
    assert_all_completed(&sides[0].host, &model);
    assert_eq!(sides[1].host.outgoing.lost, [], "the target must never answer");
    (work, model, sides)
}

#[test]
fn uc_and_ud_deliver_just_the_messages_that_lost_no_packet() {
    for_each_seed(1000, |seed, random| {
        let weather = Weather { duplication: 0.0, reordering: 0.0, ..random_weather(random) };
        let (work, all, [sender, target]) = unreliable_schedule(seed, weather, random);
        let mut whole = Model::new(&all.memory);
        let mut lost = &sender.host.outgoing.lost[..];
        for posted in work.iter().filter(|posted| posted.request.work != Work::Local) {
            let packets = lost.split_off(..posted.buffer.len().div_ceil(256).max(1)).unwrap();
            if !packets.contains(&true) {
                whole.execute(posted);
            }
        }
        assert!(lost.is_empty() && target.host.received == whole.received);
        assert!(sender.host.outgoing.lost.contains(&true) || target.host.memory == all.memory);
    });
}

#[test]
fn uc_and_ud_never_deliver_a_damaged_message() {
    for_each_seed(1000, |seed, random| {
        let (_, model, [_, target]) = unreliable_schedule(seed, random_weather(random), random);
        assert!(target.host.received.iter().all(|message| model.received.contains(message)));
    });
}
