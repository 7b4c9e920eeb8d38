//! `cargo xtask test`: every check, in stages. A failed stage does not stop the later ones.

use std::process::Command;
use std::time::Instant;

use anyhow::{Result, ensure};
use clap::ValueEnum;

use crate::lint;
use crate::packages::{self, DEMO, LINTERS, MIDDLEWARE, PACKAGING, TEST_BED, TESTS};
use crate::shell::{Run, build_release, cargo, root_prefix, target_dir};

#[derive(clap::Args)]
pub struct Options {
    /// Run only the tests whose names contain one of these, and no linter
    filters: Vec<String>,
    /// Run only these stages
    #[arg(long, value_delimiter = ',', ignore_case = true)]
    stage: Vec<Stage>,
    /// Add the slow checks: more seeds, more rounds, every release of libibverbs
    #[arg(long)]
    long: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
enum Stage {
    Lint,
    Unit,
    Loom,
    E2e,
}

/// Most end-to-end tests wait more than they compute; those that spin take turns by themselves.
const E2E_THREADS: &str = "--test-threads=4";

pub fn run(options: &Options) -> Result<()> {
    let chosen = |stage: &&Stage| match options.stage.as_slice() {
        [] => options.filters.is_empty() || **stage != Stage::Lint,
        stages => stages.contains(stage),
    };
    let stages: Vec<_> = Stage::value_variants().iter().filter(chosen).collect();
    packages::install(
        &stages.iter().flat_map(|stage| stage.packages()).copied().collect::<Vec<_>>(),
    )?;

    let mut summary = String::new();
    let mut all_passed = true;
    for stage in stages {
        let start = Instant::now();
        let outcome = options.run_stage(*stage);
        all_passed &= outcome.is_ok();
        let verdict = outcome.map_or_else(|error| format!("FAILED: {error:#}"), |()| "ok".into());
        summary +=
            &format!("{:<5}{:>5} s  {verdict}\n", format!("{stage:?}"), start.elapsed().as_secs());
    }
    print!("\n{summary}");
    ensure!(all_passed, "some checks failed");
    Ok(())
}

impl Stage {
    fn packages(&self) -> &'static [&'static str] {
        match self {
            Self::Lint => &[DEMO, LINTERS],
            Self::Unit | Self::Loom => &[DEMO, TEST_BED],
            Self::E2e => &[DEMO, TEST_BED, MIDDLEWARE, TESTS, PACKAGING],
        }
    }
}

impl Options {
    fn run_stage(&self, stage: Stage) -> Result<()> {
        match stage {
            Stage::Lint => {
                [lint::rust(), lint::shell(), lint::python(), lint::c()].into_iter().collect()
            }
            Stage::Unit => self.cargo_test("--workspace --exclude ferroce-tests").run(),
            Stage::Loom => self.loom(),
            Stage::E2e => self.end_to_end(),
        }
    }

    fn cargo_test(&self, arguments: &str) -> Command {
        let mut test = cargo(&format!("test --locked --no-fail-fast {arguments}"));
        self.add_test_options(&mut test);
        test
    }

    fn add_test_options(&self, test: &mut Command) {
        test.arg("--").args(&self.filters);
        if self.long {
            test.arg("--include-ignored").env("FERROCE_TEST_LONG", "1");
        }
    }

    /// The queue rings need a flag to use loom. The device's loom tests need none, and are unit tests.
    fn loom(&self) -> Result<()> {
        if !self.filters.is_empty() && !self.filters.iter().any(|it| it.contains("loom")) {
            return Ok(());
        }
        let mut test = cargo("test --locked --lib --package ferroce-kernel-abi");
        // A directory of its own, or the flag would make cargo rebuild everything each time.
        test.env("RUSTFLAGS", "--cfg loom").arg("--target-dir").arg(target_dir().join("loom"));
        test.arg("loom").run()
    }

    fn end_to_end(&self) -> Result<()> {
        packages::find_kernels()?;
        if let Err(error) = packages::require_micromamba() {
            eprintln!("warning: {error}");
        }
        build_release()?;
        // Only the test program gets root: the build directory stays the user's.
        let mut test = cargo("test --locked --package ferroce-tests --test e2e --config");
        test.arg(format!("target.'cfg(unix)'.runner={:?}", root_prefix()));
        self.add_test_options(&mut test);
        // A failure shows the command and its output. Where the test bed noticed is only noise.
        test.env("RUST_BACKTRACE", "0").arg(E2E_THREADS).run()
    }
}
