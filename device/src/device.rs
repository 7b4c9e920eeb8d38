//! The device of one process: its lanes, its helper and its session with the agent.

use std::io;
use std::ops::Deref;
use std::os::fd::AsFd;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::thread::JoinHandle;

use kernel_abi::verbs::EventType;
use once_cell::race::{OnceBool, OnceBox};

use crate::agent::{Notice, Session};
use crate::cm::Cm;
use crate::context::Objects;
use crate::engine::Engine;
use crate::link::shm::Inbound;
use crate::platform::Platform;
use crate::port::Port;
use crate::progress::{Lanes, helper};
use crate::status::ProcessReport;
use crate::sys::{descriptor, thread};

pub struct Device {
    pub(crate) platform: Arc<Platform>,
    pub(crate) lanes: Arc<Lanes>,
    /// Of all contexts. Taken before a lane's lock, never after.
    objects: Mutex<Objects>,
    cm: Arc<Cm>,
    is_closing: AtomicBool,
    has_failed: AtomicBool,
    helper_rounds: AtomicU32,
    /// Held while notices are read and handled. Taken before any other lock.
    notices: Mutex<()>,
}

/// A share in the process's device. When the last one goes, so do its thread and its descriptors.
#[derive(Clone)]
pub struct Lease(Arc<Running>);

struct Running {
    device: Arc<Device>,
    helper: Option<JoinHandle<()>>,
}

/// The device of one process. A forked child may find its parent's locked, so it appends its own.
struct Generation {
    pid: u32,
    running: Mutex<Weak<Running>>,
    child: OnceBox<Generation>,
}

static FIRST_GENERATION: OnceBox<Generation> = OnceBox::new();

fn this_generation() -> MutexGuard<'static, Weak<Running>> {
    let (pid, mut link) = (std::process::id(), &FIRST_GENERATION);
    loop {
        let generation = link.get_or_init(|| {
            Box::new(Generation { pid, running: Mutex::default(), child: OnceBox::new() })
        });
        if generation.pid == pid && generation.child.get().is_none() {
            return generation.running.lock().unwrap_or_else(PoisonError::into_inner);
        }
        link = &generation.child;
    }
}

fn current() -> Option<Arc<Running>> {
    this_generation().upgrade()
}

impl Device {
    /// The process's device, which is started if there is none or the last has failed.
    pub fn get() -> io::Result<Lease> {
        static HAS_HOOKS: OnceBool = OnceBool::new();
        let mut current = this_generation();
        if let Some(running) = current.upgrade().filter(|running| !running.device.has_failed()) {
            return Ok(Lease(running));
        }
        let running = Arc::new(Running::start()?);
        *current = Arc::downgrade(&running);
        HAS_HOOKS.get_or_init(|| {
            descriptor::set_move_barrier(wait_for_descriptor_users);
            thread::at_exit(send_held_acks);
            true
        });
        Ok(Lease(running))
    }

    pub fn session(&self) -> &Session {
        &self.platform.session
    }

    pub fn port(&self) -> &Port {
        &self.platform.port
    }

    pub fn cm(&self) -> &Arc<Cm> {
        &self.cm
    }

    pub(crate) fn objects(&self) -> MutexGuard<'_, Objects> {
        self.objects.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn has_failed(&self) -> bool {
        self.has_failed.load(SeqCst)
    }

    /// Says whether the helper is to go on.
    pub(crate) fn begin_round(&self) -> bool {
        self.helper_rounds.fetch_add(1, SeqCst);
        !self.is_closing.load(SeqCst)
    }

    /// Says whether any of them may have brought work for the lanes.
    pub(crate) fn read_notices(&self) -> bool {
        let _alone = self.notices.lock().unwrap_or_else(PoisonError::into_inner);
        let mut has_work = false;
        while !self.has_failed() {
            match self.session().next_notice() {
                Ok(Some(notice)) => has_work |= self.handle(notice),
                Ok(None) => break,
                Err(error) => self.fail(&format_args!("its agent has gone ({error})")),
            }
        }
        has_work
    }

