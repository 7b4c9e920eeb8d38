//! Decides, by timing both ways, whether a ring's long payloads are written past the cache.
//!
//! Between cores that share no cache, memory can be twice as fast as fetching each line from the
//! other's cache. Between cores that do, it is half as fast. Threads and virtual CPUs move.

use std::time::Instant;

use super::BULK_BYTES;
use crate::progress::Backoff;

/// The first half of a lap, in which the reader still drains the last one, is not timed.
const LAP_BYTES: usize = 2 * BULK_BYTES;
/// Near a draw the cache wins, since the reader's program may be about to use the data.
const HANDICAP: f32 = 1.15;

#[derive(Default)]
pub struct StoreChoice {
    bypasses_cache: bool,
    /// This lap tries the way that is not in favour.
    is_trial: bool,
    bytes: usize,
    /// When the timed part began, and at which count of bytes.
    start: Option<(Instant, usize)>,
    /// Of the last two laps of the favoured way: one may have been interrupted.
    costs: [f32; 2],
    backoff: Backoff,
}

impl StoreChoice {
    /// How to write the next long payload.
    #[inline]
    pub fn bypasses_cache(&self) -> bool {
        self.bypasses_cache
    }

    pub fn note_written(&mut self, length: usize, now: impl FnOnce() -> Instant) {
        self.bytes += length;
        match self.start {
            None if self.bytes >= LAP_BYTES / 2 => self.start = Some((now(), self.bytes)),
            Some((time, bytes)) if self.bytes >= LAP_BYTES => {
                let per_byte = (now() - time).as_secs_f32() / (self.bytes - bytes) as f32;
                (self.bytes, self.start) = (0, None);
                self.end_lap(if self.bypasses_cache { per_byte * HANDICAP } else { per_byte });
            }
            _ => {}
        }
    }

    fn end_lap(&mut self, cost: f32) {
        if !std::mem::take(&mut self.is_trial) {
            self.costs = [self.costs[1], cost];
            self.is_trial = self.backoff.is_due();
            self.bypasses_cache ^= self.is_trial;
        } else if self.costs.iter().all(|&usual| cost < usual) {
            self.costs = [cost; 2];
            self.backoff.note_success();
        } else {
            self.bypasses_cache ^= true;
            self.backoff.note_failure();
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn the_faster_way_is_found_again_when_the_cores_move() {
        let (mut choice, mut now) = (StoreChoice::default(), Instant::now());
        let mut share_past_cache = |cached_nanos: u64, bypassing_nanos| {
            let write = |packet: &u32| {
                let bypasses = choice.bypasses_cache();
                let pause = if packet.is_multiple_of(1000) { 100_000 } else { 0 };
                let copy = if bypasses { bypassing_nanos } else { cached_nanos };
                now += Duration::from_nanos(pause + copy);
                choice.note_written(16 << 10, || now);
                bypasses
            };
            (0..500_000).filter(write).count() as f64 / 500_000.0
        };
        assert!(share_past_cache(600, 1100) < 0.01);
        assert!(share_past_cache(2600, 1100) > 0.9);
        assert!(share_past_cache(1150, 1100) < 0.1);
    }
}
