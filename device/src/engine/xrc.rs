//! XRC_RECV QPs, which belong to no process.
//!
//! A request goes straight to the lane that owns the SRQ that it names, and is served there by a
//! responder for that pair of SRQ and QP. Responders agree through the QP's [`Record`]. They need no
//! lock: each PSN goes to one of them, and only the one that holds the expected PSN moves it on.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::fence;

use transport::qp::{Host, State};
use wire::{Psn, Service};

use super::ingress::Packet;
use super::turn::Incoming;
use super::{Blueprint, Change, Common, Entry, Qp, Qps, Settings};
use crate::agent::Session;
use crate::agent::table::XrcRecord;
use crate::counters::DropReason;
use crate::link::Waiter;
use crate::queues::{CompletionQueue, ReceiveQueue, Receives, SharedReceiveQueue};

// The words of a record.
const POSITION: usize = 0;
const STATE: usize = 1;
/// Differs for each time that the QP went to RTR.
const CONNECTION: usize = 2;
/// Odd while the settings change.
const VERSION: usize = 3;
const SETTINGS: usize = 4;
const SETTINGS_WORDS: usize = size_of::<Settings>() / 8;

/// The shared state of one XRC_RECV QP.
#[derive(Clone, Copy)]
pub struct Record<'a>(&'a XrcRecord);

impl<'a> Record<'a> {
    #[inline]
    pub fn find(session: &'a Session, qpn: u32) -> Option<Self> {
        session.table().xrc_record(qpn).map(Self)
    }

    #[inline]
    pub fn state(self) -> State {
        State::from_number(self.0.words[STATE].load(Acquire) as u32)
    }

    pub fn set_state(self, state: State) {
        self.0.words[STATE].store(state as u64, Release);
    }

    #[inline]
    pub fn position(self) -> (Psn, u32) {
        let word = self.0.words[POSITION].load(Acquire);
        (Psn::new(word as u32), (word >> 32) as u32)
    }

    #[inline]
    pub fn set_position(self, expected: Psn, messages: u32) {
        self.0.words[POSITION]
            .store(u64::from(messages) << 32 | u64::from(expected.get()), Release);
    }

    pub fn query(self) -> Change {
        let (state, settings, receive_psn) =
            (self.state(), self.settings(), Some(self.position().0));
        Change { state, settings, send_psn: None, receive_psn, is_draining: false }
    }

    /// Starts a connection, for which responders start afresh.
    pub fn connect(self, expected: Psn) {
        self.set_position(expected, 0);
        self.0.words[CONNECTION].store(crate::queues::clock().as_nanos() as u64, Release);
    }

    pub fn settings(self) -> Settings {
        let words: [u64; SETTINGS_WORDS] =
            std::array::from_fn(|word| self.0.words[SETTINGS + word].load(Relaxed));
        zerocopy::transmute!(words)
    }

    /// Takes no lock, so a process that is killed here blocks nobody.
    pub fn set_settings(self, settings: Settings) {
        let changing = self.0.words[VERSION].fetch_or(1, Relaxed) | 1;
        fence(Release);
        let words: [u64; SETTINGS_WORDS] = zerocopy::transmute!(settings);
        self.0.words[SETTINGS..].iter().zip(words).for_each(|(to, word)| to.store(word, Relaxed));
        self.0.words[VERSION].store(changing + 1, Release);
    }

    #[inline]
    fn connection(self) -> u64 {
        self.0.words[CONNECTION].load(Acquire)
    }

    #[inline]
    fn version(self) -> u64 {
        self.0.words[VERSION].load(Acquire)
    }
}

pub struct XrcSrq {
    xrcd: u32,
    srq: Arc<SharedReceiveQueue>,
    cq: Arc<CompletionQueue>,
    responders: HashMap<u32, Responder>,
}

struct Responder {
    qp: Qp,
    connection: u64,
    version: Option<u64>,
}

impl XrcSrq {
    pub fn new(xrcd: u32, srq: Arc<SharedReceiveQueue>, cq: Arc<CompletionQueue>) -> Self {
        Self { xrcd, srq, cq, responders: HashMap::new() }
    }

