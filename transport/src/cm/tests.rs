//! Two hosts and a faulty network, in virtual time.

use std::collections::BTreeMap;
use std::net::Ipv6Addr;

use wire::Path;
use wire::cm::{Body, Message, Offer, Request, Transport, lookup_status, reason};

use super::{Action, ActionError, Event, Id, Manager, Output, Peer};

const SECOND: u64 = 1_000_000_000;
const CLIENT: usize = 0;
const SERVER: usize = 1;
const CLIENT_ID: Id = 77;
const SERVER_ID: Id = 88;
const CLIENT_QPN: u32 = 0x111;
const SERVER_QPN: u32 = 0x222;
const LOOKUP: Body = Body::Lookup { service: 1, pkey: 0xffff };

struct World {
    now: u64,
    hosts: [Manager<()>; 2],
    events: [Vec<Event>; 2],
    listening: bool,
    admitted: usize,
    /// By time of arrival.
    in_flight: BTreeMap<(u64, u64), (usize, Message)>,
    loss_percent: u8,
    random: fastrand::Rng,
}

fn peer_of(host: usize) -> Peer {
    let address = |host| Ipv6Addr::from(host as u128 + 10);
    Peer { path: Path::new(address(host), address(1 - host)), pkey: 0xffff, interface: Some(1) }
}

fn request(transport: Transport) -> Body {
    Body::Request(Request {
        service: 1,
        transport,
        offer: Offer { qpn: CLIENT_QPN, ..Offer::default() },
        retry_count: 7,
        path: peer_of(CLIENT).path,
        pkey: 0xffff,
        mtu: 3,
        ack_timeout: 17,
    })
}

fn acceptance(private_data: &[u8]) -> Action {
    let offer = Offer { qpn: SERVER_QPN, ..Offer::default() };
    Action::Accept { offer, qkey: 5, private_data: private_data.into() }
}

impl World {
    /// Packets are lost, and as often repeated, and overtake each other.
    fn opened_with(opening: Body, loss_percent: u8, seed: u64) -> Self {
        let (hosts, events, in_flight) = Default::default();
        let random = fastrand::Rng::with_seed(seed);
        let mut world = Self {
            now: 0,
            hosts,
            events,
            listening: true,
            admitted: 0,
            in_flight,
            loss_percent,
            random,
        };
        let client = &mut world.hosts[CLIENT];
        client.connect(0, (CLIENT_ID, ()), peer_of(CLIENT), opening, Vec::new()).unwrap();
        world
    }

    fn established(loss_percent: u8, seed: u64) -> Self {
        let mut world = Self::opened_with(request(Transport::Rc), loss_percent, seed);
        world.accept(b"");
        assert!(matches!(world.next_event(CLIENT), Event::Replied { .. }));
        world.act(CLIENT, Action::Confirm).unwrap();
        assert_eq!(world.next_event(SERVER), Event::Established);
        world
    }

    fn act(&mut self, host: usize, action: Action) -> Result<(), ActionError> {
        self.hosts[host].act(self.now, [CLIENT_ID, SERVER_ID][host], action)
    }

    fn accept(&mut self, private_data: &[u8]) {
        self.run_until(|world| world.admitted > 0);
        self.act(SERVER, acceptance(private_data)).unwrap();
    }

    fn next_event(&mut self, host: usize) -> Event {
        self.run_until(|world| !world.events[host].is_empty());
        self.events[host].remove(0)
    }

    /// Both owners go; then all must be forgotten, with no event unaccounted for.
    fn finish(mut self) {
        for host in [CLIENT, SERVER] {
            let _ = self.act(host, Action::Release);
        }
        while self.step() {}
        assert!(self.admitted <= 1, "a repeated request was taken for a new one");
        assert!(!self.hosts.iter().any(|host| host.uses(Some(1))));
        assert!(self.events.iter().flatten().all(|event| *event == Event::TimeWaitOver));
    }

    fn run_until(&mut self, done: impl Fn(&Self) -> bool) {
        while !done(self) {
            assert!(self.step(), "nothing more will happen");
        }
    }

    fn step(&mut self) -> bool {
        if self.collect_outputs() {
            return true;
        }
        let arrival = self.in_flight.keys().next().map(|&(time, _)| time);
        let timers = self.hosts.iter().filter_map(Manager::deadline);
        let Some(now) = timers.chain(arrival).min() else { return false };
        self.now = now;
        if arrival == Some(now) {
            let (_, (to, message)) = self.in_flight.pop_first().unwrap();
            match self.hosts[to].receive(now, peer_of(to), message) {
                Some(new) if self.listening => {
                    self.admitted += 1;
                    self.hosts[to].admit((SERVER_ID, ()), peer_of(to), &new);
                }
                Some(new) => self.hosts[to].refuse(peer_of(to), &new, reason::NO_LISTENER),
                None => {}
            }
        }
        self.hosts.iter_mut().for_each(|host| host.handle_time(now));
        true
    }

    fn collect_outputs(&mut self) -> bool {
        let next = |(host, manager): (_, &mut Manager<()>)| Some((host, manager.next_output()?));
        match self.hosts.iter_mut().enumerate().find_map(next) {
            None => return false,
            Some((host, Output::Event { event, .. })) => self.events[host].push(event),
            Some((host, Output::Send { message, .. })) => {
                let mut strikes = || usize::from(self.random.u8(..100) < self.loss_percent);
                for _ in 0..(1 - strikes()) * (1 + strikes()) {
                    let delay = self.random.u64(..=u64::from(self.loss_percent) * SECOND / 100);
                    let message = Message::parse(&message.encode()).unwrap();
                    let order = self.random.u64(..);
                    self.in_flight.insert((self.now + delay + 1, order), (1 - host, message));
                }
            }
        }
        true
    }
}

