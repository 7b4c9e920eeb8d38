//! Memory regions: the rules of registration.

use std::os::fd::RawFd;
use std::sync::Arc;

use kernel_abi::Errno;
use kernel_abi::backend::{HostRange, MrChange};
use kernel_abi::verbs::Access;

use super::device_memory::DeviceMemory;
use super::dma_buf::DmaBuf;
use super::grant::{Audience, Grant};
use super::keys::{Key, Keys, MAX_REGIONS, Retired, Table};
use super::span::Kind;
use super::{guard, mappings};

/// Flags that a device may ignore, such as relaxed ordering.
const OPTIONAL_FLAGS: u32 = 0x3ff << 20;

/// A region that is no more than a range of the program's address space.
#[derive(Clone, Copy, Debug)]
pub struct PlainRegion {
    pub pd: u32,
    pub range: HostRange,
    pub access: Access,
}

pub(super) struct Region {
    pub key: u32,
    pub grant: Grant,
    pub backing: Backing,
    pub bound_windows: u32,
}

/// What a region is made of, and keeps alive.
pub(super) enum Backing {
    Host(HostRange),
    Null,
    DmaBuf { _mapping: DmaBuf },
    Device { _memory: Arc<DeviceMemory> },
}

impl Keys {
    /// With `ON_DEMAND` the range need not be mapped; all of the address space is implicit ODP.
    pub fn register(&self, pd: u32, range: HostRange, access: Access) -> Result<Key, Errno> {
        self.insert(host_grant(pd, range, access)?, Backing::Host(range))
    }

    /// A region for local use at any address, which reads as zeros and discards what is written.
    pub fn register_null(&self, pd: u32) -> Result<Key, Errno> {
        let grant = new_grant(pd, 0, u64::MAX, Access::LOCAL_WRITE)?;
        self.insert(Grant { kind: Kind::NULL, ..grant }, Backing::Null)
    }

    pub fn register_dma_buf(
        &self,
        pd: u32,
        fd: RawFd,
        offset: u64,
        length: u64,
        iova: u64,
        access: Access,
    ) -> Result<Key, Errno> {
        let grant = new_grant(pd, iova, length, access)?;
        if access.intersects(Access::ON_DEMAND | Access::HUGETLB) {
            return Err(refused!(INVAL, "reg_dmabuf_mr: ON_DEMAND and HUGETLB do not apply"));
        }
        let buffer = DmaBuf::map(fd, offset, length, access.contains(Access::LOCAL_WRITE))?;
        let grant = Grant { address: buffer.address(), kind: buffer.kind(), ..grant };
        self.insert(grant, Backing::DmaBuf { _mapping: buffer })
    }

    pub fn register_device_memory(
        &self,
        pd: u32,
        memory: &Arc<DeviceMemory>,
        offset: u64,
        length: u64,
        access: Access,
    ) -> Result<Key, Errno> {
        let grant = new_grant(pd, 0, length, access)?;
        if !access.contains(Access::ZERO_BASED) || access.contains(Access::ON_DEMAND) {
            return Err(refused!(INVAL, "reg_dm_mr: needs ZERO_BASED, and excludes ON_DEMAND"));
        }
        let grant = Grant { address: memory.address_of(offset, length)?, ..grant };
        self.insert(grant, Backing::Device { _memory: Arc::clone(memory) })
    }

    /// Changes a region of host memory, which keeps its key. A refusal leaves it as it was.
    pub fn reregister(&self, handle: u32, change: MrChange) -> Result<(u32, Retired), Errno> {
        let mut table = self.table();
        let region = unbound_region(&mut table, handle, "rereg_mr")?;
        let Backing::Host(old_range) = region.backing else {
            return Err(refused!(OPNOTSUPP, "rereg_mr: the region is not of host memory"));
        };
        let (key, old) = (region.key, region.grant);
        let range = change.range.unwrap_or(old_range);
        let pd = change.pd.unwrap_or(old.pd);
        region.grant = host_grant(pd, range, change.access.unwrap_or(old.access))?;
        region.backing = Backing::Host(range);
        table.release_key(key, old.pd);
        table.count_key(key, pd);
        self.revoke_cached(&mut table);
        Ok((key, Retired { _backings: Vec::new() }))
    }

