//! Completion queues.

use std::sync::Arc;

use kernel_abi::Result;
use kernel_abi::backend::{Cq, CqInit};

use super::{Context, Kind, Object, failed, limits};
use crate::progress::Lingerer;
use crate::queues::{CompletionQueue, EventSource};
use crate::sys::{EventQueue, files};

pub type CqObject = Arc<CompletionQueue>;

pub fn check_size(verb: &str, entries: u32) -> Result<()> {
    let most = limits::MAX_CQES;
    if !(1..=most).contains(&entries) {
        return Err(refused!(
            INVAL,
            "{verb}: a CQ has 1 to {most} entries, not {}",
            entries as i32
        ));
    }
    Ok(())
}

impl Context {
    pub(super) fn make_cq(&self, init: &CqInit) -> Result<Cq> {
        check_size("create_cq", init.entries)?;
        let vectors = limits::COMPLETION_VECTORS;
        if init.vector >= vectors {
            return Err(refused!(INVAL, "create_cq: comp_vector must be below {vectors}"));
        }
        let open_channel = |fd| match files::find::<EventQueue<u64>>(fd) {
            Some(queue) => {
                queue.employ(|| Lingerer::new(&self.device));
                Ok(EventSource::new(&queue, init.user_handle))
            }
            None => Err(refused!(BADF, "create_cq: descriptor {fd} is not a completion channel")),
        };
        let channel = init.channel.map(open_channel).transpose()?;
        let events = self.events_of(init.user_handle);
        let (queue, ring) = CompletionQueue::new(init, channel, events, &self.device)?;
        let queue = Arc::new(queue);
        let cq = Object::Cq(queue.clone());
        let handle = self.live_objects("create_cq")?.insert(self.id, Kind::Cq, &[], || Ok(cq))?;
        Ok(Cq { handle, ring, progress: Some(queue) })
    }

    /// Queues that share a CQ share a lane, so that one poll serves them all.
    pub(super) fn choose_lane(&self, verb: &'static str, cqs: &[Option<&CqObject>]) -> Result<u8> {
        let lane = match cqs.iter().flatten().find_map(|cq| cq.lanes().next()) {
            Some(lane) => lane,
            None => self.device.lanes.assign(&self.device.platform).map_err(failed(verb))?,
        };
        cqs.iter().flatten().for_each(|cq| cq.add_lane(lane));
        Ok(lane)
    }
}
