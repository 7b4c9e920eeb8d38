//! Shared receive queues, plain and XRC.

use std::sync::Arc;

use kernel_abi::Result;
use kernel_abi::backend::{Handle, Srq, SrqChange, SrqInit};
use kernel_abi::ring::Producer;
use kernel_abi::rxe::RecvWqe;
use kernel_abi::verbs::SrqAttr;

use super::limits::{MAX_SGES, MAX_WRS};
use super::{Context, Kind, Object, failed};
use crate::engine::XrcSrq;
use crate::queues::SharedReceiveQueue;

pub struct SrqObject {
    pub queue: Arc<SharedReceiveQueue>,
    /// The lane and number of an XRC SRQ.
    pub xrc: Option<(u8, u32)>,
}

fn check_size(verb: &str, max_wr: u32) -> Result<()> {
    if !(1..=MAX_WRS).contains(&max_wr) {
        return Err(refused!(INVAL, "{verb}: max_wr must be 1 to {MAX_WRS}, not {max_wr}"));
    }
    Ok(())
}

impl Context {
    pub(super) fn make_srq(&self, init: &SrqInit) -> Result<Srq> {
        check_size("create_srq", init.attr.max_wr)?;
        let max_sge = init.attr.max_sge.max(1);
        if max_sge > MAX_SGES {
            return Err(refused!(INVAL, "create_srq: max_sge is {max_sge}, above {MAX_SGES}"));
        }
        let (attr, events) = (SrqAttr { max_sge, ..init.attr }, self.events_of(init.user_handle));
        let (queue, ring) = SharedReceiveQueue::new(init.pd, attr, events)?;
        let queue = Arc::new(queue);
        let mut objects = self.live_objects("create_srq")?;
        let (xrcd, cq) = init.xrc.map(|xrc| (xrc.xrcd, xrc.cq)).unzip();
        let domain = xrcd.map(|xrcd| objects.xrcd(self.id, xrcd)).transpose()?;
        let completions = cq.map(|cq| objects.cq(self.id, cq).cloned()).transpose()?;
        let uses = [(Kind::Pd, Some(init.pd)), (Kind::Xrcd, xrcd), (Kind::Cq, cq)];
        let mut xrc = None;
        let handle = objects.insert(self.id, Kind::Srq, &uses, || {
            if let Some((domain, cq)) = domain.zip(completions) {
                let lane = self.choose_lane("create_srq", &[Some(&cq)])?;
                let srq = XrcSrq::new(domain, queue.clone(), cq);
                let number = self.device.lanes.get(lane).command(|engine| engine.add_xrc_srq(srq));
                xrc = Some((lane, number.map_err(failed("create_srq"))?));
            }
            Ok(Object::Srq(SrqObject { queue, xrc }))
        })?;
        Ok(Srq { handle, number: xrc.map_or(0, |(_, number)| number), max_sge, ring })
    }

    pub(super) fn change_srq(
        &self,
        srq: Handle,
        change: SrqChange,
        ring: &mut Producer<RecvWqe>,
    ) -> Result<()> {
        let queue = self.objects().srq(self.id, srq)?.queue.clone();
        change.max_wr.map(|max_wr| check_size("modify_srq", max_wr)).transpose()?;
        let size = change.max_wr.unwrap_or(ring.capacity());
        let limit = change.limit.unwrap_or(queue.attributes().srq_limit);
        if limit > size {
            return Err(refused!(INVAL, "modify_srq: the limit {limit} is above the size {size}"));
        }
        change.max_wr.map(|max_wr| queue.resize(max_wr, ring)).transpose()?;
        change.limit.inspect(|&limit| queue.set_limit(limit));
        Ok(())
    }

    pub(super) fn release_srq(&self, srq: &SrqObject) -> u32 {
        if let Some((lane, number)) = srq.xrc {
            self.device.lanes.get(lane).with(|engine| engine.remove(number));
        }
        srq.queue.events.close()
    }
}
