//! Development tasks: `cargo xtask demo`, `test`, `bench` and `package`. Each installs what it needs.

mod bench;
mod demo;
mod lint;
mod package;
mod packages;
mod shell;
mod test;

use std::process::ExitCode;

use clap::Parser;

#[derive(Parser)]
#[command(bin_name = "cargo xtask", about = "Development tasks for ferroce")]
enum Task {
    /// Build, then run ibv_devinfo, a ping-pong and a bandwidth test on the built-in device
    Demo,
    /// Run the linters and the unit, loom and end-to-end tests
    Test(test::Options),
    /// Measure ferroce beside its peers, and print Markdown tables
    Bench(bench::Options),
    /// Make a Debian package in target/package
    Package,
}

fn main() -> ExitCode {
    let outcome = match Task::parse() {
        Task::Demo => demo::run(),
        Task::Test(options) => test::run(&options),
        Task::Bench(options) => bench::run(&options),
        Task::Package => package::run(),
    };
    if let Err(error) = outcome {
        eprintln!("error: {error:#}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}
