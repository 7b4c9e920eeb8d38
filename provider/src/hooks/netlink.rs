//! Keeps libibverbs and librdmacm from asking the kernel for devices, so that they read sysfs.

use std::ffi::c_int;

use super::{active, fail};

interpose! {
    fn [socket](family: c_int, kind: c_int, protocol: c_int) -> c_int = |next| {
        let asks_for_devices = family == libc::AF_NETLINK && protocol == libc::NETLINK_RDMA;
        if asks_for_devices && active() && uses_libibverbs() {
            return fail(libc::EPROTONOSUPPORT);
        }
        next(family, kind, protocol)
    };
}

/// Tools that manage the kernel's devices, such as `rdma`, do not.
fn uses_libibverbs() -> bool {
    // SAFETY: the name ends in a NUL, nothing is loaded, and only our own reference is given back.
    unsafe {
        let library =
            libc::dlopen(c"libibverbs.so.1".as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD);
        !library.is_null() && libc::dlclose(library) == 0
    }
}
