//! A lock for the data path: one atomic swap to take, a plain store to release.

use std::cell::UnsafeCell;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::{AtomicBool, Ordering};

/// Spins before a waiter gives its core to the holder, who may have been preempted.
const SPINS_BEFORE_YIELD: u32 = 128;

/// Spins briefly, then yields. It is not fair and is not poisoned by a panic.
#[derive(Debug, Default)]
pub struct SpinLock<T> {
    held: AtomicBool,
    value: UnsafeCell<T>,
}

// SAFETY: the value is reached only through a guard, and there is one guard at a time.
unsafe impl<T: Send> Sync for SpinLock<T> {}

impl<T> SpinLock<T> {
    pub const fn new(value: T) -> Self {
        Self { held: AtomicBool::new(false), value: UnsafeCell::new(value) }
    }

    #[inline]
    pub fn lock(&self) -> SpinGuard<'_, T> {
        if self.held.swap(true, Ordering::Acquire) {
            acquire_contended(&self.held);
        }
        // SAFETY: this thread has just taken the lock.
        unsafe { self.assume_held() }
    }

    #[inline]
    pub fn try_lock(&self) -> Option<SpinGuard<'_, T>> {
        // SAFETY: the swap found the lock free, so this thread has taken it.
        (!self.held.swap(true, Ordering::Acquire)).then(|| unsafe { self.assume_held() })
    }

    /// A guard made without taking the lock.
    ///
    /// # Safety
    /// No other guard may exist while this one does: the caller either holds the lock through a
    /// guard that it forgot, or is the only thread that uses it.
    #[inline]
    pub unsafe fn assume_held(&self) -> SpinGuard<'_, T> {
        // SAFETY: the caller guarantees exclusive access.
        SpinGuard { held: &self.held, value: unsafe { &mut *self.value.get() } }
    }
}

#[cold]
fn acquire_contended(held: &AtomicBool) {
    let mut spins = 0;
    while held.load(Ordering::Relaxed) || held.swap(true, Ordering::Acquire) {
        if spins < SPINS_BEFORE_YIELD {
            spins += 1;
            std::hint::spin_loop();
        } else {
            std::thread::yield_now();
        }
    }
}

/// Releases its [`SpinLock`] when dropped.
#[must_use]
pub struct SpinGuard<'a, T> {
    held: &'a AtomicBool,
    value: &'a mut T,
}

impl<T> Deref for SpinGuard<'_, T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        self.value
    }
}

impl<T> DerefMut for SpinGuard<'_, T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut T {
        self.value
    }
}

impl<T> Drop for SpinGuard<'_, T> {
    #[inline]
    fn drop(&mut self) {
        self.held.store(false, Ordering::Release);
    }
}
