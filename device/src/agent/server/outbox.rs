//! A socket that never makes the agent wait: what a client does not read stays here.

use std::collections::VecDeque;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::rc::Rc;

use rustix::event::epoll::{self, EventData, EventFlags};
use rustix::io::Errno;
use rustix::net::Shutdown;
use serde::Serialize;

use super::Source;
use crate::agent::socket::{Packet, is_errno};

/// A client that falls this many messages behind is dropped.
const MAX_WAITING: usize = 1 << 20;

pub struct Outbox {
    socket: OwnedFd,
    poller: Rc<OwnedFd>,
    token: EventData,
    waiting: VecDeque<(Packet, Vec<Rc<OwnedFd>>)>,
    awaits_room: bool,
}

impl Outbox {
    pub fn new(socket: OwnedFd, poller: &Rc<OwnedFd>, source: Source) -> io::Result<Self> {
        rustix::io::ioctl_fionbio(&socket, true)?;
        let token = source.token();
        epoll::add(poller, &socket, token, EventFlags::IN)?;
        Ok(Self {
            socket,
            poller: poller.clone(),
            token,
            waiting: VecDeque::new(),
            awaits_room: false,
        })
    }

    pub fn post(&mut self, message: &impl Serialize, descriptors: Vec<Rc<OwnedFd>>) {
        self.post_packet(Packet::new(message), descriptors);
    }

    pub fn post_packet(&mut self, packet: io::Result<Packet>, descriptors: Vec<Rc<OwnedFd>>) {
        match packet {
            Ok(packet) if self.waiting.len() < MAX_WAITING => {
                self.waiting.push_back((packet, descriptors));
                self.flush();
            }
            _ => self.hang_up(),
        }
    }

    pub fn flush(&mut self) {
        while let Some((packet, descriptors)) = self.waiting.front() {
            let descriptors: Vec<_> = descriptors.iter().map(|shared| shared.as_fd()).collect();
            match packet.send(self.socket.as_fd(), &descriptors) {
                Ok(()) => drop(self.waiting.pop_front()),
                Err(error) if is_errno(&error, Errno::AGAIN) => break,
                Err(_) => self.hang_up(),
            }
        }
        if self.awaits_room == self.waiting.is_empty() {
            self.awaits_room = !self.awaits_room;
            // While it owes us reading, a client's requests are not heard.
            let interest = if self.awaits_room { EventFlags::OUT } else { EventFlags::IN };
            if epoll::modify(&self.poller, &self.socket, self.token, interest).is_err() {
                self.hang_up();
            }
        }
    }

    /// The event loop sees the end of the stream, and removes the client.
    fn hang_up(&mut self) {
        self.waiting.clear();
        let _ = rustix::net::shutdown(&self.socket, Shutdown::Both);
    }
}

impl AsFd for Outbox {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}
