//! Requests that may have come just before their listener.
//!
//! perftest and others agree, over a first connection, to make a second on the same port. The client
//! then connects while the server listens anew, and counts on hardware being slow. So a port that
//! still has a connection gets a moment to find a listener; any other refuses at once.

use std::collections::VecDeque;

use transport::cm::Peer;
use wire::cm::Message;

const GRACE_NANOSECONDS: u64 = 500_000_000;
const MAX_HELD: usize = 4096;

#[derive(Default)]
pub struct EarlyRequests(VecDeque<(u64, Peer, Message)>);

impl EarlyRequests {
    /// False if there is no room.
    pub fn hold(&mut self, now: u64, peer: Peer, request: &Message) -> bool {
        let is_repeated = self.0.iter().any(|(_, from, held)| {
            (held.sender, from.path.destination) == (request.sender, peer.path.destination)
        });
        let is_added = !is_repeated && self.0.len() < MAX_HELD;
        self.0.extend(is_added.then(|| (now + GRACE_NANOSECONDS, peer, request.clone())));
        is_repeated || is_added
    }

    pub fn retain(&mut self, mut keep: impl FnMut(&Peer, &Message) -> bool) {
        self.0.retain(|(_, peer, request)| keep(peer, request));
    }

    pub fn deadline(&self) -> Option<u64> {
        self.0.front().map(|&(deadline, ..)| deadline)
    }

    pub fn next_expired(&mut self, now: u64) -> Option<(Peer, Message)> {
        let (_, peer, request) = self.0.pop_front_if(|(deadline, ..)| *deadline <= now)?;
        Some((peer, request))
    }
}
