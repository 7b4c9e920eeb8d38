//! Prefetching for on-demand regions.

use kernel_abi::Errno;
use kernel_abi::verbs::{Access, Advice};

use super::keys::{Keys, handle_of};
use super::mappings;

impl Keys {
    /// Follows advice about one range, before returning. The errnos are those of `ibv_advise_mr(3)`.
    pub fn advise(
        &self,
        pd: u32,
        advice: Advice,
        key: u32,
        iova: u64,
        length: u64,
    ) -> Result<(), Errno> {
        let table = self.table();
        if table.windows.contains_key(&handle_of(key)) {
            return Err(refused!(INVAL, "advise_mr: key {key:#x} is a window's"));
        }
        let Some(grant) = table.region(key).map(|region| region.grant) else {
            return Err(refused!(NOENT, "advise_mr: no region has key {key:#x}"));
        };
        drop(table);

        let writable = advice == Advice::PrefetchWrite;
        if grant.pd != pd {
            return Err(refused!(PERM, "advise_mr: key {key:#x} belongs to another PD"));
        }
        if !grant.access.contains(Access::ON_DEMAND) {
            return Err(refused!(INVAL, "advise_mr: the region of key {key:#x} lacks ON_DEMAND"));
        }
        if writable && !grant.access.contains(Access::LOCAL_WRITE) {
            return Err(refused!(PERM, "advise_mr: the region of key {key:#x} lacks LOCAL_WRITE"));
        }
        let address = grant.address_of(iova, length).map_err(|reason| {
            refused!(FAULT, "advise_mr: {length} bytes at {iova:#x} are out of range: {reason}")
        })?;
        if advice == Advice::PrefetchNoFault {
            return Ok(());
        }
        mappings::prefetch(address..address + length, writable)
    }
}
