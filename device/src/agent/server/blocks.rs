//! Who owns which block of QP numbers.

use std::collections::BTreeMap;

use crate::agent::Endpoint;
use crate::agent::table::XRC_BLOCKS;

const LAST: u16 = *XRC_BLOCKS.start() - 1;

/// Blocks go round from a random start, so that a stale packet rarely finds a new QP.
pub struct Blocks {
    owners: BTreeMap<u16, Endpoint>,
    next: u16,
}

impl Blocks {
    pub fn new() -> Self {
        Self { owners: BTreeMap::new(), next: fastrand::u16(1..=LAST) }
    }

    pub fn claim(&mut self, owner: Endpoint) -> Option<u16> {
        let mut round = (self.next..=LAST).chain(1..self.next);
        let block = round.find(|block| !self.owners.contains_key(block))?;
        self.owners.insert(block, owner);
        self.next = block + 1;
        Some(block)
    }

    pub fn owner(&self, block: u16) -> Option<Endpoint> {
        self.owners.get(&block).copied()
    }

    pub fn iter(&self) -> impl Iterator<Item = (u16, Endpoint)> {
        self.owners.iter().map(|(&block, &owner)| (block, owner))
    }

    pub fn forget(&mut self, process: u32) {
        self.owners.retain(|_, owner| owner.process != process);
    }
}

#[test]
fn a_freed_block_is_the_last_to_be_reused() {
    let mut blocks = Blocks::new();
    let freed = blocks.claim(Endpoint { process: 1, lane: 0 }).unwrap();
    blocks.forget(1);
    let claimed: Vec<_> =
        std::iter::from_fn(|| blocks.claim(Endpoint { process: 2, lane: 0 })).collect();
    assert_eq!((claimed.len(), claimed.last()), (LAST.into(), Some(&freed)));
    assert!(claimed.iter().all(|block| (1..=LAST).contains(block)));
}
