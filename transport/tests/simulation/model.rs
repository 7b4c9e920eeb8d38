//! Random work, and what it would do if each request ran once, whole and in order.

use fastrand::Rng;
use ferroce_transport::qp::{Request, Work};
use wire::{Extra, Operation, Remote, Service};

use crate::endpoint::{KEY, MEMORY_LEN, Posted, Received, region};
use crate::pair::SRQ_NUMBERS;

/// Nothing writes from here on.
const READ_ONLY: u64 = MEMORY_LEN as u64 / 2;

/// A request at address 0 with nothing extra.
pub fn plain(operation: Operation, length: u32) -> Posted {
    let request = Request {
        work: Work::Remote(operation),
        remote: Remote { address: 0, key: KEY, length },
        fence: false,
        solicited: false,
        extra: Extra::None,
        extra_value: 0,
        operand: 1,
        compare: 0,
        srq_number: 0,
        destination_qpn: 2,
        qkey: 0,
    };
    Posted { request, buffer: vec![0xee; length as usize] }
}

/// The target of a series of requests, and what they bring back.
#[derive(Default)]
pub struct Model {
    pub memory: Vec<u8>,
    pub buffers: Vec<Vec<u8>>,
    pub received: Vec<Received>,
    pub invalidated: Vec<u32>,
    pub local_requests: usize,
    /// A READ may be replayed after later requests, so what changes its source must be fenced.
    needs_fence: bool,
}

impl Model {
    pub fn new(memory: &[u8]) -> Self {
        Self { memory: memory.into(), ..Self::default() }
    }

    /// A random request that could come next.
    pub fn invent(&mut self, service: Service, random: &mut Rng) -> Posted {
        use Operation::*;
        let (operations, longest): (&[_], _) = match service {
            Service::Ud => (&[Send], 256),
            Service::Uc => (&[Send, Write], 3000),
            _ => (&[Send, Write, Read, FetchAdd, CompareSwap, AtomicWrite, Flush], 9000),
        };
        // Sends, writes and reads come more often than the rest.
        let choices = if random.bool() { operations.len().min(3) } else { operations.len() };
        let operation = operations[random.usize(..choices)];
        let is_word = matches!(operation, FetchAdd | CompareSwap | AtomicWrite);
        let length = match random.u8(..8) {
            _ if is_word => 8,
            0 => 0,
            1 => random.u32(..=longest),
            2 | 3 => (256 * random.u32(1..4) + random.u32(..3) - 1).min(longest),
            _ => random.u32(..=256),
        };
        let mut posted = plain(operation, length);
        random.fill(&mut posted.buffer);
        let request = &mut posted.request;
        request.remote.address = if is_word { 8 * random.u64(..4) } else { random.u64(..4096) };
        request.fence = std::mem::take(&mut self.needs_fence) || random.u8(..16) == 0;
        request.solicited = random.bool();
        (request.operand, request.extra_value) = (random.u64(..), random.u32(..));
        request.extra = match (operation, random.u8(..4)) {
            (Send | Write, 0) => Extra::Immediate,
            (Send, 1) if service.is_reliable() => Extra::Invalidate,
            _ => Extra::None,
        };
        if service == Service::Xrc {
            request.srq_number = SRQ_NUMBERS[random.usize(..8).saturating_sub(5)];
        }
        match operation {
            _ if service != Service::Ud && random.u8(..32) == 0 => {
                request.work = Work::Local;
                self.needs_fence = request.fence;
            }
            Read if random.u8(..4) == 0 => self.needs_fence = true,
            Read => request.remote.address += READ_ONLY,
            CompareSwap if random.bool() => request.compare = self.word(request.remote),
            _ => {}
        }
        posted
    }

    pub fn execute(&mut self, posted: &Posted) {
        let Posted { request, mut buffer } = posted.clone();
        let extra = (request.extra != Extra::None).then_some((request.extra, request.extra_value));
        let received = |data| Received { data, extra, solicited: request.solicited };
        match request.work {
            Work::Local => self.local_requests += 1,
            Work::Remote(Operation::Send) => {
                self.received.push(received(buffer.clone()));
                if request.extra == Extra::Invalidate {
                    self.invalidated.push(request.extra_value);
                }
            }
            Work::Remote(Operation::Write | Operation::AtomicWrite) => {
                self.at(request.remote).copy_from_slice(&buffer);
                self.received.extend(extra.map(|_| received(Vec::new())));
            }
            Work::Remote(Operation::Read) => buffer = self.at(request.remote).into(),
            Work::Remote(operation @ (Operation::FetchAdd | Operation::CompareSwap)) => {
                let found = self.word(request.remote);
                let left = match operation {
                    Operation::FetchAdd => found.wrapping_add(request.operand),
                    _ if found == request.compare => request.operand,
                    _ => found,
                };
                self.at(request.remote).copy_from_slice(&left.to_ne_bytes());
                buffer = found.to_ne_bytes().into();
            }
            Work::Remote(_) => {}
        }
        self.buffers.push(buffer);
    }

    fn at(&mut self, remote: Remote) -> &mut [u8] {
        region(&mut self.memory, remote).unwrap()
    }

    fn word(&mut self, remote: Remote) -> u64 {
        u64::from_ne_bytes((*self.at(remote)).try_into().unwrap())
    }
}