    pub fn deregister(&self, handle: u32) -> Result<Retired, Errno> {
        let mut table = self.table();
        let region = unbound_region(&mut table, handle, "dereg_mr")?;
        let (key, pd) = (region.key, region.grant.pd);
        table.release_key(key, pd);
        self.revoke_cached(&mut table);
        let backings = table.regions.remove(&handle).map(|region| region.backing);
        Ok(Retired { _backings: backings.into_iter().collect() })
    }

    /// Describes the region behind `key`, unless it is a window or needs more than loads and stores.
    pub fn plain_region(&self, key: u32) -> Option<PlainRegion> {
        let table = self.table();
        let region =
            table.region(key).filter(|region| matches!(region.backing, Backing::Host(_)))?;
        let Grant { pd, access, iova, length, address, .. } = region.grant;
        Some(PlainRegion { pd, range: HostRange { addr: address, length, iova }, access })
    }

    fn insert(&self, grant: Grant, backing: Backing) -> Result<Key, Errno> {
        let mut table = self.table();
        if table.regions.len() >= MAX_REGIONS || table.regions.try_reserve(1).is_err() {
            return Err(refused!(NOMEM, "reg_mr: no room after {} regions", table.regions.len()));
        }
        guard::install();
        let new = table.claim_key(grant.pd);
        table.regions.insert(new.handle, Region { key: new.key, grant, backing, bound_windows: 0 });
        Ok(new)
    }
}

fn unbound_region<'a>(
    table: &'a mut Table,
    handle: u32,
    verb: &str,
) -> Result<&'a mut Region, Errno> {
    match table.regions.get_mut(&handle) {
        None => Err(refused!(INVAL, "{verb}: no region has handle {handle:#x}")),
        Some(Region { bound_windows: count @ 1.., key, .. }) => {
            Err(refused!(BUSY, "{verb}: {count} windows are bound to the region with key {key:#x}"))
        }
        Some(region) => Ok(region),
    }
}

fn host_grant(pd: u32, range: HostRange, access: Access) -> Result<Grant, Errno> {
    let HostRange { addr: address, length, iova } = range;
    let grant = new_grant(pd, iova, length, access)?;
    let Some(end) = address.checked_add(length) else {
        return Err(refused!(INVAL, "reg_mr: {length} bytes at {address:#x} wrap round"));
    };
    if !access.contains(Access::ON_DEMAND) {
        mappings::check(address..end, access.contains(Access::LOCAL_WRITE))?;
    } else if length == u64::MAX && access.contains(Access::HUGETLB) {
        return Err(refused!(INVAL, "reg_mr: an implicit region cannot be HUGETLB"));
    }
    Ok(Grant { address, ..grant })
}

/// Applies the rules common to all regions. The caller fills in where the memory is.
fn new_grant(pd: u32, iova: u64, length: u64, access: Access) -> Result<Grant, Errno> {
    let unknown = access.bits() & !Access::all().bits() & !OPTIONAL_FLAGS;
    if unknown != 0 {
        return Err(refused!(INVAL, "reg_mr: unknown access flags {unknown:#x}"));
    }
    if access.intersects(Access::REMOTE_WRITE | Access::REMOTE_ATOMIC)
        && !access.contains(Access::LOCAL_WRITE)
    {
        return Err(refused!(INVAL, "reg_mr: REMOTE_WRITE and REMOTE_ATOMIC need LOCAL_WRITE"));
    }
    if access.contains(Access::FLUSH_PERSISTENT) {
        return Err(refused!(OPNOTSUPP, "reg_mr: the device cannot make memory persistent"));
    }
    let iova = if access.contains(Access::ZERO_BASED) { 0 } else { iova };
    if iova.checked_add(length).is_none() {
        return Err(refused!(INVAL, "reg_mr: {length} bytes at iova {iova:#x} wrap round"));
    }
    let (audience, kind) = (Audience::Everyone, Kind::PLAIN);
    Ok(Grant { pd, audience, access, iova, length, address: 0, kind })
}
