//! Where a QP's receives come from: its own queue, or a shared one.

use std::sync::Arc;

use kernel_abi::Result;
use kernel_abi::lock::SpinLock;
use kernel_abi::ring::{self, Consumer, Producer};
use kernel_abi::rxe::RecvWqe;
use kernel_abi::verbs::{EventType, Sge, SrqAttr};

use super::{AsyncEvents, CompletionQueue, depth};
use crate::status::Depth;

pub struct ReceiveQueue {
    pub receives: Receives,
    pub cq: Arc<CompletionQueue>,
    /// Against which the buffers are checked.
    pub pd: u32,
}

pub enum Receives {
    /// The held receive is the ring's head.
    Own(Consumer<RecvWqe>),
    /// The held receive is a copy, as other QPs go on taking from the ring.
    Shared { srq: Arc<SharedReceiveQueue>, held: Option<RecvWqe>, sges: Vec<Sge> },
}

impl Receives {
    pub fn shared(srq: Arc<SharedReceiveQueue>) -> Self {
        Self::Shared { sges: Vec::with_capacity(srq.max_sge as usize), held: None, srq }
    }

    /// Returns the bytes that the receive can take.
    #[inline(always)]
    pub fn hold(&mut self) -> Option<u64> {
        let wqe = match self {
            Self::Own(ring) => ring.peek(0)?.entry,
            Self::Shared { held: Some(wqe), .. } => wqe,
            Self::Shared { srq, held, sges } => held.insert(srq.take(sges)?),
        };
        Some(wqe.dma.length.into())
    }

    #[inline(always)]
    pub fn held_sges(&self) -> &[Sge] {
        match self {
            Self::Own(ring) => match ring.get(0) {
                Some(slot) => slot.sges(),
                None => &[],
            },
            Self::Shared { sges, .. } => sges,
        }
    }

    /// Gives up the held receive, or the next of a QP's own, and returns its id.
    #[inline(always)]
    pub fn release(&mut self) -> Option<u64> {
        match self {
            Self::Own(ring) => {
                let id = ring.peek(0)?.wr_id;
                ring.advance(1);
                Some(id)
            }
            Self::Shared { held, .. } => held.take().map(|wqe| wqe.wr_id),
        }
    }

    pub fn is_empty(&mut self) -> bool {
        match self {
            Self::Own(ring) => ring.peek(0).is_none(),
            Self::Shared { srq, held, .. } => {
                held.is_none() && srq.state.lock().ring.peek(0).is_none()
            }
        }
    }

    pub fn depth(&mut self) -> Depth {
        match self {
            Self::Own(ring) => depth(ring),
            Self::Shared { srq, .. } => depth(&mut srq.state.lock().ring),
        }
    }
}

pub struct SharedReceiveQueue {
    state: SpinLock<State>,
    pub pd: u32,
    pub max_sge: u32,
    pub events: AsyncEvents,
}

struct State {
    ring: Consumer<RecvWqe>,
    /// Zero while the limit event is not armed.
    limit: u32,
}

impl SharedReceiveQueue {
    pub fn new(pd: u32, attr: SrqAttr, events: AsyncEvents) -> Result<(Self, Producer<RecvWqe>)> {
        let (producer, ring) =
            ring::anonymous(attr.max_wr, attr.max_sge as usize * size_of::<Sge>())?;
        let state = SpinLock::new(State { ring, limit: 0 });
        Ok((Self { state, pd, max_sge: attr.max_sge, events }, producer))
    }

    #[inline(never)]
    fn take(&self, sges: &mut Vec<Sge>) -> Option<RecvWqe> {
        let mut state = self.state.lock();
        let slot = state.ring.peek(0)?;
        let wqe = *slot.entry;
        sges.clear();
        sges.extend_from_slice(slot.sges());
        state.ring.advance(1);
        if state.limit > 0 && state.ring.refresh() < state.limit {
            state.limit = 0;
            self.events.raise(EventType::SrqLimitReached);
        }
        Some(wqe)
    }

    pub fn attributes(&self) -> SrqAttr {
        let state = self.state.lock();
        SrqAttr { max_wr: state.ring.capacity(), max_sge: self.max_sge, srq_limit: state.limit }
    }

    pub fn set_limit(&self, limit: u32) {
        self.state.lock().limit = limit;
    }

    pub fn resize(&self, entries: u32, producer: &mut Producer<RecvWqe>) -> Result<()> {
        let (mut new_producer, ring) = ring::anonymous(entries, producer.tail_bytes())?;
        let mut state = self.state.lock();
        let posted = state.ring.refresh();
        if posted > entries {
            return Err(refused!(INVAL, "modify_srq: it holds {posted} receives, above {entries}"));
        }
        state.ring.move_into(&mut new_producer)?;
        (state.ring, *producer) = (ring, new_producer);
        Ok(())
    }
}
