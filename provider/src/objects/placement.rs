//! Where objects live: on the heap, or for queues in memory from a parent domain's allocator.

use std::alloc::Layout;
use std::ffi::{c_int, c_void};
use std::ptr::NonNull;

use kernel_abi::uverbs::DRIVER_RXE;
use kernel_abi::{Errno, Result};

use super::Pd;
use super::domain::Use;
use crate::boundary::{refuse, status};

/// `IBV_ALLOCATOR_USE_DEFAULT`.
const USE_DEFAULT: usize = usize::MAX;

pub fn on_heap<T>(object: T) -> NonNull<T> {
    Box::leak(Box::new(object)).into()
}

/// Frees an object from [`on_heap`] if `destroy` succeeds.
///
/// # Safety
/// The program must have given the object up.
pub unsafe fn destroy<T>(object: NonNull<T>, destroy: impl FnOnce(&T) -> Result<()>) -> c_int {
    // SAFETY: the object is a live box that nothing else uses.
    status(|| unsafe { destroy(object.as_ref()).map(|()| drop(Box::from_raw(object.as_ptr()))) })
}

/// A parent domain's callbacks.
#[derive(Clone, Copy)]
pub struct Allocator {
    pub alloc: unsafe extern "C" fn(&Pd, usize, usize, usize, u64) -> *mut c_void,
    pub free: unsafe extern "C" fn(&Pd, usize, *mut c_void, u64),
    pub pd_context: usize,
}

/// The low half of the `resource_type` that an allocator is told; the high half is the driver.
#[derive(Clone, Copy)]
pub enum Resource {
    Qp = 1,
    Cq = 2,
    Srq = 3,
}

/// The memory of a queue object, which is needed before the object is: events carry its address.
/// The object then holds it, and [`destroy_queue`] frees both.
pub struct Home {
    memory: NonNull<u8>,
    layout: Layout,
    resource_type: u64,
    allocator: Option<(Allocator, &'static Pd)>,
    _domain: Option<Use>,
}

impl Home {
    pub fn new<T>(domain: Option<&'static Pd>, resource: Resource) -> Result<Self> {
        let layout = Layout::new::<T>();
        let resource_type = u64::from(DRIVER_RXE) << 32 | resource as u64;
        let offered = domain.and_then(|pd| {
            let allocator = pd.allocator?;
            // SAFETY: the program gave this callback for this purpose.
            let memory = unsafe {
                (allocator.alloc)(
                    pd,
                    allocator.pd_context,
                    layout.size(),
                    layout.align(),
                    resource_type,
                )
            };
            (memory.addr() != USE_DEFAULT).then_some((memory.cast(), Some((allocator, pd))))
        });
        // SAFETY: no queue object is zero-sized.
        let (memory, allocator) =
            offered.unwrap_or_else(|| (unsafe { std::alloc::alloc(layout) }, None));
        let memory = NonNull::new(memory).ok_or_else(|| refuse!(NOMEM, "no memory for a queue"))?;
        let home = Self {
            memory,
            layout,
            resource_type,
            allocator,
            _domain: domain.map(|pd| pd.users.add()),
        };
        if !memory.addr().get().is_multiple_of(layout.align()) {
            tracing::warn!(
                "the parent domain's allocator ignored the alignment of {}",
                layout.align()
            );
            return Err(Errno::INVAL);
        }
        Ok(home)
    }

    pub fn user_handle(&self) -> u64 {
        self.memory.expose_provenance().get() as u64
    }

    /// Moves in the object that `build` makes around this home.
    pub fn settle<T>(self, build: impl FnOnce(Self) -> T) -> NonNull<T> {
        assert_eq!(self.layout, Layout::new::<T>());
        let place = self.memory.cast();
        // SAFETY: the memory has the layout of a `T`, and the object keeps it allocated.
        unsafe { place.write(build(self)) };
        place
    }
}

impl Drop for Home {
    fn drop(&mut self) {
        // SAFETY: the memory goes back to where `new` got it.
        unsafe {
            match self.allocator {
                Some((Allocator { free, pd_context, .. }, pd)) => {
                    free(pd, pd_context, self.memory.as_ptr().cast(), self.resource_type)
                }
                None => std::alloc::dealloc(self.memory.as_ptr(), self.layout),
            }
        }
    }
}

/// Frees an object from [`Home::settle`] if `destroy` succeeds.
///
/// # Safety
/// The program must have given the object up.
pub unsafe fn destroy_queue<T>(
    object: NonNull<T>,
    destroy: impl FnOnce(&T) -> Result<()>,
) -> c_int {
    // SAFETY: nothing else uses the object. It is moved out before its home frees the memory.
    status(|| unsafe { destroy(object.as_ref()).map(|()| drop(object.read())) })
}
