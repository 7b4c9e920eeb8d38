//! Writes completions, and explains the ones that are errors.

use kernel_abi::rxe::Wc;
use kernel_abi::verbs::{WcFlags, WcOpcode};
use transport::qp::{Arrival, Status};
use wire::Extra;

use super::Turn;
use crate::counters::Counter;
use crate::queues::Overrun;

impl Turn<'_> {
    #[inline(always)]
    pub(super) fn complete_request(&mut self, status: Status) {
        let Some(sends) = &mut self.qp.made_of.sends else { return };
        let Some(wc) = sends.retire(status, self.qp.number) else { return };
        if status != Status::Success {
            self.explain("send", wc.wr_id, status);
        }
        let cq = self.qp.made_of.sends.as_ref().map(|sends| &sends.cq);
        if let Some(Err(Overrun)) = cq.map(|cq| cq.push(wc, status != Status::Success)) {
            self.qp.has_overrun = true;
        }
    }

    #[inline(always)]
    pub(super) fn complete_arrival(&mut self, arrival: Arrival) {
        let Some(queue) = &mut self.qp.made_of.receives else { return };
        let Some(wr_id) = queue.receives.release() else { return };
        let (mut flags, immediate) = match arrival.extra {
            Extra::None => (WcFlags::empty(), 0),
            Extra::Immediate => (WcFlags::WITH_IMM, arrival.extra_value.to_be()),
            Extra::Invalidate => (WcFlags::WITH_INV, arrival.extra_value),
        };
        let mut sl = 0;
        if let Some((path, _)) = self.incoming.datagram {
            flags |= WcFlags::GRH;
            sl = if path.is_ipv4() { Wc::SL_IPV4 } else { 0 };
        }
        let opcode = if arrival.is_write { WcOpcode::RecvRdmaWithImm } else { WcOpcode::Recv };
        let wc = Wc {
            wr_id,
            opcode: opcode as u32,
            byte_len: arrival.length,
            immediate,
            qp_num: self.qp.number,
            src_qp: arrival.source_qpn,
            wc_flags: flags.bits(),
            sl,
            ..Wc::default()
        };
        self.qp.has_overrun |= queue.cq.push(wc, arrival.solicited).is_err();
        self.common.arrivals += 1;
    }

    /// Says whether there was a receive to fail.
    #[cold]
    pub(super) fn fail_receive(&mut self, status: Status) -> bool {
        let queue = self.qp.made_of.receives.as_mut();
        let Some(wr_id) = queue.and_then(|queue| queue.receives.release()) else { return false };
        self.explain("receive", wr_id, status);
        let (status, opcode) = (status as u32, WcOpcode::Recv as u32);
        let wc = Wc { wr_id, status, opcode, qp_num: self.qp.number, ..Wc::default() };
        let queue = self.qp.made_of.receives.as_ref();
        self.qp.has_overrun |= queue.is_some_and(|queue| queue.cq.push(wc, true).is_err());
        true
    }

    #[cold]
    fn explain(&mut self, queue: &str, wr_id: u64, status: Status) {
        self.common.egress.counters().add(Counter::ErrorCompletions, 1);
        // Hundreds of flushes would bury the error that caused them.
        if status == Status::Flushed && std::mem::replace(&mut self.qp.has_flushed, true) {
            return tracing::debug!("QP {:#x}: {queue} {wr_id:#x} is flushed", self.qp.number);
        }
        let cause;
        let (name, why): (_, &dyn std::fmt::Display) = match status {
            Status::Success => return,
            Status::LocalProtection | Status::WindowBind => {
                cause = self.common.memory.take_cause();
                (if status == Status::WindowBind { "MW_BIND_ERR" } else { "LOC_PROT_ERR" }, &cause)
            }
            Status::LocalLength if queue == "send" => {
                ("LOC_LEN_ERR", &"a datagram exceeds the MTU")
            }
            Status::LocalLength => ("LOC_LEN_ERR", &"the message is longer than the buffers"),
            Status::LocalOperation => ("LOC_QP_OP_ERR", &"the QP has no such operation"),
            Status::Flushed => {
                ("WR_FLUSH_ERR", &"the QP is in an error state, as for all that follow")
            }
            Status::RemoteInvalidRequest => (
                "REM_INV_REQ_ERR",
                &"the peer's receive is too short, or its QP does not allow the request",
            ),
            Status::RemoteAccess => {
                ("REM_ACCESS_ERR", &"the peer refused the key, range or right; its log says which")
            }
            Status::RemoteOperation => ("REM_OP_ERR", &"the peer could not use its receive buffer"),
            Status::RetriesExceeded => (
                "RETRY_EXC_ERR",
                &"no answer: the peer is gone or not ready, or a GID, QPN, PSN or P_Key is wrong",
            ),
            Status::RnrRetriesExceeded => ("RNR_RETRY_EXC_ERR", &"the peer posted no receive"),
        };
        tracing::warn!("QP {:#x}: {queue} {wr_id:#x} completes with {name}: {why}", self.qp.number);
    }
}
