//! A lock that costs nothing while only one lane uses it, because that lane's own lock covers it.

#![allow(unsafe_code)]

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use kernel_abi::lock::{SpinGuard, SpinLock};

use crate::progress::Lanes;

pub struct LaneLock<T> {
    /// A bit for each lane that uses the value. It changes only within [`Self::with`].
    users: AtomicU32,
    outsiders: SpinLock<()>,
    value: SpinLock<T>,
}

impl<T> LaneLock<T> {
    pub fn new(value: T) -> Self {
        Self { users: AtomicU32::new(0), outsiders: SpinLock::new(()), value: SpinLock::new(value) }
    }

    #[inline(always)]
    pub fn users(&self) -> u32 {
        self.users.load(Relaxed)
    }

    /// Must come before the lane gets hold of this.
    pub fn add_user(&self, lanes: &Lanes, lane: u8) {
        self.with(lanes, |_| self.users.fetch_or(1 << lane, Relaxed));
    }

    /// For the engine of a user, which runs only under its lane's lock.
    #[inline(always)]
    pub fn lock_in_lane(&self) -> SpinGuard<'_, T> {
        if !self.users().is_power_of_two() {
            return self.value.lock();
        }
        // SAFETY: the caller's lane is the only user and is locked, and `with` touches the value only
        // with that lane locked too.
        unsafe { self.value.assume_held() }
    }

    /// For a thread that holds no lane's lock.
    pub fn with<R>(&self, lanes: &Lanes, run: impl FnOnce(&mut T) -> R) -> R {
        let _alone = self.outsiders.lock();
        let users = self.users();
        let sole_user = users.is_power_of_two().then(|| users.trailing_zeros() as u8);
        let _lane = sole_user.map(|lane| lanes.get(lane).hold());
        run(&mut self.value.lock())
    }
}
