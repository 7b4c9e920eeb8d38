//! The shared-memory ring and the wake-up protocol, compiled in at a small size: against a model on
//! one thread, and under loom on two.

mod against_a_model;
mod under_loom;

use wire::{Header, Opcode, Operation, Psn, Service};

/// Defines `empty_ring` beside the ring's module, over whichever atomics that has.
macro_rules! empty_ring {
    () => {
        fn empty_ring() -> ring::Ring {
            ring::Ring {
                latest_ack: Default::default(),
                wants_room: Default::default(),
                consumed: Default::default(),
                drops: Default::default(),
                slots: std::array::from_fn(|_| ring::Slot(Default::default())),
            }
        }
    };
}
use empty_ring;

const PATH: wire::Path = wire::Path::new(
    std::net::Ipv6Addr::LOCALHOST,
    std::net::Ipv6Addr::from_bits(0xff0e << 112 | 7),
);

fn send(service: Service, psn: u32) -> Header {
    Header::new(Opcode::only(service, Operation::Send), 0xffff, 0x1234, Psn::new(psn))
}
