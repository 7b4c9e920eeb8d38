//! The libibverbs that this process has loaded: its structures, and the four private functions that
//! a provider needs. Nothing is linked, so that one binary serves every release.

#[cfg(test)]
mod layout_tests;
pub mod private;
pub mod public;
mod release;

use std::ffi::{CString, c_int, c_void};
use std::mem::offset_of;
use std::ptr::{self, NonNull};

use private::{verbs_device, verbs_device_ops};
use public::{ibv_context, ibv_qp_ex};
pub use release::Release;

/// The address of a function, or null.
pub type Op = *const ();

/// More than any release reads or writes, so that probing an unknown one is safe.
const PROBE_WORDS: usize = 512;

pub struct Library {
    pub release: &'static Release,
    register_driver: unsafe extern "C" fn(&'static verbs_device_ops),
    alloc_context: unsafe extern "C" fn(*const verbs_device, c_int, usize, usize, u32) -> *mut u8,
    set_ops: unsafe extern "C" fn(*mut u8, *const Op),
    uninit_context: unsafe extern "C" fn(*mut u8),
    qp_to_qp_ex: unsafe extern "C" fn(*const usize) -> *const ibv_qp_ex,
}

/// A handle on libibverbs, whatever its release.
#[derive(Clone, Copy)]
pub struct Loaded(NonNull<c_void>);

impl Loaded {
    /// `RTLD_NEXT` would miss a library that an interpreter opened with `RTLD_LOCAL`. The handle is
    /// never closed, as libibverbs keeps pointers into this library and we into it.
    pub fn find() -> Option<Self> {
        // SAFETY: the name is a C string, and nothing new is loaded.
        NonNull::new(unsafe {
            libc::dlopen(c"libibverbs.so.1".as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD)
        })
        .map(Self)
    }

    /// The row of the release table that the library really matches, if any.
    pub fn identify(self) -> Option<Library> {
        Release::ALL.iter().filter_map(|release| self.bind(release)).find(Library::matches_release)
    }

    fn bind(self, release: &'static Release) -> Option<Library> {
        // SAFETY: these signatures are the same in every release that has the first symbol.
        unsafe {
            Some(Library {
                release,
                register_driver: self
                    .function(&format!("verbs_register_driver_{}", release.abi))?,
                alloc_context: self.function("_verbs_init_and_alloc_context")?,
                set_ops: self.function("verbs_set_ops")?,
                uninit_context: self.function("verbs_uninit_context")?,
                qp_to_qp_ex: self.function("ibv_qp_to_qp_ex")?,
            })
        }
    }

    /// # Safety
    /// `F` must be the type of a pointer to the named function.
    unsafe fn function<F: Copy>(self, name: &str) -> Option<F> {
        let name = CString::new(name).ok()?;
        // SAFETY: the handle is open and the name is a C string.
        let symbol = NonNull::new(unsafe { libc::dlsym(self.0.as_ptr(), name.as_ptr()) })?;
        // SAFETY: by the caller's guarantee.
        Some(unsafe { std::mem::transmute_copy(&symbol) })
    }
}

impl Library {
    pub fn register(&self, driver: &'static verbs_device_ops) {
        // SAFETY: the table has the layout of every known release, and lives for ever.
        unsafe { (self.register_driver)(driver) }
    }

    /// Allocates a `verbs_context` and returns its last member, the `ibv_context`, from whose start
    /// `size` bytes are the caller's. `op` gives the function for each slot's name.
    pub fn new_context(
        &self,
        device: &verbs_device,
        cmd_fd: c_int,
        driver_id: u32,
        size: usize,
        op: impl Fn(&str) -> Op,
    ) -> Option<NonNull<ibv_context>> {
        let mut table: Vec<Op> = self.release.op_names().map(op).collect();
        table.resize(PROBE_WORDS, ptr::null());
        let prefix = self.release.context_prefix();
        // SAFETY: the library zeroes `prefix + size` bytes and uses the front as its context.
        unsafe {
            let start =
                NonNull::new((self.alloc_context)(device, cmd_fd, prefix + size, 0, driver_id))?;
            (self.set_ops)(start.as_ptr(), table.as_ptr());
            Some(start.add(prefix).cast())
        }
    }

    /// The `verbs_context` around an `ibv_context`.
    pub fn outer_context(&self, context: NonNull<ibv_context>) -> *mut u8 {
        context.as_ptr().cast::<u8>().wrapping_sub(self.release.context_prefix())
    }

    /// Closes the context's descriptors and frees it.
    ///
    /// # Safety
    /// `context` must come from [`new_context`](Self::new_context), and is not used again.
    pub unsafe fn free_context(&self, context: NonNull<ibv_context>) {
        let start = self.outer_context(context);
        // SAFETY: the library allocated it with `calloc`, and leaves freeing to the provider.
        unsafe {
            (self.uninit_context)(start);
            libc::free(start.cast());
        }
    }

    /// Tries the release's layouts on scratch objects, since an ABI number does not fix them.
    fn matches_release(&self) -> bool {
        self.reads_qp_mask_as_expected() && self.places_ops_as_expected()
    }

    /// Fills each op slot with a marker, and looks where the markers end up.
    fn places_ops_as_expected(&self) -> bool {
        let names: Vec<_> = self.release.op_names().collect();
        let marker = |name: &str| -> Op {
            let slot = names.binary_search(&name).ok();
            slot.map_or(ptr::null(), |slot| ptr::without_provenance(slot + 1))
        };
        // The extra reference keeps the library from freeing the device.
        let device = verbs_device::with_references(1);
        let size = PROBE_WORDS * size_of::<usize>();
        let Some(context) = self.new_context(&device, -1, 0, size, marker) else { return false };
        // SAFETY: both reads are inside the allocation, whatever its true layout.
        let (stated_size, ops) = unsafe {
            let ops = context.byte_add(offset_of!(ibv_context, ops)).cast::<[Op; 32]>();
            (context.cast::<usize>().sub(1).read(), ops.read())
        };
        // SAFETY: the context was made above.
        unsafe { self.free_context(context) };
        stated_size == self.release.context_prefix() + size_of::<ibv_context>()
            && release::PUBLIC_OPS.iter().all(|&(index, name)| ops[index] == marker(name))
    }

    fn reads_qp_mask_as_expected(&self) -> bool {
        let mut qp = [0; PROBE_WORDS];
        // SAFETY: the function reads one word of the object.
        let is_extended = |qp: &[usize]| !unsafe { (self.qp_to_qp_ex)(qp.as_ptr()) }.is_null();
        let plain = !is_extended(&qp);
        qp[self.release.qp_mask_offset() / size_of::<usize>()] = private::VERBS_QP_EX;
        plain && is_extended(&qp)
    }
}
