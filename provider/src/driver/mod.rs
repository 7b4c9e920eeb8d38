//! Registration with libibverbs, and which devices this provider claims.

mod ops;

use std::ffi::{c_int, c_void};
use std::ptr::NonNull;

use kernel_abi::Errno;
use kernel_abi::uverbs::DRIVER_RXE;
use once_cell::race::OnceBox;

use crate::boundary::{guard, object};
use crate::libibverbs::private::{
    self, verbs_device, verbs_device_ops, verbs_match_ent, verbs_sysfs_dev,
};
use crate::libibverbs::{Library, Loaded, Release};
use crate::objects::Context;
use crate::{fork, hooks, log};

/// `None` once the loaded library has turned out to be an unknown one.
static LIBRARY: OnceBox<Option<Library>> = OnceBox::new();

static DRIVER: verbs_device_ops = verbs_device_ops {
    name: private::first_char(c"ferroce"),
    // rxe's versions 1 and 2 differ only for 32-bit programs.
    match_min_abi_version: 1,
    match_max_abi_version: 2,
    match_table: &[
        verbs_match_ent::driver_id(DRIVER_RXE),
        // Without netlink, libibverbs knows no driver id, and only the name is left.
        verbs_match_ent::modalias(c"rdma_device:Nrxe*"),
        verbs_match_ent::END,
    ],
    static_providers: 0,
    match_device,
    alloc_context,
    import_context: 0,
    alloc_device,
    uninit_device,
};

#[used]
#[unsafe(link_section = ".init_array")]
static ON_LOAD: extern "C" fn() = {
    extern "C" fn on_load() {
        // A launch registers when libibverbs looks for devices, so other programs pay nothing.
        if !guard(true, hooks::active) {
            register();
        }
    }
    on_load
};

/// Registers the provider, once, if libibverbs is loaded.
pub fn register() {
    guard((), || {
        let Some(loaded) = LIBRARY.get().is_none().then(Loaded::find).flatten() else { return };
        if LIBRARY.set(Box::new(loaded.identify())).is_err() {
            return;
        }
        log::start();
        let Some(library) = LIBRARY.get().and_then(Option::as_ref) else {
            let (first, last) = (Release::ALL[0].first, Release::ALL[Release::ALL.len() - 1].last);
            return log::print(&format!(
                "this libibverbs is not one of rdma-core {first} to {last}, so ferroce serves no device"
            ));
        };
        tracing::debug!("libibverbs is {:?}", library.release);
        fork::watch();
        library.register(&DRIVER);
    });
}

extern "C" fn match_device(found: &verbs_sysfs_dev) -> bool {
    !found.matched.is_null() || private::name(&found.sysfs_name) == hooks::DEVICE_NODE
}

extern "C" fn alloc_device(_: &verbs_sysfs_dev) -> Box<verbs_device> {
    Box::new(verbs_device::with_references(0))
}

extern "C" fn uninit_device(_: Box<verbs_device>) {}

extern "C" fn alloc_context(
    device: &verbs_device,
    cmd_fd: c_int,
    _: *mut c_void,
) -> Option<NonNull<u8>> {
    object(|| {
        let library = LIBRARY.get().and_then(Option::as_ref).ok_or(Errno::NODEV)?;
        let context =
            library.new_context(device, cmd_fd, DRIVER_RXE, size_of::<Context>(), ops::named);
        let context = context.ok_or(Errno::NOMEM)?;
        // SAFETY: the context is new, and has room for ours.
        unsafe { Context::open(library, context) }?;
        NonNull::new(library.outer_context(context)).ok_or(Errno::NOMEM)
    })
}
