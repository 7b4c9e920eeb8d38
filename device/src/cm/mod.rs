//! rdma_cm inside a process: what the kernel would do behind librdmacm's commands.
//!
//! Addresses, routes, QP attributes and event queues are kept here. Ports and the connections' state
//! machines are the agent's.

mod addressing;
mod channel;
mod connecting;
mod events;
mod identifier;
mod notices;
mod qp_attributes;

use std::collections::BTreeMap;
use std::io;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use kernel_abi::{Errno, ucm};
use transport::cm::{Action, Id};

pub use self::channel::{Channel, DEVICE_NUMBER, Memory};
use self::identifier::Identifier;
use crate::agent::cm::{Command, Notice};
use crate::agent::{Request, Session};
use crate::port::Port;

/// librdmacm's name for an identifier or a multicast membership.
type Handle = u32;

/// All the identifiers of a process.
pub struct Cm(Mutex<Identifiers>);

struct Identifiers {
    session: Arc<Session>,
    port: Arc<Port>,
    all: slab::Slab<Identifier>,
    memberships: slab::Slab<events::Membership>,
    by_agent_id: BTreeMap<Id, Handle>,
}

impl Cm {
    pub fn new(session: Arc<Session>, port: Arc<Port>) -> Self {
        let (all, memberships, by_agent_id) = Default::default();
        Self(Mutex::new(Identifiers { session, port, all, memberships, by_agent_id }))
    }

    /// Turns what the agent says into events.
    pub fn handle(&self, notice: Notice) {
        self.lock().handle(notice);
    }

    /// Tells the program that the agent has gone, and every connection with it.
    pub fn fail(&self) {
        for (handle, identifier) in &self.lock().all {
            identifier.raise(handle as Handle, events::plain(ucm::event::DEVICE_REMOVAL, 0));
        }
    }

    fn lock(&self) -> MutexGuard<'_, Identifiers> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Identifiers {
    fn get(&self, handle: Handle) -> Result<&Identifier> {
        self.all.get(handle as usize).ok_or_else(no_such_identifier)
    }

    fn get_mut(&mut self, handle: Handle) -> Result<&mut Identifier> {
        self.all.get_mut(handle as usize).ok_or_else(no_such_identifier)
    }

    fn command(&self, id: Id, command: Command) -> io::Result<()> {
        self.session.ask(&Request::Cm { id, command })
    }

    /// With the agent gone there is nothing left to release.
    fn release(&self, id: Id) {
        let _ = self.command(id, Command::Act(Action::Release));
    }
}

/// A refused command: the program's errno, and the log's explanation.
#[derive(Debug)]
struct Refusal {
    errno: Errno,
    why: String,
}

type Result<T> = std::result::Result<T, Refusal>;

fn refusal(errno: Errno, why: impl ToString) -> Refusal {
    Refusal { errno, why: why.to_string() }
}

/// For `map_err`: keeps an error's errno, and says what it was about.
fn because(context: impl std::fmt::Display) -> impl FnOnce(io::Error) -> Refusal {
    move |error| match Errno::from_io_error(&error).unwrap_or(Errno::IO) {
        Errno::IO => refusal(Errno::IO, "the agent has gone"),
        errno => refusal(errno, format!("{context}: {error}")),
    }
}

fn no_such_identifier() -> Refusal {
    refusal(Errno::NOENT, "no such rdma_cm_id")
}
