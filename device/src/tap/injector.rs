//! Applies a [`FaultSpec`] to a stream of packets. Times are nanoseconds on any steady clock.

use std::collections::VecDeque;

use super::FaultSpec;

/// How long a reordered packet waits for another to overtake it.
const OVERTAKE_WAIT: u64 = 200_000;
/// Like a router's, the delay queue drops what does not fit.
const MOST_DELAYED: usize = 4096;

/// What the link must do with a packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    Intact,
    Corrupt,
    Dropped,
}

struct Waiting<T> {
    due: u64,
    packet: T,
    fate: Fate,
}

/// The n-th packet offered meets the same faults in every run with the same seed.
pub struct Injector<T> {
    spec: FaultSpec,
    random: fastrand::Rng,
    prompt: VecDeque<Waiting<T>>,
    delayed: VecDeque<Waiting<T>>,
    to_overtake: Option<Waiting<T>>,
}

impl<T: Clone> Injector<T> {
    pub fn new(spec: FaultSpec) -> Self {
        Self {
            spec,
            random: fastrand::Rng::with_seed(spec.seed),
            prompt: VecDeque::new(),
            delayed: VecDeque::new(),
            to_overtake: None,
        }
    }

    pub fn offer(&mut self, now: u64, packet: T) {
        let spec = self.spec;
        let [drop, corrupt, duplicate, reorder, delay] =
            [spec.drop, spec.corrupt, spec.duplicate, spec.reorder, spec.delayed]
                .map(|rate| rate.strikes(&mut self.random));
        if drop || delay && self.delayed.len() >= MOST_DELAYED {
            return self.prompt.push_back(Waiting { due: now, packet, fate: Fate::Dropped });
        }
        let (queue, due) = match delay {
            true => (&mut self.delayed, now + spec.delay.as_nanos() as u64),
            false => (&mut self.prompt, now),
        };
        if duplicate {
            queue.push_back(Waiting { due, packet: packet.clone(), fate: Fate::Intact });
        }
        let fate = if corrupt { Fate::Corrupt } else { Fate::Intact };
        if reorder && self.to_overtake.is_none() {
            self.to_overtake = Some(Waiting { due: due + OVERTAKE_WAIT, packet, fate });
        } else {
            queue.push_back(Waiting { due, packet, fate });
            queue.extend(self.to_overtake.take().map(|overtaken| Waiting { due, ..overtaken }));
        }
    }

    pub fn next_due(&mut self, now: u64) -> Option<(T, Fate)> {
        let earliest = self.deadline().filter(|&due| due <= now)?;
        let is_next = |waiting: &mut Waiting<T>| waiting.due == earliest;
        let next = (self.delayed.pop_front_if(is_next))
            .or_else(|| self.prompt.pop_front_if(is_next))
            .or_else(|| self.to_overtake.take())?;
        Some((next.packet, next.fate))
    }

    /// When [`Self::next_due`] will next have a packet.
    pub fn deadline(&self) -> Option<u64> {
        let heads = [self.prompt.front(), self.delayed.front(), self.to_overtake.as_ref()];
        heads.into_iter().flatten().map(|waiting| waiting.due).min()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Offers packet n at time n, and returns what comes out, with its time.
    fn run(spec: &str, packets: u64) -> Vec<(u64, Fate, u64)> {
        let mut injector = Injector::new(spec.parse().unwrap());
        let mut out = Vec::new();
        let mut now = Some(0);
        while let Some(time) = now {
            if time < packets {
                injector.offer(time, time);
            }
            out.extend(std::iter::from_fn(|| injector.next_due(time)).map(|(n, f)| (n, f, time)));
            now = if time + 1 < packets { Some(time + 1) } else { injector.deadline() };
        }
        out
    }

    #[test]
    fn each_fault_strikes_at_its_rate() {
        let about_a_tenth = |count: usize| assert!((850..1100).contains(&count), "{count}");
        let count = |spec, fate| run(spec, 10_000).iter().filter(|out| out.1 == fate).count();
        about_a_tenth(count("drop=10%", Fate::Dropped));
        about_a_tenth(count("corrupt=10%", Fate::Corrupt));
        about_a_tenth(count("dup=10%", Fate::Intact) - 10_000);
        about_a_tenth(run("reorder=10%", 10_000).windows(2).filter(|w| w[0].0 > w[1].0).count());
        about_a_tenth(run("delay=10%:1us", 10_000).iter().filter(|o| o.2 == o.0 + 1000).count());
        assert_eq!(count("drop=100%", Fate::Dropped), 10_000);
        assert_eq!(count("seed=1", Fate::Intact), 10_000);
    }

    #[test]
    fn the_seed_decides() {
        let with = |seed| run(&format!("drop=9%,dup=9%,reorder=9%,delay=9%:1us,seed={seed}"), 999);
        assert_eq!(with(7), with(7));
        assert_ne!(with(7), with(8));
    }

    #[test]
    fn a_reordered_packet_leaves_even_if_none_follows() {
        let order = [(1, Fate::Intact, 1), (0, Fate::Intact, 1)];
        let last = (2, Fate::Intact, 2 + OVERTAKE_WAIT);
        assert_eq!(run("reorder=100%", 3), [order[0], order[1], last]);
    }

    #[test]
    fn the_delay_queue_is_bounded() {
        let out = run("delay=1s", MOST_DELAYED as u64 + 5);
        assert_eq!(out.iter().filter(|out| out.1 == Fate::Dropped).count(), 5);
    }
}
