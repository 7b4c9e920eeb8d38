//! A send queue, read as the transport's requests.

use std::sync::Arc;

use kernel_abi::ring::Consumer;
use kernel_abi::rxe::{SendWqe, Wc};
use kernel_abi::verbs::{SendFlags, WcOpcode, WrOpcode};
use transport::qp::{Request, Status, Work};
use wire::{Extra, Operation, Remote};

use super::{CompletionQueue, depth};
use crate::status::Depth;

pub struct SendQueue {
    pub ring: Consumer<SendWqe>,
    pub cq: Arc<CompletionQueue>,
    pub signals_all: bool,
}

impl SendQueue {
    #[inline(always)]
    pub fn request(&mut self, place: u32) -> Option<Request> {
        let wqe = self.ring.peek(place)?.entry;
        let (rdma, datagram, flags) = (wqe.rdma(), wqe.datagram(), wqe.flags());
        let mut request = Request {
            work: Work::Local,
            remote: Remote { address: rdma.remote_addr, key: rdma.rkey, length: wqe.dma.length },
            fence: flags.contains(SendFlags::FENCE),
            solicited: flags.contains(SendFlags::SOLICITED),
            extra: Extra::None,
            extra_value: u32::from_be(wqe.immediate),
            operand: 0,
            compare: 0,
            srq_number: wqe.dma.remote_srq,
            destination_qpn: datagram.remote_qpn & wire::MULTICAST_QPN,
            qkey: datagram.remote_qkey,
        };
        let (operation, extra) = match wqe.opcode() {
            Ok(WrOpcode::Send) => (Operation::Send, Extra::None),
            Ok(WrOpcode::SendWithImm) => (Operation::Send, Extra::Immediate),
            Ok(WrOpcode::SendWithInv) => {
                request.extra_value = wqe.immediate;
                (Operation::Send, Extra::Invalidate)
            }
            Ok(WrOpcode::RdmaWrite) => (Operation::Write, Extra::None),
            Ok(WrOpcode::RdmaWriteWithImm) => (Operation::Write, Extra::Immediate),
            Ok(WrOpcode::RdmaRead) => (Operation::Read, Extra::None),
            Ok(WrOpcode::AtomicWrite) => (Operation::AtomicWrite, Extra::None),
            Ok(WrOpcode::FetchAdd) => {
                let atomic = wqe.atomic();
                (request.remote.key, request.operand) = (atomic.rkey, atomic.compare_add);
                (Operation::FetchAdd, Extra::None)
            }
            Ok(WrOpcode::CompareSwap) => {
                let atomic = wqe.atomic();
                request.remote.key = atomic.rkey;
                (request.operand, request.compare) = (atomic.swap, atomic.compare_add);
                (Operation::CompareSwap, Extra::None)
            }
            Ok(WrOpcode::Flush) => {
                let flush = wqe.flush();
                (request.remote.key, request.remote.length) = (flush.rkey, flush.length);
                request.extra_value =
                    u32::from(flush.level & 3) << 4 | u32::from(flush.placement & 15);
                (Operation::Flush, Extra::None)
            }
            Ok(WrOpcode::LocalInv | WrOpcode::BindMw) | Err(_) => return Some(request),
        };
        (request.work, request.extra) = (Work::Remote(operation), extra);
        Some(request)
    }

    /// Frees the oldest request's slot, and returns its completion if it is to have one.
    #[inline(always)]
    pub fn retire(&mut self, status: Status, qp_num: u32) -> Option<Wc> {
        let wqe = self.ring.peek(0)?.entry;
        let is_signalled = self.signals_all || wqe.flags().contains(SendFlags::SIGNALED);
        let wc = (is_signalled || status != Status::Success).then(|| Wc {
            wr_id: wqe.wr_id,
            status: status as u32,
            opcode: completion_opcode(wqe) as u32,
            byte_len: wqe.dma.length,
            qp_num,
            ..Wc::default()
        });
        self.ring.advance(1);
        wc
    }

    pub fn depth(&mut self) -> Depth {
        depth(&mut self.ring)
    }
}

#[inline]
fn completion_opcode(wqe: &SendWqe) -> WcOpcode {
    match wqe.opcode() {
        Ok(WrOpcode::Send | WrOpcode::SendWithImm | WrOpcode::SendWithInv) | Err(_) => {
            WcOpcode::Send
        }
        Ok(WrOpcode::RdmaWrite | WrOpcode::RdmaWriteWithImm) => WcOpcode::RdmaWrite,
        Ok(WrOpcode::RdmaRead) => WcOpcode::RdmaRead,
        Ok(WrOpcode::CompareSwap) => WcOpcode::CompareSwap,
        Ok(WrOpcode::FetchAdd) => WcOpcode::FetchAdd,
        Ok(WrOpcode::LocalInv) => WcOpcode::LocalInv,
        Ok(WrOpcode::BindMw) => WcOpcode::BindMw,
        Ok(WrOpcode::Flush) => WcOpcode::Flush,
        Ok(WrOpcode::AtomicWrite) => WcOpcode::AtomicWrite,
    }
}
