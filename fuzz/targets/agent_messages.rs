//! Any bytes and descriptors on two connections to a real agent, which must keep serving others.

#![no_main]

use std::io::IoSlice;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use device::agent::Request;
use device::presence::Presence;
use device::sys::shared::Shared;
use rustix::event::{EventfdFlags, eventfd};
use rustix::net::{
    self, AddressFamily, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage, SendFlags, Shutdown,
    SocketAddrUnix, SocketType,
};

/// The tag of a message, then `Request::Attach` with no name and no options.
const ATTACH: &[u8] = &[0, 2, 0, 0, 0, 0];

libfuzzer_sys::fuzz_target!(init: ferroce_fuzz::start_agent(), |input: &[u8]| {
    let wake = eventfd(0, EventfdFlags::CLOEXEC).unwrap();
    let (_, presence) = Shared::<Presence>::create("fuzz").unwrap();
    let descriptors = [wake.as_fd(), presence.as_fd(), presence.as_fd()];
    let clients = [connect(), connect()];
    send(&clients[0], ATTACH, &descriptors[..2]);
    assert!(receive(&clients[0]).starts_with(&[0, 0]), "the agent refused to attach a client");
    let messages = ferroce_fuzz::messages(input, 255).take(32);
    for (control, message) in messages.filter(|(_, message)| !names_a_file(message)) {
        let count = usize::from(control >> 1 & 3);
        send(&clients[usize::from(control & 1)], message, &descriptors[..count]);
    }
    for client in clients {
        net::shutdown(&client, Shutdown::Write).unwrap();
        while !receive(&client).is_empty() {}
    }
    device::agent::port_counters().unwrap();
});

/// The agent would write a capture to it.
fn names_a_file(message: &[u8]) -> bool {
    let request = postcard::from_bytes(message.get(1..).unwrap_or_default());
    matches!(request, Ok(Request::Attach(launch)) if launch.capture.is_some())
}

fn connect() -> OwnedFd {
    let socket = net::socket(AddressFamily::UNIX, SocketType::SEQPACKET, None).unwrap();
    let name = format!("ferroce/{}", rustix::process::geteuid().as_raw());
    net::connect(&socket, &SocketAddrUnix::new_abstract_name(name.as_bytes()).unwrap()).unwrap();
    assert!(!receive(&socket).is_empty(), "no greeting");
    socket
}

/// The agent may have hung up already.
fn send(socket: &OwnedFd, message: &[u8], descriptors: &[BorrowedFd<'_>]) {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(3))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(descriptors));
    net::sendmsg(socket, &[IoSlice::new(message)], &mut control, SendFlags::NOSIGNAL).ok();
}

fn receive(socket: &OwnedFd) -> Vec<u8> {
    let mut answer = [0; 64];
    let received = rustix::io::retry_on_intr(|| net::recv(socket, &mut answer, RecvFlags::empty()));
    answer[..received.map_or(0, |(length, _)| length)].into()
}
