//! The SIGSEGV and SIGBUS handler, which stands in front of the program's own.
//!
//! It is installed with the program's mask and flags, so the kernel blocks signals and switches
//! stacks as the program asked; only the handler's address and two flags are kept here.
//!
//! A library that goes round the `sigaction` hook replaces us, and may later chain to us or put us
//! back. The next registration steps in front of it with another *layer*: an entry point of its
//! own, so that a chain leads down the layers and never in a circle.

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicI32, AtomicUsize};
use std::{mem, ptr};

use libc::{SA_RESETHAND, SA_SIGINFO, SIG_DFL, SIG_IGN, SIGBUS, SIGSEGV, sigaction, siginfo_t};

use super::{arch, recovery_point};

type Handler = unsafe extern "C" fn(c_int, *mut siginfo_t, *mut c_void);

const SIGNALS: [c_int; 2] = [SIGSEGV, SIGBUS];
const LAYERS: usize = 4;
/// The flags that the kernel must not get as the program gave them.
const KEPT_FLAGS: c_int = SA_SIGINFO | SA_RESETHAND;

static ENTRY_POINTS: [Handler; LAYERS] = [enter::<0>, enter::<1>, enter::<2>, enter::<3>];
static CHAINS: [Chain; SIGNALS.len()] = [const { Chain::new() }; SIGNALS.len()];

unsafe extern "C" {
    /// glibc's `sigaction`, under a name that no hook answers to.
    fn __sigaction(signal: c_int, new: *const sigaction, old: *mut sigaction) -> c_int;
}

/// The program's actions for one signal, by layer.
struct Chain {
    layers_used: AtomicUsize,
    handlers: [AtomicUsize; LAYERS],
    flags: [AtomicI32; LAYERS],
}

impl Chain {
    const fn new() -> Self {
        Self {
            layers_used: AtomicUsize::new(0),
            handlers: [const { AtomicUsize::new(SIG_DFL) }; LAYERS],
            flags: [const { AtomicI32::new(0) }; LAYERS],
        }
    }

    fn of(signal: c_int) -> &'static Self {
        &CHAINS[usize::from(signal == SIGBUS)]
    }

    /// Installs `layer` with the program's `action` behind it.
    fn cover(&self, signal: c_int, layer: usize, mut action: sigaction) {
        self.flags[layer].store(action.sa_flags & KEPT_FLAGS, Relaxed);
        self.handlers[layer].store(action.sa_sigaction, Release);
        action.sa_sigaction = ENTRY_POINTS[layer] as usize;
        action.sa_flags = action.sa_flags & !KEPT_FLAGS | SA_SIGINFO;
        set_action(signal, &action);
    }
}

/// Puts the guard in front of whatever handles faults now.
pub fn install() {
    for signal in SIGNALS {
        let current = current_action(signal);
        if layer_of(&current).is_none() {
            let chain = Chain::of(signal);
            let layer = chain.layers_used.fetch_add(1, Relaxed).min(LAYERS - 1);
            chain.cover(signal, layer, current);
        }
    }
}

/// `sigaction` as the program should see it, with the guard staying in front. Returns the old
/// action, or `None`, having done nothing, if the guard is not on this signal. Async-signal-safe.
///
/// # Safety
/// The handler in `new` must be fit to run for `signal`.
pub unsafe fn exchange_action(signal: c_int, new: Option<sigaction>) -> Option<sigaction> {
    let chain = Chain::of(signal);
    if !SIGNALS.contains(&signal) || chain.layers_used.load(Relaxed) == 0 {
        return None;
    }
    let mut old = current_action(signal);
    let layer = layer_of(&old)?;
    old.sa_sigaction = chain.handlers[layer].load(Acquire);
    old.sa_flags = old.sa_flags & !KEPT_FLAGS | chain.flags[layer].load(Relaxed);
    match new {
        Some(new) if layer_of(&new).is_some() => set_action(signal, &new),
        Some(new) => chain.cover(signal, layer, new),
        None => {}
    }
    Some(old)
}

/// A fault in a thread that blocks its signal kills the process without calling any handler.
pub fn unblock_in_this_thread() {
    thread_local!(static DONE: Cell<bool> = const { Cell::new(false) });
    if DONE.replace(true) {
        return;
    }
    // SAFETY: all zeros is an empty set, and the pointers are to it or null.
    unsafe {
        let mut faults = mem::zeroed();
        for signal in SIGNALS {
            libc::sigaddset(&mut faults, signal);
        }
        libc::pthread_sigmask(libc::SIG_UNBLOCK, &faults, ptr::null_mut());
    }
}

fn layer_of(action: &sigaction) -> Option<usize> {
    ENTRY_POINTS.iter().position(|&entry| entry as usize == action.sa_sigaction)
}

fn default_action() -> sigaction {
    // SAFETY: all zeros is SIG_DFL with no flags and an empty mask.
    unsafe { mem::zeroed() }
}

fn current_action(signal: c_int) -> sigaction {
    let mut action = default_action();
    // SAFETY: only reads the action, into a valid structure.
    unsafe { __sigaction(signal, ptr::null(), &mut action) };
    action
}

fn set_action(signal: c_int, action: &sigaction) {
    // SAFETY: callers pass the default or one of our entry points.
    unsafe { __sigaction(signal, action, ptr::null_mut()) };
}

unsafe extern "C" fn enter<const LAYER: usize>(
    signal: c_int,
    info: *mut siginfo_t,
    context: *mut c_void,
) {
    // SAFETY: the kernel passes a valid pointer; a handler that chains passes that on, or null.
    let is_fault = unsafe { info.as_ref() }.is_some_and(|info| info.si_code > 0);
    // SAFETY: as above, and the context is this thread's alone.
    if is_fault && let Some(context) = unsafe { context.cast::<libc::ucontext_t>().as_mut() } {
        let pc = arch::program_counter(context);
        if let Some(stub) = recovery_point(*pc as usize) {
            *pc = stub as _;
            return;
        }
    }

    let chain = Chain::of(signal);
    match chain.handlers[LAYER].load(Acquire) {
        SIG_IGN if !is_fault => {}
        SIG_DFL | SIG_IGN => {
            // A fault comes again by itself, and leaves the same core dump as without us.
            set_action(signal, &default_action());
            if !is_fault {
                // SAFETY: `raise` is async-signal-safe and has no precondition.
                unsafe { libc::raise(signal) };
            }
        }
        handler => {
            if chain.flags[LAYER].load(Relaxed) & SA_RESETHAND != 0 {
                chain.handlers[LAYER].store(SIG_DFL, Release);
            }
            // SAFETY: the program gave this function for this signal. One that takes a single
            // argument ignores the other registers, which the kernel fills for it too.
            unsafe { mem::transmute::<usize, Handler>(handler)(signal, info, context) };
        }
    }
}
