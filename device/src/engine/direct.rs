//! When a request takes the short cut of [`crate::link::direct`], and when a permit is granted.

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use kernel_abi::rxe::Payload;
use kernel_abi::verbs::{Access, WrOpcode};
use transport::qp::{Host, State, Status};
use wire::{Remote, Service};

use super::turn::Incoming;
use super::{Common, Qp};
use crate::counters::Counter;
use crate::link::direct::{self, Direction, Permit};
use crate::link::lend;
use crate::memory::{Accessor, Span};
use crate::presence::Attendance;

/// Beyond this, two copies on two cores make up for waking the helper.
const LONGEST: u32 = 128 << 10;
/// A helper that has just had the core for a long message may wait a scheduler tick for the next.
const LONGEST_TO_BUSY_PROGRAM: u32 = 8 << 20;

/// What a transfer of a few bytes may take, on a slow machine.
const LONGEST_SHORT_CALL: Duration = Duration::from_micros(20);

/// A request that follows the last transfer this closely is part of a stream, which the ring
/// serves better.
#[derive(Clone, Copy)]
pub struct StreamUntil(Instant);

impl Qp {
    /// Runs the only posted request by the short cut, if that is allowed and worth it.
    #[inline]
    pub(super) fn try_direct(&mut self, common: &mut Common) -> Option<()> {
        let sends = self.parts.made_of.sends.as_mut().filter(|_| self.machine.is_idle())?;
        let wqe = sends.ring.peek(0)?;
        let direction = match wqe.opcode() {
            Ok(WrOpcode::RdmaWrite) => Direction::Write,
            Ok(WrOpcode::RdmaRead) => Direction::Read,
            _ => return None,
        };
        self.transfer(common, direction)?;
        self.step(common, Incoming::NONE, |_, turn| turn.retire_request(Status::Success));
        Some(())
    }

    #[inline(never)]
    fn transfer(&mut self, common: &mut Common, direction: Direction) -> Option<()> {
        let (Self { machine, parts }, Common { egress, memory, platform, .. }) = (self, common);
        let sends = parts.made_of.sends.as_ref()?;
        let wqe = sends.ring.get(0)?;
        let (target, length, peer_qpn) = (wqe.rdma(), wqe.dma.length, parts.settings.peer_qpn);
        // A mark shows that the peer has accepted this connection's packets.
        let is_eligible = machine.state() == State::ReadyToSend
            && matches!(parts.made_of.service, Service::Rc | Service::Uc)
            && sends.ring.get(1).is_none()
            && parts.destination.is_near
            && parts.mark != 0
            && !egress.is_tapped();
        let ring = is_eligible.then(|| egress.near.ring_to(parts.destination.block))??;
        let ring = egress.near.ring(ring).filter(|ring| ring.peer.allows_direct())?;
        let longest = match ring.peer.presence.attendance() {
            Attendance::AtOnce => return None,
            Attendance::AfterWakeUp => LONGEST,
            Attendance::AfterWakeUpAndTurn => LONGEST_TO_BUSY_PROGRAM,
        };
        (1..=longest).contains(&length).then_some(())?;
        let permit = ring.peer.presence.permits.find(peer_qpn, target.rkey)?;
        let start = Instant::now();
        let is_stream = parts.stream_until.is_some_and(|StreamUntil(end)| start < end);
        let is_caught_up = parts.made_of.service == Service::Rc || ring.has_consumed(parts.mark);
        if is_stream || !is_caught_up || permit.peer_qpn != parts.number {
            return None;
        }
        let (remote_need, local_need) = match direction {
            Direction::Write => (Access::REMOTE_WRITE, Access::empty()),
            Direction::Read => (Access::REMOTE_READ, Access::LOCAL_WRITE),
        };
        let address = permit.address_of(target.remote_addr, length, remote_need)?;
        let peer = &ring.peer;
        let copy = |local: Span| {
            let local = local.as_plain_iovec()?;
            let call = || direct::transfer(direction, peer.pid, permit.gate, address, local);
            let outcome = peer.presence.permits.with_permit(permit, platform.pid, call)?;
            outcome.inspect_err(|error| peer.give_up_direct(error)).ok()?.then_some(())
        };
        // Whatever fails here, the ring tries again and reports properly.
        match wqe.payload() {
            Payload::Inline(bytes) if direction == Direction::Write => lend(bytes, copy),
            Payload::Sges(&[sge]) => {
                let who = Accessor { pd: parts.made_of.pd, qpn: parts.number };
                let range = Remote { address: sge.addr, key: sge.lkey, length };
                copy(memory.resolve(who, range, local_need).ok()?)
            }
            _ => None,
        }?;
        if direction == Direction::Write {
            peer.presence.direct_writes.fetch_add(1, Relaxed);
        }
        let end = Instant::now();
        let pause = (end - start).min(LONGEST_SHORT_CALL) / 6;
        parts.stream_until = Some(StreamUntil(end + pause));
        egress.counters().add(Counter::PacketsSent, 1);
        egress.counters().add(Counter::BytesSent, length.into());
        Some(())
    }

    /// Lets the peer use `key` by itself, as far as both the region and this QP allow.
    pub(super) fn grant_permit(&self, common: &Common, key: u32) {
        let (platform, parts) = (&common.platform, &self.parts);
        let board = &platform.wakeup.presence.permits;
        let is_serving = matches!(self.machine.state(), State::ReadyToReceive | State::ReadyToSend);
        if !is_serving || common.egress.is_tapped() || board.find(parts.number, key).is_some() {
            return;
        }
        let region = platform.keys.plain_region(key).filter(|region| region.pd == parts.made_of.pd);
        let Some(region) = region else { return };
        let mut access = region.access & Access::from_bits_retain(parts.settings.access);
        if parts.settings.max_peer_reads == 0 {
            access -= Access::REMOTE_READ;
        }
        let permit = Permit {
            qpn: parts.number,
            peer_qpn: parts.settings.peer_qpn,
            key,
            access: access.bits(),
            iova: region.range.iova,
            length: region.range.length,
            address: region.range.addr,
            gate: 0,
        };
        platform.issuer.issue(board, permit);
    }
}
