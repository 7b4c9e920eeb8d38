//! One direction of the link. Times are durations since the start.

use std::collections::BTreeMap;
use std::time::Duration;

use fastrand::Rng;

pub const LATENCY: Duration = Duration::from_micros(10);
pub const PACKET_TIME: Duration = Duration::from_nanos(250);

/// Probabilities for each packet.
#[derive(Clone, Debug, Default)]
pub struct Weather {
    pub loss: f64,
    pub duplication: f64,
    pub reordering: f64,
    /// How often the link is full, and refuses a packet for a moment.
    pub congestion: f64,
    /// The ordinals of packets that are lost for certain.
    pub doomed: Vec<usize>,
}

pub struct Network {
    pub weather: Weather,
    /// For each packet sent, whether it was lost.
    pub lost: Vec<bool>,
    /// When a refused sender is told to try again.
    pub room_at: Option<Duration>,
    random: Rng,
    busy_until: Duration,
    /// By time of arrival; the rest of the key keeps ties apart.
    under_way: BTreeMap<(Duration, usize, bool), Vec<u8>>,
}

impl Network {
    pub fn new(seed: u64) -> Self {
        Self {
            weather: Weather::default(),
            lost: Vec::new(),
            room_at: None,
            random: Rng::with_seed(seed),
            busy_until: Duration::ZERO,
            under_way: BTreeMap::new(),
        }
    }

    pub fn has_room(&mut self, now: Duration) -> bool {
        if self.room_at.is_none() && self.random.f64() < self.weather.congestion {
            self.room_at = Some(now + Duration::from_micros(self.random.u64(1..60)));
        }
        self.room_at.is_none()
    }

    pub fn send(&mut self, now: Duration, packet: Vec<u8>) {
        let ordinal = self.lost.len();
        let lost = self.random.f64() < self.weather.loss || self.weather.doomed.contains(&ordinal);
        self.lost.push(lost);
        self.busy_until = self.busy_until.max(now) + PACKET_TIME;
        if self.random.f64() < self.weather.duplication {
            let arrival = self.busy_until + LATENCY + self.detour();
            self.under_way.insert((arrival, ordinal, true), packet.clone());
        }
        if !lost {
            let reordered = self.random.f64() < self.weather.reordering;
            let detour = if reordered { self.detour() } else { Duration::ZERO };
            self.under_way.insert((self.busy_until + LATENCY + detour, ordinal, false), packet);
        }
    }

    /// From less than a packet's time to a hundred round trips.
    fn detour(&mut self) -> Duration {
        let longest = 1 << self.random.u32(8..22);
        Duration::from_nanos(self.random.u64(..longest))
    }

    pub fn next_arrival(&self) -> Option<Duration> {
        self.under_way.first_key_value().map(|(key, _)| key.0)
    }

    pub fn receive(&mut self, now: Duration) -> Option<Vec<u8>> {
        self.under_way.first_entry().filter(|first| first.key().0 <= now).map(|due| due.remove())
    }
}
