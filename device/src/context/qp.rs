//! Makes and destroys the queue pairs that live in a lane, and attaches them to groups.

use std::net::Ipv6Addr;
use std::sync::Arc;

use kernel_abi::backend::{Handle, Qp, QpInit};
use kernel_abi::state::StateCell;
use kernel_abi::verbs::{QpCap, QpType, Sge};
use kernel_abi::{Result, ring};
use wire::Service;

use super::limits::{MAX_INLINE, MAX_MULTICAST_ATTACHMENTS, MAX_SGES, MAX_WRS};
use super::{Context, Kind, Object, Objects, failed};
use crate::engine::{Blueprint, Owner};
use crate::progress::QpDoorbell;
use crate::queues::{ReceiveQueue, Receives, SendQueue};

const SGE_BYTES: usize = size_of::<Sge>();

pub struct QpObject {
    pub qp_type: QpType,
    pub lane: u8,
    pub number: u32,
    pub groups: Vec<Ipv6Addr>,
}

fn check_cap(cap: &QpCap) -> Result<()> {
    let limits = [
        ("max_send_wr", cap.max_send_wr, MAX_WRS),
        ("max_recv_wr", cap.max_recv_wr, MAX_WRS),
        ("max_send_sge", cap.max_send_sge, MAX_SGES),
        ("max_recv_sge", cap.max_recv_sge, MAX_SGES),
        ("max_inline_data", cap.max_inline_data, MAX_INLINE),
    ];
    match limits.into_iter().find(|(_, asked, most)| asked > most) {
        Some((name, asked, most)) => {
            Err(refused!(INVAL, "create_qp: {name} is {asked}, above {most}"))
        }
        None => Ok(()),
    }
}

impl Context {
    pub(super) fn make_qp(&self, init: &QpInit) -> Result<Qp> {
        check_cap(&init.cap)?;
        let mut objects = self.live_objects("create_qp")?;
        let mut cq = |cq: Option<Handle>| cq.map(|cq| objects.cq(self.id, cq).cloned()).transpose();
        let (send_cq, recv_cq) = (cq(init.send_cq)?, cq(init.recv_cq)?);
        let (pd, mut cap) = (init.pd.unwrap_or_default(), init.cap);

        cap.max_send_sge = cap.max_send_sge.max(1);
        let tail = (cap.max_send_sge as usize * SGE_BYTES).max(cap.max_inline_data as usize);
        let (send, ring) = ring::anonymous(cap.max_send_wr, tail)?;
        cap.max_send_wr = send.capacity();
        cap.max_inline_data = (send.tail_bytes() as u32).min(MAX_INLINE);
        let signals_all = init.signal_all;
        let sends = send_cq.as_ref().map(|cq| SendQueue { ring, cq: cq.clone(), signals_all });

        let (mut recv, mut receives) = (None, None);
        if let Some(cq) = recv_cq.clone() {
            receives = Some(if let Some(srq) = init.srq {
                let srq = objects.srq(self.id, srq)?;
                if srq.xrc.is_some() {
                    return Err(refused!(INVAL, "create_qp: an XRC SRQ cannot serve a plain QP"));
                }
                ReceiveQueue { pd: srq.queue.pd, receives: Receives::shared(srq.queue.clone()), cq }
            } else {
                cap.max_recv_sge = cap.max_recv_sge.max(1);
                let tail = cap.max_recv_sge as usize * SGE_BYTES;
                let (producer, ring) = ring::anonymous(cap.max_recv_wr, tail)?;
                cap.max_recv_wr = producer.capacity();
                recv = Some(producer);
                ReceiveQueue { pd, receives: Receives::Own(ring), cq }
            });
        }

        let state = Arc::new(StateCell::default());
        let made_of = Blueprint {
            service: match init.qp_type {
                QpType::Rc => Service::Rc,
                QpType::Uc => Service::Uc,
                QpType::Ud => Service::Ud,
                QpType::XrcSend | QpType::XrcRecv => Service::Xrc,
            },
            pd,
            sends,
            receives,
            owner: Some(Owner { state: state.clone(), events: self.events_of(init.user_handle) }),
            blocks_own_multicast: init.block_own_multicast,
        };
        let uses = [
            (Kind::Pd, init.pd),
            (Kind::Cq, init.send_cq),
            (Kind::Cq, init.recv_cq),
            (Kind::Srq, init.srq),
        ];
        let (mut lane, mut number) = (0, 0);
        let handle = objects.insert(self.id, Kind::Qp, &uses, || {
            lane = self.choose_lane("create_qp", &[recv_cq.as_ref(), send_cq.as_ref()])?;
            let added = self.device.lanes.get(lane).command(|engine| engine.add_qp(made_of));
            number = added.map_err(failed("create_qp"))?;
            Ok(Object::Qp(QpObject { qp_type: init.qp_type, lane, number, groups: Vec::new() }))
        })?;
        let doorbell = Arc::new(QpDoorbell { lanes: self.device.lanes.clone(), lane, qpn: number });
        Ok(Qp { handle, number, cap, send: Some(send), recv, state, doorbell })
    }

    pub(super) fn release_qp(&self, qp: &QpObject) -> u32 {
        let events = self.device.lanes.get(qp.lane).with(|engine| {
            qp.groups.iter().for_each(|&group| engine.leave(qp.number, group));
            engine.remove(qp.number)
        });
        events.unwrap_or_default()
    }

    fn datagram_qp<'a>(
        &self,
        verb: &str,
        objects: &'a mut Objects,
        qp: Handle,
    ) -> Result<&'a mut QpObject> {
        match objects.get(self.id, Kind::Qp, qp)? {
            Object::Qp(qp) if qp.qp_type == QpType::Ud => Ok(qp),
            _ => Err(refused!(INVAL, "{verb}: only UD QPs have multicast")),
        }
    }

    pub(super) fn attach(&self, qp: Handle, group: Ipv6Addr) -> Result<()> {
        if !group.to_canonical().is_multicast() {
            return Err(refused!(INVAL, "attach_mcast: {group} is not a multicast GID"));
        }
        let mut objects = self.live_objects("attach_mcast")?;
        let attachments = objects.multicast_attachments;
        let qp = self.datagram_qp("attach_mcast", &mut objects, qp)?;
        if qp.groups.contains(&group) {
            return Ok(());
        }
        if attachments == MAX_MULTICAST_ATTACHMENTS {
            return Err(refused!(NOMEM, "attach_mcast: no room after {attachments} attachments"));
        }
        let joined = self.device.lanes.get(qp.lane).command(|engine| engine.join(qp.number, group));
        joined.map_err(failed("attach_mcast"))?;
        qp.groups.push(group);
        objects.multicast_attachments += 1;
        Ok(())
    }

    pub(super) fn detach(&self, qp: Handle, group: Ipv6Addr) -> Result<()> {
        let mut objects = self.objects();
        let qp = self.datagram_qp("detach_mcast", &mut objects, qp)?;
        let Some(place) = qp.groups.iter().position(|&joined| joined == group) else {
            return Err(refused!(INVAL, "detach_mcast: the QP is not attached to {group}"));
        };
        qp.groups.swap_remove(place);
        self.device.lanes.get(qp.lane).with(|engine| engine.leave(qp.number, group));
        objects.multicast_attachments -= 1;
        Ok(())
    }
}
