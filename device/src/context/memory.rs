//! Commands on regions and device memory.

use std::sync::{Arc, MutexGuard, PoisonError};

use kernel_abi::Result;
use kernel_abi::backend::{Handle, Mr, MrChange, MrSource};
use kernel_abi::verbs::Access;
use slab::Slab;

use super::{Context, Kind};
use crate::engine::Engine;
use crate::memory::{DeviceMemory, Retired};

impl Context {
    pub(super) fn register(&self, pd: Handle, source: MrSource, access: Access) -> Result<Mr> {
        self.live_objects("reg_mr")?.get(self.id, Kind::Pd, pd)?;
        let keys = &self.device.platform.keys;
        let key = match source {
            MrSource::Host(range) => keys.register(pd, range, access),
            MrSource::DmaBuf { fd, offset, length, iova } => {
                keys.register_dma_buf(pd, fd, offset, length, iova, access)
            }
            MrSource::DeviceMemory { dm, offset, length } => self
                .with_device_memory(dm, |memory| {
                    keys.register_device_memory(pd, memory, offset, length, access)
                }),
            MrSource::Null => keys.register_null(pd),
        }?;
        Ok(Mr { handle: key.handle, lkey: key.key, rkey: key.key })
    }

    pub(super) fn reregister(&self, mr: Handle, change: MrChange) -> Result<Mr> {
        if let Some(pd) = change.pd {
            self.objects().get(self.id, Kind::Pd, pd)?;
        }
        self.settle();
        let (key, retired) = self.device.platform.keys.reregister(mr, change)?;
        self.retire(retired);
        Ok(Mr { handle: mr, lkey: key, rkey: key })
    }

    /// Lets the requests that have already arrived use a key before it goes.
    pub(super) fn settle(&self) {
        self.device.lanes.for_each(Engine::settle);
    }

    /// Returns once nothing can land through the revoked keys.
    pub(super) fn retire(&self, retired: Retired) {
        self.device.lanes.barrier();
        self.device.platform.revoke_permits(|_| true);
        drop(retired);
    }

    pub(super) fn device_memories(&self) -> MutexGuard<'_, Slab<Arc<DeviceMemory>>> {
        self.device_memory.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn with_device_memory<R>(
        &self,
        dm: Handle,
        run: impl FnOnce(&Arc<DeviceMemory>) -> Result<R>,
    ) -> Result<R> {
        match self.device_memories().get(dm as usize) {
            Some(memory) => run(memory),
            None => Err(refused!(INVAL, "this context has no device memory with handle {dm}")),
        }
    }
}
