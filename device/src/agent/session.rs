//! A process's standing connection to the agent.

use std::io;
use std::net::Ipv6Addr;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use rustix::io::{Errno, retry_on_intr};
use rustix::net::RecvFlags;
use serde::de::DeserializeOwned;

use super::connect::{call, connect_or_spawn};
use super::protocol::{Bulletin, Interface, Introduction, Launch, Request};
use super::socket::{self, exactly, is_errno};
use super::table::Table;
use super::{Endpoint, cm};
use crate::port::Port;
use crate::status::ProcessReport;
use crate::sys::Descriptor;
use crate::sys::shared::Shared;

/// How to reach an endpoint of this host.
#[derive(Debug)]
pub struct Contact {
    pub endpoint: Endpoint,
    /// As the agent sees it; zero if it cannot.
    pub pid: u32,
    pub wake: OwnedFd,
    pub presence: OwnedFd,
}

/// What the agent tells a process unasked.
#[derive(Debug)]
pub enum Notice {
    /// `from` will send to our `lane` through this ring.
    Ring {
        from: Contact,
        lane: u8,
        ring: OwnedFd,
    },
    /// A process that we located, or that offered us a ring, has ended.
    Gone {
        process: u32,
    },
    XrcEvent {
        qpn: u32,
        event: u32,
    },
    /// To be answered with [`Session::report`].
    Report {
        token: u64,
    },
    /// For [`Cm::handle`](crate::cm::Cm::handle).
    Cm(cm::Notice),
}

/// The agent releases all that a session holds when it is dropped, or its process ends.
/// Once the agent has gone, every call gives `EIO`.
pub struct Session {
    id: u32,
    calls: Mutex<Descriptor>,
    bulletins: Descriptor,
    table: Shared<Table>,
}

impl Session {
    /// Peers get `wake`, an eventfd, and `presence`, the memfd of a `Presence`.
    pub fn open(port: &Port, wake: BorrowedFd<'_>, presence: BorrowedFd<'_>) -> io::Result<Self> {
        let netdev = port.netdev();
        let launch = Launch {
            device: port.name().to_owned(),
            netdev: netdev.map(|found| Interface { name: found.name.clone(), index: found.index }),
            fault: port.options().fault.map(|spec| spec.to_string()),
            capture: port.options().capture.clone().map(Into::into),
        };
        let calls = Descriptor::new(connect_or_spawn()?)?;
        let (id, descriptors) = call(&calls, &Request::Attach(launch), &[wake, presence])?;
        let [table, bulletins] = exactly(descriptors)?;
        let (table, bulletins) = (Shared::open(table.as_fd())?, Descriptor::new(bulletins)?);
        Ok(Self { id, calls: Mutex::new(calls), bulletins, table })
    }

    /// This process's part of an [`Endpoint`].
    pub fn id(&self) -> u32 {
        self.id
    }

    #[inline]
    pub fn table(&self) -> &Table {
        &self.table
    }

