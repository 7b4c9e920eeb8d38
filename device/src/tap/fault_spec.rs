//! The argument of `--fault`.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

const LONGEST_DELAY: Duration = Duration::from_secs(60);
const TIME_UNITS: [(&str, f64); 6] =
    [("ns", 1.0), ("us", 1e3), ("µs", 1e3), ("μs", 1e3), ("ms", 1e6), ("s", 1e9)];

/// Which faults befall the packets that a launch sends, and how often.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct FaultSpec {
    pub(super) drop: Rate,
    pub(super) reorder: Rate,
    pub(super) duplicate: Rate,
    pub(super) corrupt: Rate,
    pub(super) delayed: Rate,
    pub(super) delay: Duration,
    pub(super) seed: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum FaultSpecError {
    #[error("no fault is named: write something like drop=1%,reorder=1%,seed=7")]
    Empty,
    #[error("{0:?} has no value: write NAME=VALUE, as in drop=1%")]
    NoValue(String),
    #[error("{0:?} is none of drop, reorder, dup, corrupt, delay and seed")]
    UnknownName(String),
    #[error("{0} is given twice")]
    Repeated(&'static str),
    #[error("{0:?} is not a rate: write a percentage up to 100%, or a fraction up to 1")]
    Rate(String),
    #[error("{0:?} is not a delay: write a time up to 60s, as in delay=2ms or delay=5%:200us")]
    Delay(String),
    #[error("{0:?} is not a seed: write a whole number of up to 64 bits, decimal or 0x hex")]
    Seed(String),
}

/// A probability, in billionths so that it prints as it was written.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Rate(u32);

impl Rate {
    const ALWAYS: Self = Self(1_000_000_000);

    pub(super) fn strikes(self, random: &mut fastrand::Rng) -> bool {
        random.u32(..Self::ALWAYS.0) < self.0
    }
}

impl FromStr for Rate {
    type Err = FaultSpecError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (number, whole) = text.strip_suffix('%').map_or((text, 1.0), |number| (number, 100.0));
        let number = number.trim().parse::<f64>().ok().filter(|n| (0.0..=whole).contains(n));
        let number = number.ok_or_else(|| FaultSpecError::Rate(text.into()))?;
        Ok(Self((number / whole * f64::from(Self::ALWAYS.0)).round() as u32))
    }
}

impl fmt::Display for Rate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}%", f64::from(self.0) / f64::from(Self::ALWAYS.0 / 100))
    }
}

impl FromStr for FaultSpec {
    type Err = FaultSpecError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let mut spec = Self::default();
        let mut seen = Vec::new();
        for item in text.to_lowercase().split(',').map(str::trim).filter(|item| !item.is_empty()) {
            let (name, value) =
                item.split_once('=').ok_or_else(|| FaultSpecError::NoValue(item.into()))?;
            let name = spec.set(name.trim(), value.trim())?;
            if seen.contains(&name) {
                return Err(FaultSpecError::Repeated(name));
            }
            seen.push(name);
        }
        if seen.is_empty() { Err(FaultSpecError::Empty) } else { Ok(spec) }
    }
}

impl FaultSpec {
    /// Returns the setting's usual name.
    fn set(&mut self, name: &str, value: &str) -> Result<&'static str, FaultSpecError> {
        let (name, rate) = match name {
            "drop" | "loss" => ("drop", &mut self.drop),
            "reorder" => ("reorder", &mut self.reorder),
            "dup" | "duplicate" => ("dup", &mut self.duplicate),
            "corrupt" => ("corrupt", &mut self.corrupt),
            "delay" => {
                let (rate, time) = value.split_once(':').unwrap_or(("1", value));
                self.delayed = rate.trim().parse()?;
                self.delay = parse_time(time).ok_or_else(|| FaultSpecError::Delay(value.into()))?;
                return Ok("delay");
            }
            "seed" => {
                let (digits, radix) = value.strip_prefix("0x").map_or((value, 10), |hex| (hex, 16));
                self.seed = u64::from_str_radix(digits, radix)
                    .map_err(|_| FaultSpecError::Seed(value.into()))?;
                return Ok("seed");
            }
            _ => return Err(FaultSpecError::UnknownName(name.into())),
        };
        *rate = value.parse()?;
        Ok(name)
    }
}

fn parse_time(text: &str) -> Option<Duration> {
    let (number, nanoseconds) =
        TIME_UNITS.iter().find_map(|(unit, scale)| Some((text.strip_suffix(unit)?, scale)))?;
    let nanoseconds = number.trim().parse::<f64>().ok()? * nanoseconds;
    let allowed = (0.0..=LONGEST_DELAY.as_nanos() as f64).contains(&nanoseconds);
    allowed.then(|| Duration::from_nanos(nanoseconds.round() as u64))
}

impl fmt::Display for FaultSpec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let rates = [
            ("drop", self.drop),
            ("reorder", self.reorder),
            ("dup", self.duplicate),
            ("corrupt", self.corrupt),
        ];
        for (name, rate) in rates.iter().filter(|(_, rate)| rate.0 != 0) {
            write!(f, "{name}={rate},")?;
        }
        if self.delayed.0 != 0 || !self.delay.is_zero() {
            write!(f, "delay={}:{}us,", self.delayed, self.delay.as_nanos() as f64 / 1e3)?;
        }
        write!(f, "seed={}", self.seed)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn specs_are_taken_as_people_type_them_and_survive_printing() {
        for (typed, printed) in [
            ("drop=1%,reorder=1%,dup=1%,corrupt=0.1%,seed=7", None),
            (" DROP = 0.25 , Duplicate=100 %,seed=0X10,", Some("drop=25%,dup=100%,seed=16")),
            ("delay=1.5 ms", Some("delay=100%:1500us,seed=0")),
            ("delay=5% : 20µs", Some("delay=5%:20us,seed=0")),
            ("drop=0", Some("seed=0")),
        ] {
            let spec: FaultSpec = typed.parse().unwrap();
            assert_eq!(spec.to_string(), printed.unwrap_or(typed));
            assert_eq!(spec.to_string().parse(), Ok(spec));
        }
    }

    #[test]
    fn a_mistake_is_named() {
        use FaultSpecError::*;
        for (typed, error) in [
            (" ", Empty),
            ("drop", NoValue("drop".into())),
            ("jitter=1%", UnknownName("jitter".into())),
            ("dup=1%,duplicate=2%", Repeated("dup")),
            ("drop=5", Rate("5".into())),
            ("drop=101%", Rate("101%".into())),
            ("drop=-1%", Rate("-1%".into())),
            ("drop=nan", Rate("nan".into())),
            ("delay=5", Delay("5".into())),
            ("delay=1%", Delay("1%".into())),
            ("delay=61s", Delay("61s".into())),
            ("seed=x", Seed("x".into())),
        ] {
            assert_eq!(typed.parse::<FaultSpec>(), Err(error));
        }
    }
}
