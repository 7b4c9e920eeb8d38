//! Any bytes as packets: through the ICRC and the parser, into a queue pair with work under way.

#![no_main]

// The transport's simulation lends its host, and keeps some of it to itself.
#[expect(dead_code)]
#[path = "../../transport/tests/simulation/endpoint.rs"]
mod endpoint;
#[expect(dead_code)]
#[path = "../../transport/tests/simulation/model.rs"]
mod model;
#[path = "../../transport/tests/simulation/network.rs"]
mod network;
#[expect(dead_code)]
#[path = "../../transport/tests/simulation/pair.rs"]
mod pair;

use std::net::Ipv4Addr;
use std::time::{Duration, Instant};

use endpoint::{Endpoint, KEY};
use ferroce_transport::qp::{Attributes, QueuePair, State};
use wire::{Envelope, Header, Icrc, Path, Psn, Service, padding};

const REQUESTS: usize = 6;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((&seed, input)) = input.split_first() else { return };
    let service = [Service::Rc, Service::Uc, Service::Ud, Service::Xrc][usize::from(seed % 4)];
    let mut host = Endpoint::new(0, Psn::default());
    let (mut model, mut random) =
        (model::Model::new(&host.memory), fastrand::Rng::with_seed(seed.into()));
    host.posted = (0..REQUESTS).map(|_| model.invent(service, &mut random)).collect();
    host.receives = [Duration::ZERO; 3].into();
    let mut qp = QueuePair::new(Attributes { rnr_retry: 2, ..pair::attributes(service) });
    qp.enter(State::ReadyToSend, &mut host);

    let (epoch, mut key_was_shown) = (Instant::now(), false);
    for (control, packet) in ferroce_fuzz::messages(input, 511) {
        check_icrc(packet, control);
        host.now += Duration::from_micros(1 << (control % 20));
        host.outgoing.room_at = (control >= 0xe0).then_some(host.now);
        if let Ok((header, payload)) = Header::parse(packet) {
            check_round_trip(&header, payload);
            key_was_shown |= header.remote.key == KEY;
            host.payload = payload.into();
            qp.handle_packet(&header, payload.len() as u32, &mut host).ok();
        }
        qp.handle_time(epoch + host.now, &mut host);
        qp.transmit(&mut host);
    }
    assert!(key_was_shown || host.memory == model.memory);
    qp.enter(State::Error, &mut host);
    assert_eq!(host.completed.len(), REQUESTS);
});

fn check_icrc(packet: &[u8], id: u8) {
    let gid = Ipv4Addr::new(192, 0, 2, id).to_ipv6_mapped();
    let envelope = Envelope { path: Path::new(gid, gid), source_port: 1, packet_len: packet.len() };
    let (icrc, mut copy) = (Icrc::new(&envelope), packet.to_vec());
    icrc.verify(&mut copy, 0);
    assert_eq!(copy, packet);
    if Icrc::fits(packet.len()) {
        icrc.seal(&mut copy, u16::from(id) * 257);
        assert!(icrc.verify(&mut copy, 1));
    }
}

fn check_round_trip(header: &Header, payload: &[u8]) {
    let mut headers = [0; Header::MAX_LEN];
    let length = header.encode(payload.len(), &mut headers);
    let packet = [&headers[..length], payload, &[0; 3][..padding(payload.len())]].concat();
    assert_eq!(Header::parse(&packet), Ok((*header, payload)));
}
