//! Grants permits, and takes them back so that nothing lands afterwards.

use std::fs;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use super::permit::{PLACES, Place, place_of};
use super::process_vm::Gate;
use super::{Board, Permit};

/// A transfer takes microseconds; after this long its process may have been stopped or killed.
const SUSPICIOUS: Duration = Duration::from_millis(2);
/// For a process whose state cannot be read. No call stays in the kernel for this long.
const LONGEST_WAIT: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Issuer {
    state: Mutex<State>,
    has_issued: AtomicBool,
}

struct State {
    /// Our own copy: peers can write to the board.
    issued: [Option<Permit>; PLACES],
    gate: Option<Gate>,
}

impl Default for State {
    fn default() -> Self {
        Self { issued: [None; _], gate: None }
    }
}

impl Issuer {
    /// `permit.gate` is filled in here.
    pub fn issue(&self, board: &Board, permit: Permit) {
        let mut state = self.state.lock().unwrap_or_else(PoisonError::into_inner);
        let index = place_of(permit.qpn, permit.key);
        let place = &board.0[index];
        // A place that is in use is left alone: a permit is not worth waiting for.
        if place.user().is_some() {
            return;
        }
        state.revoke(board, index);
        state.gate = state.gate.take().or_else(Gate::open);
        if let Some(gate) = &state.gate {
            let permit = Permit { gate: gate.address(), ..permit };
            self.has_issued.store(true, Relaxed);
            state.issued[index] = Some(permit);
            place.publish(permit);
        }
    }

    /// Returns when no transfer uses the chosen permits, nor can. The caller holds, or has passed
    /// through, the lock of each lane that could issue them.
    pub fn revoke(&self, board: &Board, chosen: impl Fn(&Permit) -> bool) {
        if !self.has_issued.load(Relaxed) {
            return;
        }
        let mut state = self.state.lock().unwrap_or_else(PoisonError::into_inner);
        for index in 0..PLACES {
            if state.issued[index].as_ref().is_some_and(&chosen) {
                state.revoke(board, index);
            }
        }
        self.has_issued.store(state.issued.iter().any(Option::is_some), Relaxed);
    }
}

impl State {
    fn revoke(&mut self, board: &Board, index: usize) {
        if self.issued[index].take().is_some() {
            board.0[index].withdraw();
            self.wait_for_user(&board.0[index]);
        }
    }

    fn wait_for_user(&mut self, place: &Place) {
        let start = Instant::now();
        while let Some(pid) = place.user() {
            if start.elapsed() < SUSPICIOUS {
                std::thread::yield_now();
                continue;
            }
            // A call that has not begun now fails, and a halted process is not inside one.
            self.gate.take().into_iter().for_each(Gate::close_for_good);
            if is_halted(pid) || start.elapsed() > LONGEST_WAIT {
                return;
            }
            std::thread::sleep(SUSPICIOUS);
        }
    }
}

/// Whether the process is gone, or all its threads are stopped or dead.
fn is_halted(pid: u32) -> bool {
    let Ok(mut threads) = fs::read_dir(format!("/proc/{pid}/task")) else {
        return fs::exists("/proc/self/task").unwrap_or(false);
    };
    threads.all(|thread| {
        let status = thread.and_then(|thread| fs::read_to_string(thread.path().join("stat")));
        let state = |status: &str| status.rsplit_once(") ")?.1.chars().next();
        status.map_or(true, |status| matches!(state(&status), Some('T' | 't' | 'Z' | 'X')))
    })
}
