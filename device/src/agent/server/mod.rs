//! The agent's process: one thread, which waits for events and never for a client.

mod blocks;
mod cm;
mod holders;
mod multicast;
mod outbox;
mod process;
mod requests;
mod survey;
mod wire;
mod xrc;

use std::collections::BTreeMap;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::rc::Rc;
use std::time::{Duration, Instant};

use rustix::buffer::spare_capacity;
use rustix::event::epoll::{self, EventData, EventFlags};
use rustix::io::Errno;
use rustix::net::{RecvFlags, SocketFlags};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use self::outbox::Outbox;
use self::process::Process;
use super::protocol::{Bulletin, GREETING, Refusal};
use super::socket::{self, is_errno};
use super::spawn::reset_signals;
use super::table::Table;
use crate::counters::Totals;
use crate::sys::shared::Shared;

/// How long an agent that was started on demand outlives its last process.
const LINGER: Duration = Duration::from_millis(1500);

/// Runs the agent. If standard input is its listening socket, as when a program started it, it
/// returns once idle; otherwise it binds that socket itself and runs until it is killed.
pub fn serve() -> io::Result<()> {
    let on_demand = rustix::net::sockopt::socket_acceptconn(io::stdin()).unwrap_or(false);
    let listener = if on_demand {
        reset_signals();
        io::stdin().as_fd().try_clone_to_owned()?
    } else {
        bind()?
    };
    let hard = getrlimit(Resource::Nofile).maximum;
    let _ = setrlimit(Resource::Nofile, Rlimit { current: hard, maximum: hard });
    Agent::new(listener)?.run(on_demand)
}

fn bind() -> io::Result<OwnedFd> {
    let listener = socket::open()?;
    match rustix::net::bind(&listener, &socket::address()?) {
        Err(Errno::ADDRINUSE) => Err(io::Error::new(
            io::ErrorKind::AddrInUse,
            format!("@{} is taken: an agent already runs in this namespace", socket::name()),
        )),
        outcome => Ok(outcome.map(|()| listener)?),
    }
}

/// What became ready.
#[derive(Clone, Copy)]
enum Source {
    Listener,
    Calls(u32),
    Bulletins(u32),
    /// By interface index.
    Wire(u32),
}

impl Source {
    fn token(self) -> EventData {
        let (kind, number) = match self {
            Self::Listener => (0, 0),
            Self::Calls(client) => (1, client),
            Self::Bulletins(client) => (2, client),
            Self::Wire(interface) => (3, interface),
        };
        EventData::new_u64(kind << 32 | u64::from(number))
    }

    fn from_token(token: EventData) -> Self {
        match (token.u64() >> 32, token.u64() as u32) {
            (0, _) => Self::Listener,
            (1, client) => Self::Calls(client),
            (2, client) => Self::Bulletins(client),
            (_, interface) => Self::Wire(interface),
        }
    }
}

struct Client {
    pid: u32,
    calls: Outbox,
}

struct Agent {
    poller: Rc<OwnedFd>,
    listener: OwnedFd,
    last_client: u32,
    clients: BTreeMap<u32, Client>,
    /// By client number.
    processes: BTreeMap<u32, Process>,
    last_busy: Instant,
    table_file: Rc<OwnedFd>,
    blocks: blocks::Blocks,
    xrc: xrc::Domains,
    groups: multicast::Groups,
    wire: wire::Wire,
    cm: cm::Service,
    surveys: BTreeMap<u32, survey::Survey>,
    /// By the processes that have ended.
    counted_before: Totals,
}

impl Agent {
    fn new(listener: OwnedFd) -> io::Result<Self> {
        rustix::net::listen(&listener, libc::SOMAXCONN)?;
        rustix::io::ioctl_fionbio(&listener, true)?;
        let poller = Rc::new(epoll::create(epoll::CreateFlags::CLOEXEC)?);
        epoll::add(&poller, &listener, Source::Listener.token(), EventFlags::IN)?;
        let (table, table_file) = Shared::<Table>::create("ferroce-table")?;
        let table = Rc::new(table);
        Ok(Self {
            wire: wire::Wire::new(poller.clone()),
            cm: cm::Service::new(),
            poller,
            listener,
            last_client: 0,
            clients: BTreeMap::new(),
            processes: BTreeMap::new(),
            last_busy: Instant::now(),
            table_file: Rc::new(table_file),
            blocks: blocks::Blocks::new(),
            xrc: xrc::Domains::new(table.clone()),
            groups: multicast::Groups::new(table),
            surveys: BTreeMap::new(),
            counted_before: Totals::default(),
        })
    }

