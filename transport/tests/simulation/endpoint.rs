//! The queues and the memory around a queue pair.

use std::collections::{HashMap, HashSet, VecDeque};
use std::time::{Duration, Instant};

use ferroce_transport::qp::{
    Arrival, Atomic, Event, Fault, Host, Refusal, Request, Right, Signal, Silence, Sink, Source,
    State, Status,
};
use wire::{Extra, Header, Operation, Psn, Remote, Syndrome, padding};

use crate::network::Network;

pub const KEY: u32 = 0x5eed;
pub const MEMORY_LEN: usize = 1 << 16;

#[derive(Clone)]
pub struct Posted {
    pub request: Request,
    /// What is sent, or where the answer goes.
    pub buffer: Vec<u8>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Received {
    /// Empty for a WRITE with immediate data.
    pub data: Vec<u8>,
    pub extra: Option<(Extra, u32)>,
    pub solicited: bool,
}

pub struct Endpoint {
    pub now: Duration,
    pub outgoing: Network,
    pub window: u32,
    pub memory: Vec<u8>,
    pub posted: VecDeque<Posted>,
    /// When each receive is posted.
    pub receives: VecDeque<Duration>,
    held_receive: Option<Vec<u8>>,
    /// Of the packet being handled.
    pub payload: Vec<u8>,
    /// What the processes of an XRC target share.
    pub position: (Psn, u32),
    pub completed: Vec<(Status, Vec<u8>)>,
    pub completed_at: Duration,
    pub received: Vec<Received>,
    pub invalidated: Vec<u32>,
    pub local_requests: usize,
    pub events: Vec<Event>,
    pub state: State,
    /// The length last asked for of each READ, by the PSN at which it ends.
    asked: HashMap<u32, u32>,
    /// The PSNs that were answered with data.
    answered: HashSet<u32>,
}

impl Endpoint {
    pub fn new(seed: u64, expected: Psn) -> Self {
        let mut pattern = [0; 509];
        fastrand::Rng::with_seed(seed).fill(&mut pattern);
        Self {
            now: Duration::ZERO,
            outgoing: Network::new(seed),
            window: 32,
            memory: pattern.repeat(MEMORY_LEN.div_ceil(pattern.len()))[..MEMORY_LEN].into(),
            posted: VecDeque::new(),
            receives: VecDeque::new(),
            held_receive: None,
            payload: Vec::new(),
            position: (expected, 0),
            completed: Vec::new(),
            completed_at: Duration::ZERO,
            received: Vec::new(),
            invalidated: Vec::new(),
            local_requests: 0,
            events: Vec::new(),
            state: State::Reset,
            asked: HashMap::new(),
            answered: HashSet::new(),
        }
    }

    pub fn statuses(&self) -> Vec<Status> {
        self.completed.iter().map(|(status, _)| *status).collect()
    }
}

pub fn region(memory: &mut [u8], remote: Remote) -> Result<&mut [u8], Fault> {
    let from = memory.get_mut(remote.address as usize..).filter(|_| remote.key == KEY);
    from.and_then(|from| from.get_mut(..remote.length as usize)).ok_or(Fault)
}

impl Host for Endpoint {
    fn request(&mut self, place: u32) -> Option<Request> {
        self.posted.get(place as usize).map(|posted| posted.request)
    }

    fn run_local_request(&mut self) -> Status {
        self.local_requests += 1;
        Status::Success
    }

    fn retire_request(&mut self, status: Status) {
        self.completed.push((status, self.posted.pop_front().unwrap().buffer));
        self.completed_at = self.now;
    }

    fn hold_receive(&mut self) -> Option<u64> {
        if self.held_receive.is_none() {
            self.receives.pop_front_if(|posted| *posted <= self.now)?;
            self.held_receive = Some(Vec::new());
        }
        Some(MEMORY_LEN as u64)
    }

    fn complete_receive(&mut self, arrival: Result<Arrival, Status>) {
        let (arrival, mut data) = (arrival.unwrap(), self.held_receive.take().unwrap());
        data.truncate(if arrival.is_write { 0 } else { arrival.length as usize });
        let extra = (arrival.extra != Extra::None).then_some((arrival.extra, arrival.extra_value));
        self.received.push(Received { data, extra, solicited: arrival.solicited });
    }

