//! The lock of a queue, which also keeps a forked child out of its parent's rings.

use std::mem::ManuallyDrop;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use kernel_abi::backend::RING_LOST;
use kernel_abi::lock::{SpinGuard, SpinLock};

use super::refusal::{Refusal, require};
use crate::fork;

/// One comparison tells that a queue is this process's and how it is locked: one of the two
/// generations is the creator's, and the other is zero, which is never current.
pub struct QueueLock<T> {
    shared_in: AtomicU32,
    single_threaded_in: AtomicU32,
    queue: SpinLock<T>,
}

impl<T> QueueLock<T> {
    /// `single_threaded` is the program's promise that only one thread at a time uses the queue.
    pub fn new(queue: T, single_threaded: bool) -> Self {
        let generation_if =
            |condition| AtomicU32::new(if condition { fork::generation() } else { 0 });
        Self {
            shared_in: generation_if(!single_threaded),
            single_threaded_in: generation_if(single_threaded),
            queue: SpinLock::new(queue),
        }
    }

    #[inline(always)]
    pub fn is_shared(&self) -> bool {
        self.shared_in.load(Relaxed) == fork::generation()
    }

    #[inline(always)]
    pub fn is_usable(&self) -> bool {
        self.is_shared() || self.single_threaded_in.load(Relaxed) == fork::generation()
    }

    /// Returns when whoever holds the lock now has let go.
    pub fn wait_for_holder(&self) {
        if self.is_shared() {
            drop(self.queue.lock());
        }
    }

    /// `None` if this would have to wait, or be refused.
    #[inline(always)]
    pub fn try_lock(&self) -> Option<SpinGuard<'_, T>> {
        let generation = fork::generation();
        if self.shared_in.load(Relaxed) == generation {
            return self.queue.try_lock();
        }
        // SAFETY: by the program's promise, no other thread is inside.
        (self.single_threaded_in.load(Relaxed) == generation)
            .then(|| unsafe { self.queue.assume_held() })
    }

    #[inline(always)]
    pub fn lock(&self) -> Result<SpinGuard<'_, T>, Refusal> {
        if let Some(guard) = self.try_lock() {
            return Ok(guard);
        }
        require(self.is_shared(), Refusal::Unusable)?;
        std::hint::cold_path();
        Ok(self.queue.lock())
    }

    /// The queue, within a section that spans several calls. Dropping the inner guard ends it.
    ///
    /// # Safety
    /// This thread must have locked the queue and forgotten the guard, or have been refused the lock,
    /// which every other thread then is too.
    #[inline(always)]
    pub unsafe fn resume(&self) -> ManuallyDrop<SpinGuard<'_, T>> {
        // SAFETY: by the caller's guarantee.
        ManuallyDrop::new(unsafe { self.queue.assume_held() })
    }

    /// Runs a command that may replace the ring. If the ring is lost, the queue is closed for good.
    pub fn resize(
        &self,
        command: impl FnOnce(&mut T) -> kernel_abi::Result<()>,
    ) -> kernel_abi::Result<()> {
        let mut queue =
            self.lock().inspect_err(|why| tracing::warn!("{why}")).map_err(Refusal::errno)?;
        let result = command(&mut queue);
        if result == Err(RING_LOST) {
            self.shared_in.store(0, Relaxed);
            self.single_threaded_in.store(0, Relaxed);
        }
        result
    }
}
