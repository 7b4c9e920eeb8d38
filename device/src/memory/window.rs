//! Memory windows: keys to a part of a region, which work requests grant and take back.

use kernel_abi::Errno;
use kernel_abi::verbs::{Access, MwType};

use super::grant::{Accessor, Audience, Grant};
use super::keys::{Key, Keys, MAX_WINDOWS, Retired, Table, handle_of};

/// A bind request.
#[derive(Clone, Copy, Debug)]
pub struct Binding {
    /// Any key that the window has had.
    pub window_key: u32,
    /// Only its low 8 bits count.
    pub new_key: u32,
    pub region_key: u32,
    pub iova: u64,
    pub length: u64,
    pub access: Access,
}

/// Why a bind or an invalidation failed. Nothing has changed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("window key {key:#x}: {reason}")]
pub struct WindowError {
    key: u32,
    reason: &'static str,
}

pub(super) struct Window {
    pub key: u32,
    pub pd: u32,
    pub kind: MwType,
    pub bound: Option<Bound>,
}

#[derive(Clone, Copy)]
pub(super) struct Bound {
    region: u32,
    pub grant: Grant,
}

impl Keys {
    pub fn allocate_window(&self, pd: u32, kind: MwType) -> Result<Key, Errno> {
        let mut table = self.table();
        // The second reservation keeps allocation out of `bind`.
        let unbound = table.windows.len() + 1 - table.windows_of_qp.len();
        if table.windows.len() >= MAX_WINDOWS
            || table.windows.try_reserve(1).is_err()
            || table.windows_of_qp.try_reserve(unbound).is_err()
        {
            return Err(refused!(NOMEM, "alloc_mw: no room after {} windows", table.windows.len()));
        }
        let new = table.claim_key(pd);
        table.windows.insert(new.handle, Window { key: new.key, pd, kind, bound: None });
        Ok(new)
    }

    pub fn deallocate_window(&self, handle: u32) -> Result<Retired, Errno> {
        let mut table = self.table();
        self.unbind(&mut table, handle);
        let Some(window) = table.windows.remove(&handle) else {
            return Err(refused!(INVAL, "dealloc_mw: no window has handle {handle:#x}"));
        };
        table.release_key(window.key, window.pd);
        Ok(Retired { _backings: Vec::new() })
    }

    /// Executes a bind request of the QP `who`.
    pub fn bind(&self, who: Accessor, binding: Binding) -> Result<(), WindowError> {
        let mut table = self.table();
        let handle = handle_of(binding.window_key);
        let bound = check_binding(&table, who, binding)
            .map_err(|reason| WindowError { key: binding.window_key, reason })?;
        self.unbind(&mut table, handle);
        if let Some(bound) = bound {
            table.regions.entry(bound.region).and_modify(|region| region.bound_windows += 1);
            if let Audience::PeerOf(qpn) = bound.grant.audience {
                table.windows_of_qp.insert((qpn, handle));
            }
        }
        table.windows.entry(handle).and_modify(|window| {
            window.key = window.key & !0xff | binding.new_key & 0xff;
            window.bound = bound;
        });
        Ok(())
    }

    /// Executes a LOCAL_INV, which any QP of the window's PD may post.
    pub fn invalidate_local(&self, who: Accessor, key: u32) -> Result<(), WindowError> {
        self.invalidate(who.pd, None, key)
    }

    /// Executes the end of a SEND_WITH_INV, which must arrive on the window's own QP.
    pub fn invalidate_remote(&self, who: Accessor, key: u32) -> Result<(), WindowError> {
        self.invalidate(who.pd, Some(who.qpn), key)
    }

    /// Invalidates the windows of a QP that is being destroyed, lest its number come round again.
    pub fn forget_qp(&self, qpn: u32) {
        let mut table = self.table();
        let windows: Vec<_> = table.windows_of_qp.extract_if(|&(owner, _)| owner == qpn).collect();
        for (_, handle) in windows {
            self.unbind(&mut table, handle);
        }
    }

    fn invalidate(&self, pd: u32, through: Option<u32>, key: u32) -> Result<(), WindowError> {
        let mut table = self.table();
        let refuse = |reason| Err(WindowError { key, reason });
        let Some(window) = table.windows.get(&handle_of(key)).filter(|window| window.key == key)
        else {
            return refuse("no window has that key, and regions cannot be invalidated");
        };
        if window.pd != pd {
            return refuse("the window belongs to another PD");
        }
        if window.kind == MwType::Type1 {
            return refuse("a window of type 1 is invalidated by binding it to zero bytes");
        }
        if let (Some(bound), Some(qpn)) = (window.bound, through)
            && bound.grant.audience != Audience::PeerOf(qpn)
        {
            return refuse("the window is bound to another QP");
        }
        self.unbind(&mut table, handle_of(key));
        Ok(())
    }

    fn unbind(&self, table: &mut Table, handle: u32) {
        let Some(bound) = table.windows.get_mut(&handle).and_then(|window| window.bound.take())
        else {
            return;
        };
        table.regions.entry(bound.region).and_modify(|region| region.bound_windows -= 1);
        if let Audience::PeerOf(qpn) = bound.grant.audience {
            table.windows_of_qp.remove(&(qpn, handle));
        }
        self.revoke_cached(table);
    }
}

/// What the window will be bound to, if anything.
fn check_binding(
    table: &Table,
    who: Accessor,
    binding: Binding,
) -> Result<Option<Bound>, &'static str> {
    let Binding { iova, length, access, .. } = binding;
    let window = table.windows.get(&handle_of(binding.window_key)).ok_or("no such window")?;
    let zero_based = access.contains(Access::ZERO_BASED);
    if window.pd != who.pd {
        return Err("the window belongs to another PD than the QP");
    }
    let audience = match window.kind {
        MwType::Type1 if zero_based => return Err("a window of type 1 cannot be zero-based"),
        MwType::Type1 if length == 0 => return Ok(None),
        MwType::Type1 => Audience::Peers,
        MwType::Type2 if window.bound.is_some() => {
            return Err("a window of type 2 must be invalidated before it is bound again");
        }
        MwType::Type2 if length == 0 => return Err("a window of type 2 cannot be empty"),
        MwType::Type2 => Audience::PeerOf(who.qpn),
    };

    let region = table.region(binding.region_key).ok_or("no region has the lkey to bind to")?.grant;
    if region.pd != who.pd {
        return Err("the region belongs to another PD than the QP");
    }
    if !region.access.contains(Access::MW_BIND) {
        return Err("the region lacks MW_BIND");
    }
    if access.intersects(Access::REMOTE_WRITE | Access::REMOTE_ATOMIC)
        && !region.access.contains(Access::LOCAL_WRITE)
    {
        return Err("REMOTE_WRITE and REMOTE_ATOMIC need a region with LOCAL_WRITE");
    }
    let address = region.address_of(iova, length).map_err(|_| "the range leaves the region")?;
    let access = access & (Access::REMOTE_READ | Access::REMOTE_WRITE | Access::REMOTE_ATOMIC);
    let iova = if zero_based { 0 } else { iova };
    let grant = Grant { audience, access, iova, length, address, ..region };
    Ok(Some(Bound { region: handle_of(binding.region_key), grant }))
}