    fn run(mut self, exit_when_idle: bool) -> io::Result<()> {
        let mut events = Vec::with_capacity(64);
        loop {
            let now = Instant::now();
            let due = self.advance(now);
            let exit = (exit_when_idle && self.clients.is_empty()).then(|| self.last_busy + LINGER);
            let deadline = due.into_iter().chain(exit).min();
            let timeout = deadline.and_then(|at| at.saturating_duration_since(now).try_into().ok());
            match epoll::wait(&self.poller, spare_capacity(&mut events), timeout.as_ref()) {
                Ok(0) if exit.is_some_and(|exit| Instant::now() >= exit) => return Ok(()),
                Ok(_) | Err(Errno::INTR) => {}
                Err(errno) => return Err(errno.into()),
            }
            for event in events.drain(..) {
                self.handle(Source::from_token(event.data), event.flags);
            }
        }
    }

    /// Does what the last events and the clock call for, and says when more will be due.
    fn advance(&mut self, now: Instant) -> Option<Instant> {
        let due = self.cm.advance(&mut self.wire);
        for (process, notice) in std::mem::take(&mut self.cm.notices) {
            self.tell(process, &Bulletin::Cm(notice));
        }
        self.wire.close_unused(|interface| self.cm.uses(interface));
        self.finish_surveys(now);
        self.surveys.values().map(|survey| survey.deadline).chain(due).min()
    }

    fn handle(&mut self, source: Source, flags: EventFlags) {
        match source {
            Source::Listener => {
                if let Err(error) = self.accept() {
                    tracing::warn!("a connection to the agent was refused: {error}");
                }
            }
            Source::Calls(client) if flags == EventFlags::OUT => {
                self.clients.entry(client).and_modify(|client| client.calls.flush());
            }
            Source::Bulletins(client) if flags == EventFlags::OUT => {
                self.processes.entry(client).and_modify(|process| process.bulletins.flush());
            }
            Source::Calls(client) => self.hear(client),
            Source::Bulletins(client) => self.remove(client),
            Source::Wire(interface) => {
                for arrival in self.wire.receive(interface) {
                    match arrival {
                        Ok((peer, message)) => self.cm.receive(peer, message),
                        Err(reason) => self.cm.counters.count_drop(reason),
                    }
                }
            }
        }
    }

    fn accept(&mut self) -> io::Result<()> {
        let socket = rustix::net::accept_with(&self.listener, SocketFlags::CLOEXEC)
            // Out of descriptors, the listener stays ready: do not spin on it.
            .inspect_err(|_| std::thread::sleep(Duration::from_millis(1)))?;
        let pid = socket::check_peer(socket.as_fd())?;
        let id = self.last_client.checked_add(1).ok_or(Errno::OVERFLOW)?;
        self.last_client = id;
        let mut calls = Outbox::new(socket, &self.poller, Source::Calls(id))?;
        calls.post(&GREETING, Vec::new());
        self.clients.insert(id, Client { pid, calls });
        Ok(())
    }

    fn hear(&mut self, id: u32) {
        let Some(client) = self.clients.get(&id) else { return };
        let outcome = match socket::receive(client.calls.as_fd(), RecvFlags::empty()) {
            Ok((request, descriptors)) => self.execute(id, request, descriptors),
            Err(error) if is_errno(&error, Errno::AGAIN) => return,
            Err(error) if is_errno(&error, Errno::MFILE) => Err(error),
            Err(_) => return self.remove(id),
        };
        let Some(Client { calls, .. }) = self.clients.get_mut(&id) else { return };
        match outcome {
            Ok(Some(answer)) => calls.post_packet(Ok(answer.packet), answer.descriptors),
            Ok(None) => {}
            Err(error) => calls.post(&Err::<(), _>(Refusal::from(error)), Vec::new()),
        }
    }

    fn tell(&mut self, process: u32, bulletin: &Bulletin) {
        self.processes.entry(process).and_modify(|process| process.tell(bulletin));
    }

    fn remove(&mut self, id: u32) {
        self.clients.remove(&id);
        let Some(process) = self.processes.remove(&id) else { return };
        self.last_busy = Instant::now();
        self.counted_before += process.presence.totals();
        self.blocks.forget(id);
        self.wire.forget(id, &self.groups);
        // If this fails, the old steering still serves every block that is left.
        let _ = self.wire.steer(&self.blocks);
        self.cm.forget(id);
        self.xrc.forget(id);
        self.groups.forget(id);
        for other in process.acquaintances {
            self.processes.entry(other).and_modify(|other| {
                other.acquaintances.remove(&id);
                other.tell(&Bulletin::Gone { process: id });
            });
        }
    }
}
