//! Defines functions in libc's place, each with a way to the definition that it hides.

use std::ffi::{CStr, c_char, c_void};
use std::ptr::null_mut;
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};

/// Where glibc keeps the functions that it offers only to old programs, and hides from `dlsym`.
const RETIRED_VERSIONS: [&CStr; 3] = [c"GLIBC_2.2.5", c"GLIBC_2.4", c"GLIBC_2.17"];

/// The next definition of a symbol.
pub struct Next {
    name: &'static str,
    address: AtomicPtr<c_void>,
}

impl Next {
    /// `name` ends in a NUL.
    pub const fn new(name: &'static str) -> Self {
        Self { name, address: AtomicPtr::new(null_mut()) }
    }

    #[inline]
    pub fn address(&self) -> *mut c_void {
        let address = self.address.load(Relaxed);
        if address.is_null() { self.resolve() } else { address }
    }

    #[cold]
    fn resolve(&self) -> *mut c_void {
        extern "C" fn missing() -> isize {
            super::fail(libc::ENOSYS)
        }
        let name = self.name.as_ptr().cast::<c_char>();
        // SAFETY: the name and the versions end in a NUL.
        let address = unsafe {
            let mut address = libc::dlsym(libc::RTLD_NEXT, name);
            if address.is_null() {
                let retired = RETIRED_VERSIONS.map(CStr::as_ptr).into_iter();
                let mut found = retired.map(|version| libc::dlvsym(libc::RTLD_NEXT, name, version));
                address = found.find(|found| !found.is_null()).unwrap_or(missing as *mut c_void);
                // The program must not find our error there.
                libc::dlerror();
            }
            address
        };
        self.address.store(address, Relaxed);
        address
    }
}

/// Runs a block when the library is loaded.
macro_rules! on_load {
    ($body:block) => {
        const _: () = {
            extern "C" fn run() $body

            #[used]
            #[unsafe(link_section = ".init_array")]
            static ENTRY: extern "C" fn() = run;
        };
    };
}

/// `fn [names](arguments) -> type = |next| body;` defines each name. In the body, which is an
/// unsafe context with the C function's own contract, `next` is the definition that it hides.
///
/// That is looked up at load time, since `dlsym` is not safe in a signal handler. In a variadic
/// function, `; name` ends the arguments and names the list of the rest.
macro_rules! interpose {
    ($(fn [$($name:ident),+] $arguments:tt -> $result:ty = |$next:pat_param| $body:expr;)+) => {
        $($(interpose!(@one $name $arguments $result, $next, $body);)+)+
    };
    (
        @one $name:ident ($($argument:ident: $type:ty),* $(,)? $(; $rest:ident)?) $result:ty,
        $next:pat, $body:expr
    ) => {
        const _: () = {
            use $crate::hooks::interpose::Next;
            type Function = unsafe extern "C-unwind" fn($($type),* $(, $rest: ...)?) -> $result;

            static NEXT: Next = Next::new(concat!(stringify!($name), "\0"));
            on_load!({
                NEXT.address();
            });

            // "C-unwind" is called as "C" is, and lets `pthread_cancel` unwind through the hook.
            #[allow(invalid_runtime_symbol_definitions)]
            #[unsafe(no_mangle)]
            unsafe extern "C-unwind" fn $name($($argument: $type),* $(, mut $rest: ...)?) -> $result {
                // SAFETY: the hidden function has this signature, and our caller keeps its contract.
                unsafe {
                    let $next = std::mem::transmute::<*mut std::ffi::c_void, Function>(NEXT.address());
                    $body
                }
            }
        };
    };
}
