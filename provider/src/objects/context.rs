//! An open device, and the back end behind it.

use std::os::fd::{AsRawFd, BorrowedFd};
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::{AtomicPtr, Ordering};

use kernel_abi::backend::Backend;
use kernel_abi::kernel::{Client, Repair};
use kernel_abi::lock::SpinLock;
use kernel_abi::{Errno, Result};
use rustix::fs::{Mode, OFlags};

use crate::boundary::guard;
use crate::libibverbs::public::ibv_context;
use crate::libibverbs::{Library, private};
use crate::{fork, hooks};

/// The one port that either device has.
const PORT: u8 = 1;

#[repr(C)]
pub struct Context {
    ibv: ibv_context,
    pub library: &'static Library,
    /// A boxed session. One that was inherited is leaked, because dropping it would destroy the
    /// parent's objects.
    session: AtomicPtr<Session>,
    reopening: SpinLock<()>,
}

/// One process's use of a context.
pub struct Session {
    pub backend: Box<dyn Backend>,
    /// What the kernel device's completions must pass through.
    pub repair: Option<Arc<Repair>>,
    pub max_message: u32,
    generation: u32,
}

impl Session {
    fn open(ibv: &ibv_context, inherited: bool) -> Result<*mut Self> {
        let node = private::name(&ibv.device.dev_name);
        let (backend, repair): (Box<dyn Backend>, _) = if node == hooks::DEVICE_NODE {
            (Box::new(device::Context::open()?), None)
        } else {
            if inherited {
                reopen_device(node, ibv.cmd_fd)?;
            }
            // SAFETY: libibverbs closes the descriptor only after the session is dropped.
            let client = Client::open(unsafe { BorrowedFd::borrow_raw(ibv.cmd_fd) })?;
            let repair = client.repair();
            (Box::new(client), Some(repair))
        };
        let max_message = backend.query_port(PORT)?.max_msg_sz;
        ibv.async_fd.set(backend.async_fd());
        ibv.num_comp_vectors.set(backend.completion_vectors());
        Ok(Box::into_raw(Box::new(Self {
            backend,
            repair,
            max_message,
            generation: fork::generation(),
        })))
    }

    pub fn is_inherited(&self) -> bool {
        self.generation != fork::generation()
    }
}

/// Makes the command descriptor this process's own, instead of one shared with its parent.
fn reopen_device(node: &str, cmd_fd: i32) -> Result<()> {
    let flags = OFlags::RDWR | OFlags::CLOEXEC;
    let device = rustix::fs::open(format!("/dev/infiniband/{node}"), flags, Mode::empty())
        .inspect_err(|errno| tracing::warn!("cannot open {node} again after fork: {errno}"))?;
    // SAFETY: the context owns `cmd_fd`, and nothing in this process uses what it was open on.
    let moved = unsafe { libc::dup3(device.as_raw_fd(), cmd_fd, libc::O_CLOEXEC) };
    if moved < 0 { Err(Errno::BADF) } else { Ok(()) }
}

impl Context {
    /// Completes a context that libibverbs has allocated, or frees it.
    ///
    /// # Safety
    /// `ibv` must be new from [`Library::new_context`], with room for a `Context`.
    pub unsafe fn open(library: &'static Library, ibv: NonNull<ibv_context>) -> Result<()> {
        let context = ibv.cast::<Self>().as_ptr();
        // SAFETY: the library has initialised its part, and zeros are an open lock.
        unsafe {
            let session =
                Session::open(ibv.as_ref(), false).inspect_err(|_| library.free_context(ibv))?;
            (&raw mut (*context).library).write(library);
            (&raw mut (*context).session).write(AtomicPtr::new(session));
        }
        Ok(())
    }

    /// This process's session. A forked child gets a new one, without the parent's objects.
    pub fn session(&self) -> Result<&Session> {
        if self.current().is_inherited() {
            let _one_thread = self.reopening.lock();
            if self.current().is_inherited() {
                self.session.store(Session::open(&self.ibv, true)?, Ordering::Release);
            }
        }
        Ok(self.current())
    }

    pub fn backend(&self) -> Result<&dyn Backend> {
        Ok(&*self.session()?.backend)
    }

    fn current(&self) -> &Session {
        // SAFETY: the pointer is from `Session::open`, and is freed only with the context.
        unsafe { &*self.session.load(Ordering::Acquire) }
    }
}

pub unsafe extern "C" fn free_context(context: NonNull<Context>) {
    // SAFETY: the program is closing the context, so nothing else uses it or its session.
    guard((), || unsafe {
        let Context { ibv, library, session, .. } = context.as_ref();
        if !context.as_ref().current().is_inherited() {
            drop(Box::from_raw(session.load(Ordering::Acquire)));
            ibv.async_fd.set(-1);
        }
        library.free_context(context.cast());
    });
}
