//! Results as Markdown.

use std::fs;

use super::row::{Measured, Samples};

const HEADER: &str = "| Row | Test | ferroce | Peer | Its figure | Ratio | Goal |\n\
                      |---|---|--:|---|--:|--:|---|\n";

pub fn render(results: &[Measured], rounds: u32) -> String {
    let read = |path| fs::read_to_string(path).unwrap_or_default();
    let cpus = read("/proc/cpuinfo");
    let models: Vec<_> = cpus.lines().filter_map(|it| it.strip_prefix("model name\t: ")).collect();
    let mut text = format!(
        "Medians of {rounds} alternating rounds, ± half their range. \
         {} × {}, Linux {}, `rmem_max` {}.\n",
        models.len(),
        models.first().unwrap_or(&"unknown CPU"),
        read("/proc/sys/kernel/osrelease").trim(),
        read("/proc/sys/net/core/rmem_max").trim(),
    );
    for group in results.chunk_by(|a, b| a.row.group() == b.row.group()) {
        let name = group[0].row.group();
        let note = if ["guest", "kernel"].contains(&name) { " (under emulation)" } else { "" };
        text += &format!("\n### {name}{note}\n\n{HEADER}");
        text.extend(group.iter().map(line));
    }
    text
}

pub fn line(measured: &Measured) -> String {
    let row = &measured.row;
    let figure = |samples: &Samples| {
        let (median, spread) = (three_digits(samples.median()), 100.0 * samples.spread());
        format!("{median} {} ±{spread:.0}%", row.unit.symbol())
    };
    let cells = [
        row.name.clone(),
        row.what.clone(),
        measured.samples.first().map_or("**failed**".into(), figure),
        row.contenders.get(1).map_or("", |peer| peer.0).into(),
        measured.samples.get(1).map(figure).unwrap_or_default(),
        measured.ratio().map(|ratio| three_digits(ratio) + "×").unwrap_or_default(),
        measured.verdict().map_or(String::new(), |(goal, met)| {
            format!("{goal}: {}", if met { "met" } else { "**missed**" })
        }),
    ];
    format!("| {} |\n", cells.join(" | "))
}

fn three_digits(value: f64) -> String {
    let decimals = (2.0 - value.abs().log10().floor()).clamp(0.0, 6.0) as usize;
    format!("{value:.decimals$}")
}

/// A message size as people write it.
pub fn size_label(bytes: u64) -> String {
    match bytes.trailing_zeros() {
        20.. => format!("{}MiB", bytes >> 20),
        10.. => format!("{}KiB", bytes >> 10),
        _ => format!("{bytes}B"),
    }
}