    /// Readable while [`Self::next_notice`] has something to say.
    pub fn notice_fd(&self) -> BorrowedFd<'_> {
        self.bulletins.as_fd()
    }

    /// Does not wait for a notice. An error means that the agent has gone. One thread may call it.
    pub fn next_notice(&self) -> io::Result<Option<Notice>> {
        // Peeking first keeps a ring for later if this process has run out of descriptors.
        let peeked = socket::receive(self.notice_fd(), RecvFlags::PEEK | RecvFlags::DONTWAIT);
        let (bulletin, descriptors) = match peeked {
            Err(error) if is_errno(&error, Errno::AGAIN) => return Ok(None),
            Err(error) if is_errno(&error, Errno::MFILE) => {
                std::thread::sleep(Duration::from_millis(1));
                return Ok(None);
            }
            outcome => outcome?,
        };
        retry_on_intr(|| rustix::net::recv(self.notice_fd(), &mut [0; 1], RecvFlags::DONTWAIT))?;
        Ok(Some(match bulletin {
            Bulletin::Ring { from, lane } => {
                let [wake, presence, ring] = exactly(descriptors)?;
                Notice::Ring { from: contact(from, [wake, presence]), lane, ring }
            }
            Bulletin::Gone { process } => Notice::Gone { process },
            Bulletin::XrcEvent { qpn, event } => Notice::XrcEvent { qpn, event },
            Bulletin::Report { token } => Notice::Report { token },
            Bulletin::Cm(notice) => Notice::Cm(notice),
        }))
    }

    /// `ENOMEM` when all blocks are taken.
    pub fn claim_block(&self, lane: u8) -> io::Result<u16> {
        self.ask(&Request::ClaimBlock { lane })
    }

    /// The owner of a block, who may be this process.
    pub fn locate(&self, block: u16) -> io::Result<Option<Contact>> {
        let (found, descriptors): (Option<_>, _) = self.call(&Request::Locate { block }, &[])?;
        found.map(|owner| Ok(contact(owner, exactly(descriptors)?))).transpose()
    }

    /// `ESRCH` if the target has ended.
    pub fn offer_ring(&self, from_lane: u8, to: Endpoint, ring: BorrowedFd<'_>) -> io::Result<()> {
        self.call(&Request::OfferRing { from_lane, to }, &[ring]).map(|(done, _)| done)
    }

    /// The socket that receives the packets for the lane's blocks.
    pub fn wire_socket(&self, lane: u8) -> io::Result<OwnedFd> {
        let ((), descriptors) = self.call(&Request::WireSocket { lane }, &[])?;
        exactly(descriptors).map(|[socket]| socket)
    }

    /// `inode` is a file's device and inode numbers; without it the domain is private.
    pub fn open_xrcd(
        &self,
        inode: Option<(u64, u64)>,
        create: bool,
        exclusive: bool,
    ) -> io::Result<u32> {
        self.ask(&Request::OpenXrcd { inode, create, exclusive })
    }

    pub fn close_xrcd(&self, xrcd: u32) -> io::Result<()> {
        self.ask(&Request::CloseXrcd { xrcd })
    }

    pub fn create_xrc_qp(&self, xrcd: u32) -> io::Result<u32> {
        self.ask(&Request::CreateXrcQp { xrcd })
    }

    pub fn open_xrc_qp(&self, xrcd: u32, qpn: u32) -> io::Result<()> {
        self.ask(&Request::OpenXrcQp { xrcd, qpn })
    }

    /// Undoes one create or open. The last frees the record.
    pub fn release_xrc_qp(&self, qpn: u32) -> io::Result<()> {
        self.ask(&Request::ReleaseXrcQp { qpn })
    }

    /// Tells every process that has the QP open, this one included.
    pub fn raise_xrc_event(&self, qpn: u32, event: u32) -> io::Result<()> {
        self.ask(&Request::RaiseXrcEvent { qpn, event })
    }

    /// Joins are counted.
    pub fn join(&self, gid: Ipv6Addr, lane: u8) -> io::Result<()> {
        self.ask(&Request::Join { gid, lane })
    }

    pub fn leave(&self, gid: Ipv6Addr, lane: u8) -> io::Result<()> {
        self.ask(&Request::Leave { gid, lane })
    }

    /// One block of each endpoint that has joined, our own included.
    pub fn members(&self, gid: Ipv6Addr) -> io::Result<Vec<u16>> {
        self.ask(&Request::Members { gid })
    }

    pub fn report(&self, token: u64, report: ProcessReport) -> io::Result<()> {
        self.ask(&Request::Report { token, report })
    }

    pub(crate) fn ask<T: DeserializeOwned>(&self, request: &Request) -> io::Result<T> {
        Ok(self.call(request, &[])?.0)
    }

    fn call<T: DeserializeOwned>(
        &self,
        request: &Request,
        descriptors: &[BorrowedFd<'_>],
    ) -> io::Result<(T, Vec<OwnedFd>)> {
        call(&*self.calls.lock().unwrap_or_else(PoisonError::into_inner), request, descriptors)
    }
}

fn contact(introduction: Introduction, [wake, presence]: [OwnedFd; 2]) -> Contact {
    Contact { endpoint: introduction.endpoint, pid: introduction.pid, wake, presence }
}
