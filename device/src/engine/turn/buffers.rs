//! Moves payloads between packets and registered memory, checking each key on the way.

use std::hint::black_box;
use std::sync::Arc;

use kernel_abi::rxe::Payload;
use kernel_abi::verbs::{Access, Sge};
use transport::qp::{Atomic, Fault, Right, Sink};
use wire::{GRH_LEN, Remote};

use super::Turn;
use crate::link::lend;
use crate::memory::{self, Accessor, Denied, KeyCache, Span, WindowError};
use crate::platform::Platform;

// The FETH of a flush.
const FLUSH_GLOBAL: u32 = 1;
const FLUSH_PERSISTENT: u32 = 2;
const FLUSH_WHOLE_REGION: u32 = 1 << 4;

/// Why the latest access failed. It is logged only if that leads to an error.
#[derive(Clone, Copy, Debug, Default, thiserror::Error)]
pub enum Cause {
    #[error(transparent)]
    Denied(#[from] Denied),
    #[error(transparent)]
    Unmapped(#[from] memory::Fault),
    #[error(transparent)]
    Window(#[from] WindowError),
    #[default]
    #[error("the request does not fit its buffers")]
    Misfit,
}

/// A lane's way to registered memory.
pub struct Buffers {
    platform: Arc<Platform>,
    cache: KeyCache,
    cause: Cause,
}

impl Buffers {
    pub fn new(platform: Arc<Platform>) -> Self {
        Self { platform, cache: KeyCache::default(), cause: Cause::default() }
    }

    #[inline(always)]
    pub fn blame<T>(&mut self, outcome: Result<T, impl Into<Cause>>) -> Result<T, Fault> {
        outcome.map_err(|cause| {
            std::hint::cold_path();
            self.cause = cause.into();
            Fault
        })
    }

    pub fn take_cause(&mut self) -> Cause {
        std::mem::take(&mut self.cause)
    }

    #[inline(always)]
    pub fn resolve(&mut self, who: Accessor, range: Remote, need: Access) -> Result<Span, Fault> {
        let Remote { address, key, length } = range;
        let keys = &self.platform.keys;
        match self.cache.resolve_cached(keys, key, who, address, length.into(), need) {
            Some(span) => Ok(span),
            None => black_box(self.resolve_afresh(who, black_box(range), need)),
        }
    }

    #[cold]
    fn resolve_afresh(
        &mut self,
        who: Accessor,
        range: Remote,
        need: Access,
    ) -> Result<Span, Fault> {
        let Remote { address, key, length } = range;
        let span = self.cache.resolve(&self.platform.keys, key, who, address, length.into(), need);
        self.blame(span)
    }

    /// Copies between `packet` and the bytes of an SGE list that start at `offset`.
    #[inline(always)]
    fn transfer<const INTO_LIST: bool>(
        &mut self,
        who: Accessor,
        sges: &[Sge],
        offset: u32,
        packet: Span,
    ) -> Result<(), Fault> {
        match sges.first() {
            _ if packet.is_empty() => Ok(()),
            Some(first) if offset as usize + packet.len() <= first.length as usize => {
                self.transfer_part::<INTO_LIST>(who, first, offset, packet)
            }
            _ => self.transfer_parts::<INTO_LIST>(who, sges, offset, black_box(packet)),
        }
    }

    #[inline(never)]
    fn transfer_parts<const INTO_LIST: bool>(
        &mut self,
        who: Accessor,
        sges: &[Sge],
        mut offset: u32,
        packet: Span,
    ) -> Result<(), Fault> {
        let mut done = 0;
        for sge in sges {
            if offset >= sge.length {
                offset -= sge.length;
                continue;
            }
            let length = ((sge.length - offset) as usize).min(packet.len() - done);
            let part = packet.slice(done, length);
            self.transfer_part::<INTO_LIST>(who, sge, std::mem::take(&mut offset), part)?;
            done += length;
            if done == packet.len() {
                return Ok(());
            }
        }
        self.blame(Err(Cause::Misfit))
    }

    #[inline(always)]
    fn transfer_part<const INTO_LIST: bool>(
        &mut self,
        who: Accessor,
        sge: &Sge,
        offset: u32,
        part: Span,
    ) -> Result<(), Fault> {
        let need = if INTO_LIST { Access::LOCAL_WRITE } else { Access::empty() };
        let (address, length) = (sge.addr.wrapping_add(offset.into()), part.len() as u32);
        let buffer = self.resolve(who, Remote { address, key: sge.lkey, length }, need)?;
        self.blame(if INTO_LIST { memory::copy(buffer, part) } else { memory::copy(part, buffer) })
    }

    #[inline(always)]
    pub fn gather(
        &mut self,
        who: Accessor,
        payload: Payload<'_>,
        offset: u32,
        packet: Span,
    ) -> Result<(), Fault> {
        match payload {
            Payload::Sges(sges) => self.transfer::<false>(who, sges, offset, packet),
            Payload::Inline(bytes) => {
                let part = bytes.get(offset as usize..offset as usize + packet.len());
                let part = self.blame(part.ok_or(Cause::Misfit))?;
                self.blame(packet.write(part))
            }
        }
    }

    #[inline(never)]
    pub fn read(&mut self, who: Accessor, remote: Remote, packet: Span) -> Result<(), Fault> {
        let buffer = self.resolve(who, remote, Access::REMOTE_READ)?;
        self.blame(memory::copy(packet, buffer))
    }

    pub fn check(&mut self, who: Accessor, remote: Remote, right: Right) -> Result<(), Fault> {
        let need = match right {
            Right::Write => Access::REMOTE_WRITE,
            Right::Read => Access::REMOTE_READ,
            Right::Flush(feth) => return self.flush(who, remote, feth),
        };
        self.resolve(who, remote, need).map(drop)
    }

    /// Earlier writes are visible already, so all that is left is to check the rights.
    fn flush(&mut self, who: Accessor, remote: Remote, feth: u32) -> Result<(), Fault> {
        let mut need = Access::empty();
        need.set(Access::FLUSH_GLOBAL, feth & FLUSH_GLOBAL != 0 || feth & FLUSH_PERSISTENT == 0);
        need.set(Access::FLUSH_PERSISTENT, feth & FLUSH_PERSISTENT != 0);
        if feth & FLUSH_WHOLE_REGION == 0 {
            return self.resolve(who, remote, need).map(drop);
        }
        let span = self.cache.resolve_whole(&self.platform.keys, remote.key, who, need);
        self.blame(span).map(drop)
    }

    pub fn atomic(
        &mut self,
        who: Accessor,
        remote: Remote,
        atomic: Atomic,
        payload: Span,
    ) -> Result<u64, Fault> {
        let is_write = matches!(atomic, Atomic::Write);
        let need = if is_write { Access::REMOTE_WRITE } else { Access::REMOTE_ATOMIC };
        let word = self.resolve(who, remote, need)?;
        self.blame(match atomic {
            Atomic::FetchAdd(add) => word.fetch_add(add),
            Atomic::CompareSwap { compare, swap } => word.compare_swap(compare, swap),
            Atomic::Write => {
                let mut value = [0; 8];
                let stored = payload.read(&mut value);
                stored.and_then(|()| word.store_u64(u64::from_ne_bytes(value))).map(|()| 0)
            }
        })
    }
}

impl Turn<'_> {
    #[inline(always)]
    pub(super) fn place_payload(&mut self, sink: Sink) -> Result<(), Fault> {
        let payload = self.incoming.payload;
        match sink {
            Sink::Receive { offset } => self.place_in_receive(offset, payload),
            Sink::Response { offset } => self.place_response(offset, payload),
            Sink::Datagram => {
                let (path, packet_len) = self.incoming.datagram.ok_or(Fault)?;
                lend(&path.grh(packet_len), |grh| self.place_in_receive(0, grh))?;
                self.place_in_receive(GRH_LEN as u32, payload)
            }
            Sink::Remote { address, key, last } => {
                let (who, memory) = (self.accessor(), &mut self.common.memory);
                let remote = Remote { address, key, length: payload.len() as u32 };
                let target = memory.resolve(who, remote, Access::REMOTE_WRITE)?;
                memory.blame(match last {
                    true => memory::copy_last_byte_last(target, payload),
                    false => memory::copy(target, payload),
                })
            }
        }
    }

    #[inline(always)]
    fn place_in_receive(&mut self, offset: u32, payload: Span) -> Result<(), Fault> {
        let queue = self.qp.made_of.receives.as_ref().ok_or(Fault)?;
        let who = Accessor { pd: queue.pd, qpn: self.qp.number };
        self.common.memory.transfer::<true>(who, queue.receives.held_sges(), offset, payload)
    }

    pub(super) fn place_response(&mut self, offset: u32, payload: Span) -> Result<(), Fault> {
        let oldest = self.qp.made_of.sends.as_ref().and_then(|sends| sends.ring.get(0));
        let Some(Payload::Sges(sges)) = oldest.map(|wqe| wqe.payload()) else { return Err(Fault) };
        let who = self.accessor();
        self.common.memory.transfer::<true>(who, sges, offset, payload)
    }
}
