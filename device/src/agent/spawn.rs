//! Starts the agent without the program noticing.
//!
//! `fork` would copy a large address space and run the program's handlers, and any ordinary child
//! ends in `SIGCHLD`. So two children borrow our memory in turn, as `vfork`'s does. The first has
//! no exit signal, is invisible to `wait`, and only orphans the second, which becomes the agent.
//! They make raw system calls alone: the C library's would run hooks on our state.

#![allow(unsafe_code)]

use std::ffi::{CStr, CString, c_int, c_void};
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::IntoRawFd;
use std::os::unix::ffi::OsStringExt;
use std::ptr;

use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;
use rustix::net::SocketAddrUnix;
use rustix::thread::CpuSet;

use super::{AGENT_VARIABLE, socket};

const STACK_LEN: usize = 128 << 10;
const BORROW_MEMORY: c_int = libc::CLONE_VM | libc::CLONE_VFORK;

struct Plan {
    program: CString,
    address: SocketAddrUnix,
    second_stack: *mut c_void,
    failure: Option<Errno>,
}

/// Returns once some agent holds the socket, be it ours or a rival launch's.
pub fn spawn_agent() -> io::Result<()> {
    let program = std::env::var_os(AGENT_VARIABLE).ok_or_else(|| {
        io::Error::other(format!("{AGENT_VARIABLE} is not set: start programs with `ferroce run`"))
    })?;
    let mut stacks = Box::<[u128]>::new_uninit_slice(2 * STACK_LEN / size_of::<u128>());
    let first_stack: *mut c_void = stacks.as_mut_ptr_range().end.cast();
    let mut plan = Plan {
        program: CString::new(program.into_vec())?,
        address: socket::address()?,
        second_stack: first_stack.wrapping_byte_sub(STACK_LEN),
        failure: None,
    };
    let (mut all, mut before) = (MaybeUninit::uninit(), MaybeUninit::uninit());
    // SAFETY: this thread is suspended while the children use `plan` and the stacks, and with all
    // signals blocked none of the program's handlers can run in them.
    unsafe {
        libc::sigfillset(all.as_mut_ptr());
        libc::pthread_sigmask(libc::SIG_SETMASK, all.as_ptr(), before.as_mut_ptr());
        match libc::clone(first_child, first_stack, BORROW_MEMORY, (&raw mut plan).cast()) {
            -1 => plan.failure = Some(last_errno()),
            pid => drop(libc::syscall(libc::SYS_wait4, pid, 0usize, libc::__WALL, 0usize)),
        }
        libc::pthread_sigmask(libc::SIG_SETMASK, before.as_ptr(), ptr::null_mut());
    }
    match plan.failure {
        None | Some(Errno::ADDRINUSE) => Ok(()),
        Some(errno @ (Errno::MFILE | Errno::NFILE | Errno::NOMEM)) => Err(errno.into()),
        Some(errno) => {
            let problem = format!("cannot start the agent {:?}: {errno}", plan.program);
            Err(io::Error::new(errno.kind(), problem))
        }
    }
}

extern "C" fn first_child(plan: *mut c_void) -> c_int {
    let (argument, plan) = (plan, plan.cast::<Plan>());
    // SAFETY: the plan's owner is suspended, as is this child while the second one runs.
    unsafe {
        let flags = BORROW_MEMORY | libc::SIGCHLD;
        if libc::clone(second_child, (*plan).second_stack, flags, argument) < 0 {
            (*plan).failure = Some(last_errno());
        }
    }
    0
}

extern "C" fn second_child(plan: *mut c_void) -> c_int {
    // SAFETY: everyone else who knows the plan is suspended.
    let plan = unsafe { &mut *plan.cast::<Plan>() };
    plan.failure = Some(detach(&plan.address).map_or_else(|errno| errno, |()| exec(&plan.program)));
    1
}

/// Leaves the program's session, directory, CPUs and descriptors, and listens on standard input.
fn detach(address: &SocketAddrUnix) -> rustix::io::Result<()> {
    close_everything();
    let _ = rustix::process::setsid();
    let _ = rustix::process::chdir(c"/");
    let mut every_cpu = CpuSet::new();
    (0..CpuSet::MAX_CPU).for_each(|cpu| every_cpu.set(cpu));
    let _ = rustix::thread::sched_setaffinity(None, &every_cpu);

    let listener = std::mem::ManuallyDrop::new(socket::open()?);
    rustix::io::fcntl_setfd(&*listener, rustix::io::FdFlags::empty())?;
    rustix::net::bind(&*listener, address)?;
    rustix::net::listen(&*listener, libc::SOMAXCONN)?;
    for _output in 1..=2 {
        let _ = rustix::fs::open(c"/dev/null", OFlags::WRONLY, Mode::empty())?.into_raw_fd();
    }
    Ok(())
}

fn close_everything() {
    // SAFETY: this child has a descriptor table of its own, and uses nothing that is in it.
    unsafe {
        if libc::syscall(libc::SYS_close_range, 0, u32::MAX, 0) < 0 {
            let limit = rustix::process::getrlimit(rustix::process::Resource::Nofile).current;
            for fd in 0..limit.unwrap_or(u64::MAX).min(1 << 20) {
                libc::syscall(libc::SYS_close, fd);
            }
        }
    }
}

fn exec(program: &CStr) -> Errno {
    let arguments = [program.as_ptr(), c"agent".as_ptr(), ptr::null()];
    let environment = [ptr::null::<u8>()];
    // SAFETY: both lists end in a null pointer, and their strings in a zero.
    unsafe {
        libc::syscall(libc::SYS_execve, program.as_ptr(), arguments.as_ptr(), environment.as_ptr())
    };
    last_errno()
}

/// Undoes, in the new agent, what `exec` keeps of the program's signal settings.
pub fn reset_signals() {
    let mut none = MaybeUninit::uninit();
    // SAFETY: no handler is installed, and the set is initialised before its use.
    unsafe {
        for signal in [libc::SIGHUP, libc::SIGINT, libc::SIGQUIT, libc::SIGTERM] {
            // Ignoring drops one that was aimed at the program before we left its session.
            libc::signal(signal, libc::SIG_IGN);
            libc::signal(signal, libc::SIG_DFL);
        }
        libc::sigemptyset(none.as_mut_ptr());
        libc::pthread_sigmask(libc::SIG_SETMASK, none.as_ptr(), ptr::null_mut());
    }
}

fn last_errno() -> Errno {
    Errno::from_io_error(&io::Error::last_os_error()).unwrap_or(Errno::IO)
}