    pub(super) fn responder(&mut self, qpn: u32) -> Option<&mut Qp> {
        self.responders.get_mut(&qpn).map(|responder| &mut responder.qp)
    }

    /// Drops the responders whose connections have ended, flushing any receive that they hold.
    pub(super) fn sweep(&mut self, common: &mut Common) {
        let platform = common.platform.clone();
        self.responders.retain(|&qpn, responder| {
            let record = Record::find(&platform.session, qpn);
            let is_live = record.is_some_and(|record| responder.serves(record));
            if !is_live {
                responder.qp.step(common, Incoming::NONE, |_, turn| turn.flush_receives());
            }
            is_live
        });
    }

    fn receive_queue(&self) -> ReceiveQueue {
        ReceiveQueue {
            receives: Receives::shared(self.srq.clone()),
            cq: self.cq.clone(),
            pd: self.srq.pd,
        }
    }
}

impl Responder {
    fn new(
        id: Waiter,
        record: Record<'_>,
        receives: Option<ReceiveQueue>,
        common: &mut Common,
    ) -> Self {
        let pd = receives.as_ref().map_or(0, |queue| queue.pd);
        let (service, blocks_own_multicast) = (Service::Xrc, false);
        let made_of =
            Blueprint { service, pd, sends: None, receives, owner: None, blocks_own_multicast };
        let mut qp = Qp::new(id, made_of);
        // Only the very first request counts as the first in RTR.
        let is_fresh = record.state() == State::ReadyToReceive && record.position().1 == 0;
        qp.enter(common, if is_fresh { State::ReadyToReceive } else { State::ReadyToSend });
        Self { qp, connection: record.connection(), version: None }
    }

    #[inline]
    fn serves(&self, record: Record<'_>) -> bool {
        is_ready(record) && self.connection == record.connection()
    }

    #[inline]
    fn catch_up(&mut self, record: Record<'_>) -> Result<&mut Qp, DropReason> {
        let version = record.version();
        if self.version != Some(version) {
            let settings = record.settings();
            fence(Acquire);
            if version.is_multiple_of(2) && record.version() == version {
                self.qp.configure(settings);
                self.version = Some(version);
            }
        }
        self.version.ok_or(DropReason::QpNotReady)?;
        let (expected, messages) = record.position();
        self.qp.machine.set_receive_position(expected, messages);
        Ok(&mut self.qp)
    }
}

fn is_ready(record: Record<'_>) -> bool {
    !matches!(record.state(), State::Reset | State::Init | State::Error)
}

impl Qps {
    #[inline(never)]
    pub(super) fn deliver_xrc(&mut self, packet: &Packet<'_>) -> Result<(), DropReason> {
        let (header, common) = (packet.header, &mut self.common);
        let (qpn, platform) = (header.destination_qpn, common.platform.clone());
        let record = Record::find(&platform.session, qpn).ok_or(DropReason::UnknownQp)?;
        let id = Waiter { number: header.srq_number, xrc_qpn: qpn };
        let srq = match self.table.get(id.number) {
            Some(Entry::XrcSrq(srq)) if srq.xrcd == record.0.xrcd.load(Relaxed) => srq,
            _ if !is_ready(record) => return Err(DropReason::QpNotReady),
            _ => {
                let mut responder = Responder::new(id, record, None, common);
                let qp = responder.catch_up(record)?;
                qp.check_source(packet)?;
                return qp.step(common, Incoming::NONE, |qp, turn| qp.refuse_packet(header, turn));
            }
        };
        if let Some(responder) = srq.responders.get_mut(&qpn).filter(|known| known.serves(record)) {
            return responder.catch_up(record)?.take(common, packet);
        }
        if srq.responders.contains_key(&qpn) || srq.responders.len().is_power_of_two() {
            srq.sweep(common);
        }
        if !is_ready(record) {
            return Err(DropReason::QpNotReady);
        }
        let responder = Responder::new(id, record, Some(srq.receive_queue()), common);
        let responder = srq.responders.entry(qpn).insert_entry(responder).into_mut();
        responder.catch_up(record)?.take(common, packet)
    }
}
