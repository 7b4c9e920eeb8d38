//! A lane's private copy of the keys that it uses.

use kernel_abi::verbs::Access;

use super::grant::{Accessor, Denied, Grant, Reason};
use super::guard;
use super::keys::{CACHE_SLOTS, Keys, cache_slot};
use super::span::Span;

/// Direct-mapped; [`Keys`] picks keys that share a slot only when it has to.
pub struct KeyCache {
    slots: Box<[Option<Cached>; CACHE_SLOTS]>,
    last_thread: usize,
}

#[derive(Clone, Copy)]
#[repr(align(64))]
struct Cached {
    key: u32,
    epoch: u64,
    grant: Grant,
}

impl Default for KeyCache {
    fn default() -> Self {
        let slots = vec![None; CACHE_SLOTS].into_boxed_slice().try_into();
        Self { slots: slots.unwrap_or_else(|_| unreachable!()), last_thread: 0 }
    }
}

impl KeyCache {
    /// Checks an access against key, PD, range and rights. A local read needs no right.
    #[inline]
    pub fn resolve(
        &mut self,
        keys: &Keys,
        key: u32,
        who: Accessor,
        iova: u64,
        len: u64,
        need: Access,
    ) -> Result<Span, Denied> {
        self.grant(keys, key)
            .and_then(|grant| grant.check(who, iova, len, need))
            .map_err(|reason| Denied { key, iova, len, need, reason })
    }

    /// [`Self::resolve`] where that needs no lock, no system call and no explanation.
    #[inline(always)]
    pub fn resolve_cached(
        &self,
        keys: &Keys,
        key: u32,
        who: Accessor,
        iova: u64,
        len: u64,
        need: Access,
    ) -> Option<Span> {
        let grant =
            self.fresh(keys, key).filter(|_| self.last_thread == guard::thread_pointer())?;
        grant.check(who, iova, len, need).ok()
    }

    #[inline(always)]
    fn fresh(&self, keys: &Keys, key: u32) -> Option<&Grant> {
        let hit = self.slots[cache_slot(key)].as_ref()?;
        (hit.key == key && hit.epoch == keys.epoch()).then_some(&hit.grant)
    }

    /// Checks an access to all that a key covers, as a FLUSH of a whole region makes.
    pub fn resolve_whole(
        &mut self,
        keys: &Keys,
        key: u32,
        who: Accessor,
        need: Access,
    ) -> Result<Span, Denied> {
        let (iova, len) = self.grant(keys, key).map_or((0, 0), |grant| (grant.iova, grant.length));
        self.resolve(keys, key, who, iova, len, need)
    }

    #[inline]
    fn grant(&mut self, keys: &Keys, key: u32) -> Result<&Grant, Reason> {
        let slot = cache_slot(key);
        if self.fresh(keys, key).is_none() {
            self.refill(keys, key);
        }
        if self.last_thread != guard::thread_pointer() {
            self.change_thread();
        }
        self.slots[slot].as_ref().map(|hit| &hit.grant).ok_or(Reason::UnknownKey)
    }

    #[cold]
    fn refill(&mut self, keys: &Keys, key: u32) {
        // The epoch comes first: a revocation in between leaves an entry that is already stale.
        let epoch = keys.epoch();
        self.slots[cache_slot(key)] = keys.grant(key).map(|grant| Cached { key, epoch, grant });
        // A new thread can inherit a dead one's pointer.
        self.last_thread = 0;
    }

    #[cold]
    fn change_thread(&mut self) {
        guard::unblock_in_this_thread();
        self.last_thread = guard::thread_pointer();
    }
}
