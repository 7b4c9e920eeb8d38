//! Any bytes written to an rdma_cm channel that has a listener, and a route to it, on a real agent.

#![no_main]

use std::net::{Ipv4Addr, SocketAddr};
use std::os::fd::AsFd;
use std::sync::Arc;

use device::agent::{Notice, Session};
use device::cm::{Channel, Cm, Memory};
use device::port::Port;
use device::presence::Presence;
use device::sys::shared::Shared;
use kernel_abi::ucm::{self, command};
use rustix::event::{EventfdFlags, eventfd};
use zerocopy::IntoBytes;

/// Takes any address, but no more than the command has room for.
struct Sandbox {
    room: usize,
}

impl Memory for Sandbox {
    fn read(&mut self, address: u64, out: &mut [u8]) {
        assert_ne!(address, 0);
        out.fill(address as u8);
    }

    fn write(&mut self, address: u64, bytes: &[u8]) {
        assert!(address != 0 && bytes.len() <= self.room);
    }
}

libfuzzer_sys::fuzz_target!(init: ferroce_fuzz::start_agent(), |input: &[u8]| {
    let port = Port::of_this_launch().unwrap();
    let wake = eventfd(0, EventfdFlags::CLOEXEC).unwrap();
    let (_, presence) = Shared::<Presence>::create("fuzz").unwrap();
    let session = Arc::new(Session::open(&port, wake.as_fd(), presence.as_fd()).unwrap());
    let cm = Arc::new(Cm::new(session.clone(), port));
    let channel = Channel::new(cm.clone(), None).unwrap();
    prepare(&channel);
    for (control, bytes) in ferroce_fuzz::messages(input, 511).take(32) {
        match control.checked_sub(0x80) {
            Some(_) => drop(channel.run(bytes, &mut Sandbox { room: room_of(bytes) })),
            None => drop(run(&channel, u32::from(control % 32), bytes)),
        }
        while let Some(notice) = session.next_notice().unwrap() {
            if let Notice::Cm(notice) = notice {
                cm.handle(notice);
            }
        }
    }
});

fn room_of(command: &[u8]) -> usize {
    command.get(6..8).map_or(0, |out| u16::from_ne_bytes([out[0], out[1]]).into())
}

fn run(channel: &Channel, cmd: u32, body: &[u8]) -> std::io::Result<()> {
    let header = ucm::Header { cmd, _in: body.len() as u16, out: u16::MAX };
    channel.run(&[header.as_bytes(), body].concat(), &mut Sandbox { room: header.out.into() })
}

/// Identifier 0 is ready to connect to identifier 1, which listens.
fn prepare(channel: &Channel) {
    let must = |cmd, body: &[u8]| run(channel, cmd, body).unwrap();
    let addr = SocketAddr::from((Ipv4Addr::LOCALHOST, 7471)).into();
    let create = ucm::CreateId { response: 1, ps: ucm::space::TCP, ..Default::default() };
    must(command::CREATE_ID, create.as_bytes());
    must(command::CREATE_ID, create.as_bytes());
    must(command::BIND_IP, ucm::BindIp { response: 0, addr, id: 1 }.as_bytes());
    must(command::LISTEN, ucm::Listen { id: 1, backlog: 2 }.as_bytes());
    must(command::RESOLVE_IP, ucm::ResolveIp { dst_addr: addr, ..Default::default() }.as_bytes());
    must(command::RESOLVE_ROUTE, ucm::ResolveRoute::default().as_bytes());
}