    fn flush_receives(&mut self) {
        self.held_receive = None;
        self.receives.clear();
    }

    fn send(&mut self, header: &Header, source: Source) -> Result<(), Refusal> {
        if !self.outgoing.has_room(self.now) {
            return Err(Refusal::Full);
        }
        if header.opcode.operation() == Operation::Read {
            let length = header.remote.length;
            let end = header.psn + length.div_ceil(256).max(1);
            let before = self.asked.insert(end.get(), length).unwrap_or(length);
            assert!(length <= before, "the kernel's rxe ignores a READ that asks for more again");
        }
        match (header.opcode.operation(), header.syndrome) {
            (Operation::ReadResponse | Operation::AtomicAck, _) => {
                self.answered.insert(header.psn.get());
            }
            (Operation::Ack, Syndrome::Ack) => assert!(
                !self.answered.contains(&header.psn.get()),
                "the kernel's rxe takes this ACK for the answer to a READ or an atomic"
            ),
            _ => {}
        }
        let payload: &[u8] = match source {
            Source::Nothing => &[],
            Source::Request { place, offset, length } => {
                &self.posted[place as usize].buffer[offset as usize..][..length as usize]
            }
            Source::Remote(remote) => {
                region(&mut self.memory, remote).map_err(|_| Refusal::Fault)?
            }
        };
        let mut headers = [0; Header::MAX_LEN];
        let length = header.encode(payload.len(), &mut headers);
        let packet = [&headers[..length], payload, &[0; 3][..padding(payload.len())]].concat();
        self.outgoing.send(self.now, packet);
        Ok(())
    }

    fn credit(&mut self) -> u32 {
        self.window
    }

    fn place(&mut self, sink: Sink) -> Result<(), Fault> {
        let length = self.payload.len();
        let mut in_receive = |offset: u32| {
            let receive = self.held_receive.as_mut().unwrap();
            receive.truncate(offset as usize);
            assert_eq!(receive.len(), offset as usize, "a hole in a receive");
            receive.extend_from_slice(&self.payload);
        };
        match sink {
            Sink::Receive { offset } => in_receive(offset),
            Sink::Datagram => in_receive(0),
            Sink::Response { offset } => {
                self.posted[0].buffer[offset as usize..][..length].copy_from_slice(&self.payload);
            }
            Sink::Remote { address, key, .. } => {
                let remote = Remote { address, key, length: length as u32 };
                region(&mut self.memory, remote)?.copy_from_slice(&self.payload);
            }
        }
        Ok(())
    }

    fn check(&mut self, remote: Remote, _: Right) -> Result<(), Fault> {
        region(&mut self.memory, remote).map(drop)
    }

    fn atomic(&mut self, remote: Remote, atomic: Atomic) -> Result<u64, Fault> {
        let word = region(&mut self.memory, remote)?;
        let original = u64::from_ne_bytes((*word).try_into().unwrap());
        word.copy_from_slice(&match atomic {
            Atomic::FetchAdd(addend) => original.wrapping_add(addend).to_ne_bytes(),
            Atomic::CompareSwap { compare, swap } if compare == original => swap.to_ne_bytes(),
            Atomic::CompareSwap { .. } => original.to_ne_bytes(),
            Atomic::Write => self.payload[..].try_into().unwrap(),
        });
        Ok(original)
    }

    fn return_original(&mut self, value: u64) -> Result<(), Fault> {
        self.posted[0].buffer.copy_from_slice(&value.to_ne_bytes());
        Ok(())
    }

    fn invalidate(&mut self, key: u32) -> Result<(), Fault> {
        self.invalidated.push(key);
        Ok(())
    }

    fn advance(&mut self, expected: Psn, messages: u32) {
        self.position = (expected, messages);
    }

    fn set_state(&mut self, state: State) {
        self.state = state;
    }

    fn raise(&mut self, event: Event) {
        self.events.push(event);
    }

    fn signal(&mut self, _: Signal) {}

    fn silence(&mut self, _: Instant) -> Silence {
        Silence::Loss
    }
}
