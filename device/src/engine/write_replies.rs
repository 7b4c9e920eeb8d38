//! Learns that a program's requests are answered by plain WRITEs, for which it spins on its memory.
//!
//! Only the helper could place such a reply, and it must first take a core from a program that spins.
//! So the poll that completes the request waits a moment for the reply, and places it itself.

use std::sync::atomic::Ordering::Relaxed;

use crate::presence::{Attendance, Presence};
use crate::progress::Backoff;

/// A request may be two posts, such as data and then a flag.
const MOST_POSTS: u32 = 2;

#[derive(Default)]
pub struct WriteReplies {
    /// Since anything last arrived.
    posts: u32,
    is_expected: bool,
    has_waiter: bool,
    direct_writes: u32,
    backoff: Backoff,
}

impl WriteReplies {
    #[inline]
    pub fn is_due(&self) -> bool {
        self.is_expected && self.has_request()
    }

    #[inline]
    fn has_request(&self) -> bool {
        (1..=MOST_POSTS).contains(&self.posts)
    }

    #[inline]
    pub fn note_post(&mut self) {
        self.posts = self.posts.wrapping_add(1);
    }

    /// The program has a receive to react to, and must not be kept from it.
    #[inline]
    pub fn note_receive(&mut self) {
        (self.posts, self.has_waiter) = (0, false);
    }

    /// Says whether the WRITE was due, and a polling thread was there for it.
    pub fn note_write(&mut self, by_poller: bool) -> bool {
        let is_met = self.is_due() && (by_poller || self.has_waiter);
        if is_met {
            self.backoff.note_success();
        } else if !self.is_expected && !by_poller && self.has_request() {
            self.is_expected = self.backoff.is_due();
        }
        self.note_receive();
        is_met
    }

    /// A peer's own placement is slower than a polling thread's, so it too is reason to wait.
    pub fn note_direct_writes(&mut self, own: &Presence) {
        let count = own.direct_writes.load(Relaxed);
        if std::mem::replace(&mut self.direct_writes, count) != count {
            self.note_write(false);
        }
    }

    /// Says whether there is still a reply to wait for.
    pub fn wait(&mut self, own: &Presence) -> bool {
        self.has_waiter = self.is_due();
        if self.has_waiter && own.attendance() != Attendance::AtOnce {
            own.set_attendance(Attendance::AtOnce);
        }
        self.note_direct_writes(own);
        self.has_waiter
    }

    pub fn give_up(&mut self) {
        (self.is_expected, self.has_waiter) = (false, false);
        self.backoff.note_failure();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn exchange(replies: &mut WriteReplies, posts: u32, by_poller: bool) -> bool {
        (0..posts).for_each(|_| replies.note_post());
        let waits = replies.is_due();
        replies.note_write(by_poller);
        waits
    }

    #[test]
    fn only_replies_that_needed_the_helper_are_waited_for() {
        let mut replies = WriteReplies::default();
        assert!((0..9).all(|_| !exchange(&mut replies, 1, true)), "the program polls anyway");
        assert!((0..9).all(|_| !exchange(&mut replies, 0, false)), "it asks nothing");
        assert!((0..9).all(|_| !exchange(&mut replies, 9, false)), "it streams");
        assert!(!exchange(&mut replies, 1, false));
        assert!((0..9).all(|_| exchange(&mut replies, 1, true)));
        replies.note_post();
        replies.note_receive();
        assert!(!replies.is_due());
    }

    #[test]
    fn replies_that_come_late_are_rarely_waited_for() {
        let mut replies = WriteReplies::default();
        let waits_in_vain = |_: &u32| {
            replies.note_post();
            let waits = replies.is_due();
            if waits {
                replies.give_up();
            }
            replies.note_write(false);
            waits
        };
        assert!((5..20).contains(&(0..2000).filter(waits_in_vain).count()));
    }
}
