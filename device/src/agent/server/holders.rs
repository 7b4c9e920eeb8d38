//! Counted references to a shared object, by who holds them.

use std::collections::BTreeMap;

use rustix::io::{Errno, Result};

pub struct Holders<K>(BTreeMap<K, u64>);

impl<K> Default for Holders<K> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<K: Copy + Ord> Holders<K> {
    pub fn add(&mut self, holder: K) {
        *self.0.entry(holder).or_default() += 1;
    }

    pub fn remove(&mut self, holder: K) -> Result<()> {
        match self.0.get_mut(&holder).ok_or(Errno::INVAL)? {
            1 => drop(self.0.remove(&holder)),
            count => *count -= 1,
        }
        Ok(())
    }

    /// Keeps the references of the holders that `keep` picks; says whether any is left.
    pub fn retain(&mut self, keep: impl Fn(K) -> bool) -> bool {
        self.0.retain(|&holder, _| keep(holder));
        !self.is_empty()
    }

    pub fn contains(&self, holder: K) -> bool {
        self.0.contains_key(&holder)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = K> {
        self.0.keys().copied()
    }
}
