//! `cargo xtask bench`: ferroce and each peer in turn, pinned, in alternating rounds.
//!
//! `rows` says what is compared, `measure` takes one figure, and `table` and `plot` show the medians.

mod measure;
mod plot;
mod row;
mod rows;
mod table;

use std::os::unix::process::CommandExt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;

use anyhow::{Result, bail, ensure};

use self::measure::Bed;
use self::row::{Measured, Row, Samples};
use crate::packages::{self, BENCH, DEMO, MIDDLEWARE, TEST_BED};
use crate::shell::{as_root, build_release, is_root};

#[derive(clap::Args)]
pub struct Options {
    /// Rows whose names start with one of these, such as host or wide/ud [default: all but the
    /// groups wide and plot]
    names: Vec<String>,
    /// Print the names of all rows
    #[arg(long)]
    list: bool,
    /// How many times to measure each contender
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
    /// Do a twentieth of the work, to see that the rows run
    #[arg(long)]
    quick: bool,
    /// Also measure the group plot, and write latency.svg and bandwidth.svg into this directory
    #[arg(long, value_name = "DIR")]
    plots: Option<PathBuf>,
    /// Measure what is in target/release, installing and building nothing
    #[arg(long)]
    no_build: bool,
}

pub fn run(options: &Options) -> Result<()> {
    let mut rows = rows::all();
    if options.list {
        rows.iter().for_each(|row| println!("{:<32}{}", row.name, row.what));
        return Ok(());
    }
    for name in &options.names {
        let is_known = rows.iter().any(|row| row.is_named_by(name));
        ensure!(is_known, "no row's name starts with {name:?}: see --list");
    }
    rows.retain(|row| options.selects(row));
    if !options.no_build {
        packages::install(&[DEMO, TEST_BED, MIDDLEWARE, BENCH])?;
        packages::find_kernels()?;
        build_release()?;
    }
    if !is_root() {
        let mut again = as_root(std::env::current_exe()?, "");
        again.args(std::env::args_os().skip(1)).args((!options.no_build).then_some("--no-build"));
        bail!("cannot run sudo: {}", again.current_dir(".").exec());
    }

    let mut bed = Bed::new(options.quick);
    let results: Vec<_> =
        rows.into_iter().map(|row| measure(row, &mut bed, options.rounds)).collect();
    print!("{}", table::render(&results, options.rounds));
    if let Some(dir) = &options.plots {
        plot::write_all(dir, &results)?;
    }
    ensure!(results.iter().all(Measured::is_complete), "some rows could not be measured");
    Ok(())
}

impl Options {
    fn selects(&self, row: &Row) -> bool {
        let by_default = self.names.is_empty() && !["wide", "plot"].contains(&row.group());
        let for_plots = self.plots.is_some() && row.group() == "plot";
        by_default || for_plots || self.names.iter().any(|name| row.is_named_by(name))
    }
}

fn measure(row: Row, bed: &mut Bed, rounds: u32) -> Measured {
    let mut samples = vec![Samples::default(); row.contenders.len()];
    // The test bed panics, with the programs' output. One such row must not lose the others.
    let finished = catch_unwind(AssertUnwindSafe(|| {
        for round in 0..rounds as usize {
            for turn in 0..samples.len() {
                let index = (turn + round) % samples.len();
                samples[index].push(bed.measure(&row.contenders[index].1, row.unit));
            }
        }
    }));
    if finished.is_err() {
        samples.clear();
    }
    let measured = Measured { row, samples };
    eprint!("{}", table::line(&measured));
    measured
}