    fn handle(&self, notice: Notice) -> bool {
        match notice {
            Notice::Ring { from, lane, ring } => {
                let peer = self.platform.peers.meet(from);
                match peer.and_then(|peer| Inbound::open(ring.as_fd(), peer)) {
                    Ok(ring) => drop(self.lanes.get(lane).with(|engine| engine.add_ring(ring))),
                    Err(error) => tracing::warn!("cannot map a peer's ring: {error}"),
                }
                return true;
            }
            Notice::Gone { process } => {
                self.lanes.for_each(|engine| engine.forget_process(process));
                return true;
            }
            Notice::XrcEvent { qpn, event } => {
                if let Ok(event) = EventType::try_from(event) {
                    self.objects().raise_xrc_event(qpn, event);
                }
            }
            Notice::Report { token } => {
                let mut qps = self.objects().report_xrc_qps(self.session());
                self.lanes.for_each(|engine| qps.extend(engine.report()));
                // If the agent has gone, the next notice says so.
                let _ = self.session().report(token, ProcessReport { qps });
            }
            Notice::Cm(notice) => self.cm.handle(notice),
        }
        false
    }

    fn fail(&self, why: &dyn std::fmt::Display) {
        tracing::warn!("the device has failed: {why}; close it and open it again");
        self.has_failed.store(true, SeqCst);
        self.objects().raise_device_event(EventType::DeviceFatal);
        self.lanes.for_each(Engine::fail);
        self.cm.fail();
    }
}

impl Running {
    fn start() -> io::Result<Self> {
        let platform = Arc::new(Platform::open()?);
        let device = Arc::new(Device {
            cm: Arc::new(Cm::new(platform.session.clone(), platform.port.clone())),
            platform,
            lanes: Arc::default(),
            objects: Mutex::default(),
            is_closing: AtomicBool::new(false),
            has_failed: AtomicBool::new(false),
            helper_rounds: AtomicU32::new(0),
            notices: Mutex::default(),
        });
        // With an interface this binds the port, which had better fail now than at the first QP.
        device.lanes.ensure_open(0, &device.platform)?;
        let shared = device.clone();
        let helper = thread::spawn_quiet("ferroce", move || {
            while catch_unwind(AssertUnwindSafe(|| helper::run(&shared))).is_err() {
                if shared.has_failed() {
                    break;
                }
                shared.fail(&"its helper thread panicked");
            }
        });
        Ok(Self { helper: Some(helper.inspect_err(|_| device.lanes.close())?), device })
    }

    fn is_helper(&self) -> bool {
        self.helper
            .as_ref()
            .is_some_and(|helper| helper.thread().id() == std::thread::current().id())
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.device.is_closing.store(true, SeqCst);
        self.device.platform.wakeup.kick();
        if !self.is_helper() {
            self.helper.take().map(JoinHandle::join);
        }
        self.device.lanes.close();
    }
}

impl Deref for Lease {
    type Target = Device;

    fn deref(&self) -> &Device {
        &self.0.device
    }
}

/// The program is about to reuse the number of one of our descriptors.
fn wait_for_descriptor_users() {
    let Some(running) = current() else { return };
    let device = &running.device;
    let round = device.helper_rounds.load(SeqCst);
    device.platform.wakeup.kick();
    let has_ended = || running.helper.as_ref().is_none_or(JoinHandle::is_finished);
    while device.helper_rounds.load(SeqCst) == round && !has_ended() {
        std::thread::yield_now();
    }
    device.lanes.barrier();
}

/// A program may exit right after a receive, while its ACK still waits for a reply.
extern "C" fn send_held_acks() {
    /// The exiting thread itself may hold a lane, if it exits from a signal handler.
    const TRIES: usize = 100;
    let _ = catch_unwind(|| {
        let Some(running) = current() else { return };
        for lane in running.device.lanes.open_lanes() {
            for _ in 0..TRIES {
                if lane.try_with(Engine::send_held_acks).is_some() {
                    break;
                }
                std::thread::yield_now();
            }
        }
    });
}
