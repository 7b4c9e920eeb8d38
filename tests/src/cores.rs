//! Turn-taking for tests that spin, so that they do not starve each other.

use std::cell::RefCell;
use std::rc::{Rc, Weak};
use std::sync::{Mutex, MutexGuard, PoisonError};

static CORES: Mutex<()> = Mutex::new(());

thread_local! {
    static HELD: RefCell<Weak<MutexGuard<'static, ()>>> = const { RefCell::new(Weak::new()) };
}

/// The right to keep two cores busy.
pub struct Cores {
    _turn: Rc<MutexGuard<'static, ()>>,
}

/// Waits until no other test is spinning. Pairs and guests call this themselves, and it nests.
#[must_use]
pub fn reserve_cores() -> Cores {
    HELD.with_borrow_mut(|held| {
        let lock = || Rc::new(CORES.lock().unwrap_or_else(PoisonError::into_inner));
        let turn = held.upgrade().unwrap_or_else(lock);
        *held = Rc::downgrade(&turn);
        Cores { _turn: turn }
    })
}
