//! Connects two sides, and runs them until nothing more happens.

use std::time::{Duration, Instant};

use ferroce_transport::qp::{Attributes, MAX_READS, QueuePair, Rights, State, srq_owner};
use wire::{Header, Psn, Service};

use crate::endpoint::Endpoint;

/// Two SRQs of one process, and one of another.
pub const SRQ_NUMBERS: [u32; 3] = [0x0001, 0x0002, 0x1001];
const MAX_STEPS: usize = 2_000_000;

/// What most programs ask for: a timeout of 67 ms, and packets of 256 bytes to make many of them.
pub fn attributes(service: Service) -> Attributes {
    Attributes {
        rights: Rights::all(),
        packet_shift: 8,
        timeout: 14,
        retry_count: 7,
        rnr_retry: 7,
        min_rnr_timer: 12,
        max_reads: MAX_READS as u8,
        max_peer_reads: MAX_READS as u8,
        ..Attributes::new(service, 2)
    }
}

pub struct Side {
    pub host: Endpoint,
    qp: QueuePair,
    /// For XRC: the target QP, as each process that owns SRQs sees it.
    targets: Vec<QueuePair>,
}

impl Side {
    fn new(attributes: Attributes, seed: u64, first_psn: Psn) -> Self {
        let mut host = Endpoint::new(seed, first_psn);
        let mut ready = || {
            let mut qp = QueuePair::new(attributes);
            qp.set_send_psn(first_psn);
            qp.set_receive_position(first_psn, 0);
            qp.enter(State::ReadyToSend, &mut host);
            qp
        };
        let owners = if attributes.service == Service::Xrc { 2 } else { 0 };
        Self { qp: ready(), targets: (0..owners).map(|_| ready()).collect(), host }
    }

    fn transmit(&mut self) {
        self.qp.transmit(&mut self.host);
        let posted = std::mem::take(&mut self.host.posted);
        self.targets.iter_mut().for_each(|target| target.transmit(&mut self.host));
        self.host.posted = posted;
    }

    fn take(&mut self, packet: &[u8]) {
        let (header, payload) = Header::parse(packet).unwrap();
        self.host.payload = payload.into();
        let qp = match self.targets.get_mut(srq_owner(header.srq_number) as usize) {
            Some(target) if !header.opcode.is_response() => {
                target.set_receive_position(self.host.position.0, self.host.position.1);
                target
            }
            _ => &mut self.qp,
        };
        // What a drop does shows in the completions.
        qp.handle_packet(&header, payload.len() as u32, &mut self.host).ok();
    }
}

pub fn connect(attributes: Attributes, seed: u64, first_psn: Psn) -> [Side; 2] {
    [0, 1].map(|side| Side::new(attributes, 2 * seed + side, first_psn))
}

pub fn run(sides: &mut [Side; 2]) {
    let epoch = Instant::now();
    let mut now = Duration::ZERO;
    sides.iter_mut().for_each(Side::transmit);
    for _ in 0..MAX_STEPS {
        let mut wakes = [None; 6];
        for this in 0..2 {
            sides[this].host.now = now;
            if sides[this].host.outgoing.room_at.take_if(|at| *at <= now).is_some() {
                sides[this].transmit();
            }
            if let Some(packet) = sides[1 - this].host.outgoing.receive(now) {
                sides[this].take(&packet);
            }
            let Side { qp, host, .. } = &mut sides[this];
            let timer = qp.needs_time().then(|| qp.handle_time(epoch + now, host)).flatten();
            wakes[3 * this..][..3].copy_from_slice(&[
                timer.map(|timer| timer - epoch),
                host.outgoing.room_at,
                host.outgoing.next_arrival(),
            ]);
        }
        let Some(next) = wakes.into_iter().flatten().min() else { return };
        now = now.max(next);
    }
    panic!("the pair is still busy after {now:?}");
}
