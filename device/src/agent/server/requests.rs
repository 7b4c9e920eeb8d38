//! Carries out each request.

use std::collections::BTreeSet;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::rc::Rc;

use rustix::io::Errno;
use rustix::net::{AddressFamily, SocketFlags, SocketType, socketpair};
use serde::Serialize;

use super::outbox::Outbox;
use super::process::Process;
use super::{Agent, Source};
use crate::agent::Endpoint;
use crate::agent::protocol::{Bulletin, Introduction, Launch, Refusal, Request};
use crate::agent::socket::{Packet, exactly};
use crate::presence::MAX_LANES;
use crate::sys::shared::Shared;

pub struct Answer {
    pub packet: Packet,
    pub descriptors: Vec<Rc<OwnedFd>>,
}

fn answer(value: impl Serialize) -> io::Result<Answer> {
    answer_with(value, Vec::new())
}

fn answer_with(value: impl Serialize, descriptors: Vec<Rc<OwnedFd>>) -> io::Result<Answer> {
    Ok(Answer { packet: Packet::new(&Ok::<_, Refusal>(value))?, descriptors })
}

fn done(outcome: Result<impl Serialize, impl Into<io::Error>>) -> io::Result<Answer> {
    answer(outcome.map_err(Into::into)?)
}

fn endpoint(process: u32, lane: u8) -> Result<Endpoint, Errno> {
    if usize::from(lane) < MAX_LANES { Ok(Endpoint { process, lane }) } else { Err(Errno::INVAL) }
}

impl Agent {
    /// `None` if the answer comes later.
    pub(super) fn execute(
        &mut self,
        client: u32,
        request: Request,
        descriptors: Vec<OwnedFd>,
    ) -> io::Result<Option<Answer>> {
        let attached = self.processes.contains_key(&client);
        match request {
            Request::Status => {
                self.start_survey(client);
                return Ok(None);
            }
            Request::PortCounters => answer(self.port_counters()),
            Request::Attach(launch) if !attached => self.attach(client, launch, descriptors),
            Request::Attach(_) => Err(Errno::ISCONN.into()),
            _ if !attached => Err(Errno::NOTCONN.into()),

            Request::ClaimBlock { lane } => {
                let block = self.blocks.claim(endpoint(client, lane)?).ok_or(Errno::NOMEM)?;
                self.wire.steer(&self.blocks)?;
                answer(block)
            }
            Request::Locate { block } => match self.blocks.owner(block) {
                Some(owner) => {
                    let (introduction, descriptors) = self.introduce(owner, client)?;
                    answer_with(Some(introduction), descriptors)
                }
                None => answer(None::<Introduction>),
            },
            Request::OfferRing { from_lane, to } => {
                let [ring] = exactly(descriptors)?;
                done(self.offer_ring(endpoint(client, from_lane)?, to, ring))
            }
            Request::WireSocket { lane } => {
                let netdev = self.processes[&client].launch.netdev.as_ref().ok_or(Errno::NODEV)?;
                let socket = self.wire.socket(netdev, endpoint(client, lane)?)?;
                self.wire.steer(&self.blocks)?;
                answer_with((), vec![Rc::new(socket)])
            }

            Request::OpenXrcd { inode, create, exclusive } => {
                done(self.xrc.open(client, inode, create, exclusive))
            }
            Request::CloseXrcd { xrcd } => done(self.xrc.close(client, xrcd)),
            Request::CreateXrcQp { xrcd } => done(self.xrc.create_qp(client, xrcd)),
            Request::OpenXrcQp { xrcd, qpn } => done(self.xrc.open_qp(client, xrcd, qpn)),
            Request::ReleaseXrcQp { qpn } => done(self.xrc.release_qp(client, qpn)),
            Request::RaiseXrcEvent { qpn, event } => {
                for opener in self.xrc.openers(qpn) {
                    self.tell(opener, &Bulletin::XrcEvent { qpn, event });
                }
                answer(())
            }

            Request::Join { gid, lane } => {
                self.groups.join(gid, endpoint(client, lane)?);
                answer(())
            }
            Request::Leave { gid, lane } => done(self.groups.leave(gid, endpoint(client, lane)?)),
            Request::Members { gid } => answer(self.groups.member_blocks(gid, &self.blocks)),

            Request::Bind { space, address, sharing } => {
                done(self.cm.bind(client, space, address, sharing))
            }
            Request::Cm { id, command } => done(self.cm.execute(client, id, command)),

            Request::Report { token, report } => {
                self.take_report(client, token, report);
                answer(())
            }
        }
        .map(Some)
    }

    fn attach(&mut self, id: u32, launch: Launch, descriptors: Vec<OwnedFd>) -> io::Result<Answer> {
        let [wake, presence] = exactly(descriptors)?;
        let (ours, theirs) =
            socketpair(AddressFamily::UNIX, SocketType::SEQPACKET, SocketFlags::CLOEXEC, None)?;
        let process = Process {
            pid: self.clients[&id].pid,
            launch,
            presence: Shared::open(presence.as_fd())?,
            bulletins: Outbox::new(ours, &self.poller, Source::Bulletins(id))?,
            descriptors: [wake, presence].map(Rc::new),
            acquaintances: BTreeSet::new(),
        };
        self.cm.attach(id, process.pid, &process.launch);
        self.processes.insert(id, process);
        answer_with(id, vec![self.table_file.clone(), Rc::new(theirs)])
    }

    /// From now on each of the two hears of the other's end.
    fn introduce(
        &mut self,
        who: Endpoint,
        to: u32,
    ) -> io::Result<(Introduction, Vec<Rc<OwnedFd>>)> {
        self.processes.get_mut(&to).ok_or(Errno::SRCH)?.acquaintances.insert(who.process);
        let process = self.processes.get_mut(&who.process).ok_or(Errno::SRCH)?;
        process.acquaintances.insert(to);
        Ok(process.introduce(who))
    }

    fn offer_ring(&mut self, from: Endpoint, to: Endpoint, ring: OwnedFd) -> io::Result<()> {
        let Endpoint { process, lane } = endpoint(to.process, to.lane)?;
        let (from, mut descriptors) = self.introduce(from, process)?;
        descriptors.push(Rc::new(ring));
        let target = self.processes.get_mut(&process).ok_or(Errno::SRCH)?;
        target.bulletins.post(&Bulletin::Ring { from, lane }, descriptors);
        Ok(())
    }
}
