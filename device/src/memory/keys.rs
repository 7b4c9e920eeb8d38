//! The table of a process's regions and windows.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};

use crossbeam_utils::CachePadded;

use super::grant::Grant;
use super::region::{Backing, Region};
use super::window::Window;

pub const MAX_REGIONS: usize = 1 << 20;
pub const MAX_WINDOWS: usize = 1 << 20;
pub(super) const CACHE_SLOTS: usize = 512;

/// A new region or window. The key serves as lkey and rkey; the handle is its upper 24 bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Key {
    pub handle: u32,
    pub key: u32,
}

pub(super) fn handle_of(key: u32) -> u32 {
    key >> 8
}

#[inline]
pub(super) fn cache_slot(key: u32) -> usize {
    handle_of(key) as usize % CACHE_SLOTS
}

/// What revoked keys stood for. A lane may still be copying: pass through the lock of every lane,
/// and only then drop this and tell the program.
#[must_use]
pub struct Retired {
    pub(super) _backings: Vec<Backing>,
}

/// PDs are told apart by numbers that are unique in the process.
#[derive(Default)]
pub struct Keys {
    /// Advances whenever a key loses anything, which makes every cached grant stale.
    epoch: CachePadded<AtomicU64>,
    table: Mutex<Table>,
}

impl Keys {
    /// Whether a region or a window keeps this PD from being destroyed.
    pub fn uses_pd(&self, pd: u32) -> bool {
        self.table().pd_users.contains_key(&pd)
    }

    /// Removes every region and window of the chosen PDs, as closing a context does.
    pub fn remove_pds(&self, chosen: impl Fn(u32) -> bool) -> Retired {
        let mut guard = self.table();
        let table = &mut *guard;
        let windows: Vec<_> = table.windows.extract_if(|_, window| chosen(window.pd)).collect();
        let regions: Vec<_> =
            table.regions.extract_if(|_, region| chosen(region.grant.pd)).collect();
        for (_, window) in &windows {
            table.release_key(window.key, window.pd);
        }
        for (_, region) in &regions {
            table.release_key(region.key, region.grant.pd);
        }
        table.windows_of_qp.retain(|(_, handle)| table.windows.contains_key(handle));
        self.revoke_cached(table);
        Retired { _backings: regions.into_iter().map(|(_, region)| region.backing).collect() }
    }

    #[inline]
    pub(super) fn epoch(&self) -> u64 {
        self.epoch.load(Ordering::Acquire)
    }

    /// Takes the table to show that it is locked, so no cache can refill from before the change.
    pub(super) fn revoke_cached(&self, _locked: &mut Table) {
        self.epoch.fetch_add(1, Ordering::AcqRel);
    }

    pub(super) fn grant(&self, key: u32) -> Option<Grant> {
        let table = self.table();
        if let Some(region) = table.region(key) {
            return Some(region.grant);
        }
        let window = table.windows.get(&handle_of(key)).filter(|window| window.key == key)?;
        window.bound.map(|bound| bound.grant)
    }

    pub(super) fn table(&self) -> MutexGuard<'_, Table> {
        self.table.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[derive(Default)]
pub(super) struct Table {
    pub regions: HashMap<u32, Region>,
    pub windows: HashMap<u32, Window>,
    /// The QP number and handle of each bound window of type 2.
    pub windows_of_qp: std::collections::HashSet<(u32, u32)>,
    pd_users: HashMap<u32, u32>,
    slot_users: HashMap<usize, u32>,
    /// Keys are a counter under a keyed hash, so one tells nothing about the next.
    secret: RandomState,
    draws: u64,
}

impl Table {
    pub fn region(&self, key: u32) -> Option<&Region> {
        self.regions.get(&handle_of(key)).filter(|region| region.key == key)
    }

    /// Draws a key with an unused handle, and counts a user of `pd`.
    pub fn claim_key(&mut self, pd: u32) -> Key {
        let uncrowded = self.slot_users.len() < CACHE_SLOTS * 3 / 4;
        loop {
            self.draws += 1;
            let key = self.secret.hash_one(self.draws) as u32;
            let handle = handle_of(key);
            // Programs use keys of all zeros or all ones to mean "none".
            let unfit = handle == 0
                || handle == handle_of(u32::MAX)
                || self.regions.contains_key(&handle)
                || self.windows.contains_key(&handle)
                || uncrowded && self.slot_users.contains_key(&cache_slot(key));
            if !unfit {
                self.count_key(key, pd);
                return Key { handle, key };
            }
        }
    }

    pub fn count_key(&mut self, key: u32, pd: u32) {
        *self.slot_users.entry(cache_slot(key)).or_default() += 1;
        *self.pd_users.entry(pd).or_default() += 1;
    }

    pub fn release_key(&mut self, key: u32, pd: u32) {
        count_down(&mut self.slot_users, cache_slot(key));
        count_down(&mut self.pd_users, pd);
    }
}

fn count_down<K: std::hash::Hash + Eq>(counts: &mut HashMap<K, u32>, of: K) {
    match counts.get_mut(&of) {
        Some(count) if *count > 1 => *count -= 1,
        _ => drop(counts.remove(&of)),
    }
}
