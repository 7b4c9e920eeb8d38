//! Permits, as they lie in the presence page of the process that grants them.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicU32, AtomicU64, fence};

use kernel_abi::verbs::Access;
use zerocopy::{FromBytes, Immutable, IntoBytes, transmute};

pub const PLACES: usize = 64;
const WORDS: usize = size_of::<Permit>() / 8;

/// Lets one peer QP reach one region.
#[derive(Clone, Copy, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Permit {
    pub qpn: u32,
    pub peer_qpn: u32,
    pub key: u32,
    pub access: u32,
    pub iova: u64,
    pub length: u64,
    pub address: u64,
    /// A page that only the granting process has, and that each transfer touches first.
    pub gate: u64,
}

impl Permit {
    /// Where these bytes lie in the granting process, if the permit covers them.
    pub fn address_of(&self, iova: u64, length: u32, need: Access) -> Option<u64> {
        let offset = iova.checked_sub(self.iova)?;
        let is_within = offset.checked_add(length.into())? <= self.length;
        (is_within && Access::from_bits_retain(self.access).contains(need))
            .then(|| self.address.wrapping_add(offset))
    }
}

#[repr(C, align(128))]
pub struct Place {
    words: [AtomicU64; WORDS],
    /// A digest of the words, so that neither a torn permit nor garbage is believed. Zero is none.
    seal: AtomicU64,
    /// The process that is in the middle of a transfer, or zero.
    user: AtomicU32,
}

#[repr(C)]
pub struct Board(pub(super) [Place; PLACES]);

pub(super) fn place_of(qpn: u32, key: u32) -> usize {
    (qpn ^ key >> 8) as usize % PLACES
}

fn seal(words: [u64; WORDS]) -> u64 {
    const GOLDEN_RATIO: u64 = 0x9e37_79b9_7f4a_7c15;
    let mix = |digest: u64, word: u64| (digest.rotate_left(29) ^ word).wrapping_mul(GOLDEN_RATIO);
    words.into_iter().fold(GOLDEN_RATIO, mix) | 1
}

impl Place {
    fn read(&self) -> Option<Permit> {
        let sealed = self.seal.load(Acquire);
        let words = self.words.each_ref().map(|word| word.load(Relaxed));
        (sealed == seal(words)).then(|| transmute!(words))
    }

    pub(super) fn publish(&self, permit: Permit) {
        let words: [u64; WORDS] = transmute!(permit);
        self.words.iter().zip(words).for_each(|(to, word)| to.store(word, Relaxed));
        self.seal.store(seal(words), Release);
    }

    /// No new transfer starts. The fence pairs with the one in [`Board::with_permit`].
    pub(super) fn withdraw(&self) {
        self.seal.store(0, Relaxed);
        fence(SeqCst);
    }

    pub(super) fn user(&self) -> Option<u32> {
        Some(self.user.load(Acquire)).filter(|&pid| pid != 0)
    }
}

impl Board {
    pub fn find(&self, qpn: u32, key: u32) -> Option<Permit> {
        self.0[place_of(qpn, key)].read().filter(|permit| (permit.qpn, permit.key) == (qpn, key))
    }

    /// Runs `transfer` for process `pid`, unless the permit has been withdrawn. Whoever withdraws
    /// it meanwhile waits.
    pub fn with_permit<R>(
        &self,
        permit: Permit,
        pid: u32,
        transfer: impl FnOnce() -> R,
    ) -> Option<R> {
        let place = &self.0[place_of(permit.qpn, permit.key)];
        place.user.compare_exchange(0, pid, Relaxed, Relaxed).ok()?;
        fence(SeqCst);
        let result = (place.read() == Some(permit)).then(transfer);
        place.user.store(0, Release);
        result
    }
}
