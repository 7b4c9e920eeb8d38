//! Any bytes as CM messages: through the parser, into connections whose owners act at random.

#![no_main]

use std::net::Ipv6Addr;

use ferroce_transport::cm::{Action, Manager, Output, Peer};
use wire::Path;
use wire::cm::{Addresses, MAD_LEN, Message, Offer, reason};

const CONNECTIONS: u32 = 4;
const SECOND: u64 = 1_000_000_000;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let path = Path::new(Ipv6Addr::LOCALHOST, Ipv6Addr::LOCALHOST);
    let peer = Peer::sender_of(&path, 0xffff, Some(1));
    let (mut manager, mut now) = (Manager::default(), 0);
    for (control, bytes) in ferroce_fuzz::messages(input, MAD_LEN + 1) {
        let id = 1 + u32::from(control) % CONNECTIONS;
        let mut padded = bytes.to_vec();
        padded.resize(MAD_LEN, 0);
        assert!(bytes.len() >= MAD_LEN || Message::parse(bytes).is_err());
        let Ok(message) = Message::parse(&padded) else {
            match action(control >> 2) {
                Some(action) => drop(manager.act(now, id, action)),
                None => now += 5 * SECOND,
            }
            manager.handle_time(now);
            continue;
        };
        assert_eq!(Message::parse(&message.encode()).as_ref(), Ok(&message));
        Addresses::parse(&message.private_data);
        if control >= 0x80 && message.body.service().is_some() {
            manager.connect(now, (id, ()), peer, message.body, message.private_data).ok();
        } else if let Some(opening) = manager.receive(now, peer, message) {
            match manager.contains(id) {
                true => manager.refuse(peer, &opening, reason::NO_LISTENER),
                false => manager.admit((id, ()), peer, &opening),
            }
        }
    }

    // Whatever the peer said, a released connection ends.
    for id in 1..=CONNECTIONS {
        manager.act(now, id, Action::Release).ok();
    }
    while let Some(deadline) = manager.deadline() {
        manager.handle_time(deadline);
    }
    assert!(!manager.uses(peer.interface));
    while let Some(output) = manager.next_output() {
        if let Output::Send { message, .. } = output {
            Message::parse(&message.encode()).unwrap();
        }
    }
});

fn action(choice: u8) -> Option<Action> {
    let private_data = vec![7; usize::from(choice) * 4];
    Some(match choice % 8 {
        0 => Action::Accept { offer: Offer::default(), qkey: 1, private_data },
        1 => Action::Confirm,
        2 => Action::Reject { reason: reason::CONSUMER, private_data },
        3 => Action::AssumeEstablished,
        4 => Action::Disconnect,
        5 => Action::Release,
        6 => Action::Ignore,
        _ => return None,
    })
}
