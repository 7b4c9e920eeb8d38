//! The page that a process shows to its peers and to the agent.

use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};

use crossbeam_utils::CachePadded;

use crate::counters::{Counters, Totals};
use crate::link::direct::Board;
use crate::progress::Armed;
use crate::sys::shared::Shareable;

pub const MAX_LANES: usize = 8;

/// How soon a request in a process's rings would be served.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Attendance {
    /// Some thread is looking.
    AtOnce,
    AfterWakeUp,
    /// The program is running, so the helper may also have to wait for a core.
    AfterWakeUpAndTurn,
}

#[repr(C)]
pub struct Presence {
    /// Set while the helper sleeps and wants to be woken for a packet.
    pub armed: CachePadded<Armed>,
    /// An [`Attendance`].
    attendance: CachePadded<AtomicU32>,
    /// Tells capture files apart, so that a packet between two writers of one is recorded once.
    pub capture_id: AtomicU64,
    pub permits: Board,
    /// Counts the WRITEs that peers have placed by themselves.
    pub direct_writes: CachePadded<AtomicU32>,
    pub lanes: [Counters; MAX_LANES],
}

// SAFETY: it holds only atomic integers.
#[allow(unsafe_code)]
unsafe impl Shareable for Presence {}

impl Presence {
    #[inline]
    pub fn attendance(&self) -> Attendance {
        match self.attendance.load(Relaxed) {
            1 => Attendance::AfterWakeUp,
            2 => Attendance::AfterWakeUpAndTurn,
            _ => Attendance::AtOnce,
        }
    }

    pub fn set_attendance(&self, attendance: Attendance) {
        self.attendance.store(attendance as u32, Relaxed);
    }

    pub fn totals(&self) -> Totals {
        let mut sum = Totals::default();
        self.lanes.iter().for_each(|lane| sum += lane.totals());
        sum
    }
}
