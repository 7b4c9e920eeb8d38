//! One comparison, and its result.

use super::measure::Probe;

#[derive(Clone, Copy, PartialEq)]
pub enum Unit {
    Microseconds,
    MillionPerSecond,
    ThousandPerSecond,
    GigabytesPerSecond,
    /// A cost that the probe prints in the named unit.
    Cost(&'static str),
}

impl Unit {
    pub fn symbol(self) -> &'static str {
        match self {
            Self::Microseconds => "µs",
            Self::MillionPerSecond => "M/s",
            Self::ThousandPerSecond => "k/s",
            Self::GigabytesPerSecond => "GB/s",
            Self::Cost(symbol) => symbol,
        }
    }

    fn lower_is_better(self) -> bool {
        matches!(self, Self::Microseconds | Self::Cost(_))
    }
}

#[derive(Clone, Copy)]
pub enum Goal {
    None,
    /// A bound on ferroce's figure divided by the peer's.
    Ratio(f64),
    /// No worse than the peer, within the spread of the rounds.
    Parity,
    /// A ceiling on ferroce's own figure.
    Under(f64),
}

pub struct Row {
    /// `group/name`
    pub name: String,
    pub what: String,
    pub unit: Unit,
    pub goal: Goal,
    /// ferroce, then the peer. Any others are only plotted.
    pub contenders: Vec<(&'static str, Probe)>,
    /// The message size, in a row that is plotted.
    pub size: Option<u64>,
}

impl Row {
    pub fn new(name: impl Into<String>, what: impl Into<String>, unit: Unit, ours: Probe) -> Self {
        let (name, what, contenders) = (name.into(), what.into(), vec![("ferroce", ours)]);
        Self { name, what, unit, goal: Goal::None, contenders, size: None }
    }

    pub fn beside(mut self, peer: &'static str, probe: Probe) -> Self {
        self.contenders.push((peer, probe));
        self
    }

    pub fn goal(self, goal: Goal) -> Self {
        Self { goal, ..self }
    }

    pub fn group(&self) -> &str {
        self.name.split('/').next().unwrap_or_default()
    }

    pub fn is_named_by(&self, prefix: &str) -> bool {
        self.name.to_lowercase().starts_with(&prefix.trim().to_lowercase())
    }
}

/// One contender's figures, in ascending order.
#[derive(Clone, Default)]
pub struct Samples(Vec<f64>);

impl Samples {
    pub fn push(&mut self, figure: f64) {
        self.0.push(figure);
        self.0.sort_by(f64::total_cmp);
    }

    pub fn median(&self) -> f64 {
        self.0[self.0.len() / 2].midpoint(self.0[(self.0.len() - 1) / 2])
    }

    /// Half the range, as a fraction of the median.
    pub fn spread(&self) -> f64 {
        let range = self.0[self.0.len() - 1] - self.0[0];
        if range == 0.0 { 0.0 } else { range / 2.0 / self.median().abs() }
    }
}

pub struct Measured {
    pub row: Row,
    /// One for each contender; empty if a program failed.
    pub samples: Vec<Samples>,
}

impl Measured {
    pub fn is_complete(&self) -> bool {
        !self.samples.is_empty()
    }

    pub fn ratio(&self) -> Option<f64> {
        Some(self.samples.first()?.median() / self.samples.get(1)?.median())
    }

    /// The goal in words, and whether it is met.
    pub fn verdict(&self) -> Option<(String, bool)> {
        let lower = self.row.unit.lower_is_better();
        let within = |bound| self.ratio().map(|it| if lower { it <= bound } else { it >= bound });
        Some(match self.row.goal {
            Goal::None => return None,
            Goal::Ratio(bound) => {
                (format!("{} {bound}×", if lower { "≤" } else { "≥" }), within(bound)?)
            }
            Goal::Parity => {
                let noise = self.samples.iter().map(Samples::spread).fold(0.0, f64::max);
                ("no slower".into(), within(if lower { 1.0 + noise } else { 1.0 - noise })?)
            }
            Goal::Under(ceiling) => {
                let goal = format!("< {ceiling} {}", self.row.unit.symbol());
                (goal, self.samples.first()?.median() < ceiling)
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_met(unit: Unit, goal: Goal, ours: &[f64], peer: &[f64]) -> bool {
        let samples = [ours, peer].map(|figures| {
            let mut samples = Samples::default();
            figures.iter().for_each(|&figure| samples.push(figure));
            samples
        });
        let row = Row::new("group/name", "", unit, Probe::Crowd).goal(goal);
        Measured { row, samples: samples.into() }.verdict().unwrap().1
    }

    #[test]
    fn goals_bound_times_from_above_and_rates_from_below() {
        assert!(is_met(Unit::Microseconds, Goal::Ratio(1.5), &[9.0, 1.0, 3.0], &[2.0]));
        assert!(!is_met(Unit::Microseconds, Goal::Ratio(1.5), &[3.0, 3.2], &[2.0]));
        assert!(is_met(Unit::GigabytesPerSecond, Goal::Ratio(2.0), &[4.0], &[2.0]));
        assert!(!is_met(Unit::GigabytesPerSecond, Goal::Ratio(2.0), &[3.9], &[2.0]));
    }

    #[test]
    fn parity_allows_only_the_measured_noise() {
        assert!(is_met(Unit::Microseconds, Goal::Parity, &[10.5], &[9.0, 10.0, 11.0]));
        assert!(!is_met(Unit::Microseconds, Goal::Parity, &[11.5], &[9.0, 10.0, 11.0]));
    }
}