#[test]
fn a_connection_comes_and_goes_once_whatever_the_network_does() {
    for seed in 0..2000 {
        let mut world = World::established(15, seed);
        let (first, second) = if seed % 2 == 0 { (CLIENT, SERVER) } else { (SERVER, CLIENT) };
        world.act(first, Action::Disconnect).unwrap();
        if seed % 3 == 0 {
            world.act(second, Action::Disconnect).unwrap();
        }
        assert_eq!(world.next_event(second), Event::Disconnected { timed_out: false }, "{seed}");
        world.act(second, Action::Disconnect).unwrap();
        assert_eq!(world.next_event(first), Event::Disconnected { timed_out: false }, "{seed}");
        for host in [first, second] {
            assert_eq!(world.next_event(host), Event::TimeWaitOver);
        }
        world.finish();
    }
}

#[test]
fn an_owner_that_goes_leaves_its_peer_disconnected() {
    for (seed, gone) in (0..500).zip([CLIENT, SERVER].into_iter().cycle()) {
        let mut world = World::established(15, seed);
        world.act(gone, Action::Release).unwrap();
        assert_eq!(world.next_event(1 - gone), Event::Disconnected { timed_out: false });
        world.finish();
    }
}

#[test]
fn a_rejection_brings_its_private_data() {
    for seed in 0..500 {
        let mut world = World::opened_with(request(Transport::Rc), 15, seed);
        world.run_until(|world| world.admitted > 0);
        let rejection = |length| Action::Reject { reason: 28, private_data: vec![9; length] };
        assert_eq!(world.act(SERVER, rejection(149)), Err(ActionError::TooLong));
        world.act(SERVER, rejection(148)).unwrap();
        world.act(SERVER, Action::Release).unwrap();
        let expected = Event::Rejected { reason: 28, private_data: vec![9; 148] };
        assert_eq!(world.next_event(CLIENT), expected);
        world.finish();
    }
}

#[test]
fn no_listener_is_reported_at_once_and_silence_after_twenty_seconds() {
    let mut world = World::opened_with(request(Transport::Rc), 0, 0);
    world.listening = false;
    assert!(matches!(
        world.next_event(CLIENT),
        Event::Rejected { reason: reason::NO_LISTENER, .. }
    ));
    assert!(world.now < 10);

    for opening in [request(Transport::Rc), LOOKUP] {
        let mut world = World::opened_with(opening, 100, 0);
        assert_eq!((world.next_event(CLIENT), world.now), (Event::Unreachable, 20 * SECOND));
        world.finish();
    }
    let mut world = World::established(0, 0);
    world.loss_percent = 100;
    world.act(CLIENT, Action::Disconnect).unwrap();
    assert_eq!(world.next_event(CLIENT), Event::Disconnected { timed_out: true });
}

#[test]
fn a_slow_listener_is_waited_for_but_not_for_ever() {
    let mut world = World::opened_with(request(Transport::Xrc), 0, 0);
    world.run_until(|world| world.now > 300 * SECOND);
    world.accept(b"late");
    let Event::Replied { offer, private_data } = world.next_event(CLIENT) else { panic!() };
    assert_eq!((offer.qpn, &private_data[..5]), (SERVER_QPN, &b"late\0"[..]));

    let mut world = World::opened_with(request(Transport::Rc), 0, 0);
    assert_eq!((world.next_event(CLIENT), world.now), (Event::Unreachable, 900 * SECOND));
    assert!(matches!(world.next_event(SERVER), Event::Rejected { reason: reason::TIMEOUT, .. }));
    assert_eq!(world.act(SERVER, acceptance(b"")), Err(ActionError::WrongState));
    world.finish();
}

#[test]
fn an_ignored_request_comes_again() {
    let mut world = World::opened_with(request(Transport::Rc), 0, 0);
    world.run_until(|world| world.admitted == 1);
    world.act(SERVER, Action::Ignore).unwrap();
    world.act(SERVER, Action::Release).unwrap();
    world.run_until(|world| world.admitted == 2);
    assert_eq!(world.events, [[], []]);
}

#[test]
fn a_lookup_finds_the_qp() {
    for seed in 0..500 {
        let mut world = World::opened_with(LOOKUP, 15, seed);
        world.accept(&[3; 136]);
        let (status, private_data) = (lookup_status::FOUND, vec![3; 136]);
        let expected = Event::LookedUp { status, qpn: SERVER_QPN, qkey: 5, private_data };
        assert_eq!(world.next_event(CLIENT), expected);
        world.finish();
    }
}

#[test]
fn only_the_peer_can_end_a_connection() {
    let mut world = World::established(0, 0);
    let (body, private_data) = (Body::DisconnectRequest { qpn: SERVER_QPN }, Vec::new());
    let genuine =
        Message { transaction: 1, sender: CLIENT_ID, recipient: SERVER_ID, body, private_data };
    let (server, client) = (&mut world.hosts[SERVER], peer_of(SERVER));
    server.receive(0, client, Message { sender: 1, ..genuine.clone() });
    server.receive(0, peer_of(CLIENT), genuine.clone());
    server.receive(0, Peer { interface: None, ..client }, genuine.clone());
    while world.step() {}
    assert_eq!(world.events, [[], []]);
    world.hosts[SERVER].receive(world.now, client, genuine);
    assert_eq!(world.next_event(SERVER), Event::Disconnected { timed_out: false });
}
