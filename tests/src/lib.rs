//! The test bed: throw-away hosts, links and guests on which real programs run against ferroce.
//!
//! It needs root, to make namespaces. The programs themselves run as `nobody`. Everything here
//! panics on failure, with the command and its output. The tests are in `../e2e`.

#![forbid(unsafe_code)]

mod cases;
mod command;
mod cores;
mod guest;
mod host;
mod link;
mod namespace;
mod process;
mod release;
mod stage;
mod suite;

use std::time::{Duration, Instant};

pub use cases::compile;
pub use command::{Command, Ready, pair};
pub use cores::{Cores, reserve_cores};
pub use guest::{Guest, Kernel};
pub use host::{Host, HostProcess};
pub use link::Link;
pub use process::{Output, Process};
pub use release::Release;
pub use rustix::process::Signal;
pub use stage::{checkout, staged};
pub use suite::SuiteResult;

/// Whether this is a `cargo xtask test --long` run, in which tests may take minutes.
pub fn long_run() -> bool {
    std::env::var_os("FERROCE_TEST_LONG").is_some()
}

/// Polls `condition` until it holds, and panics naming `what` if `seconds` pass first.
#[track_caller]
pub fn wait_until(what: &str, seconds: u64, condition: impl FnMut() -> bool) {
    assert!(holds_within(Duration::from_secs(seconds), condition), "waited {seconds} s for {what}");
}

fn holds_within(limit: Duration, mut condition: impl FnMut() -> bool) -> bool {
    let start = Instant::now();
    while !condition() {
        if start.elapsed() > limit {
            return false;
        }
        let pause = start.elapsed() / 10;
        std::thread::sleep(pause.clamp(Duration::from_millis(1), Duration::from_millis(100)));
    }
    true
}

/// Quotes `word` for the shell.
pub fn quote(word: &str) -> String {
    format!("'{}'", word.replace('\'', r"'\''"))
}

/// Runs a set-up command outside any test host, and returns its standard output.
#[track_caller]
pub fn run_outside(command: &mut std::process::Command) -> String {
    let output = command.output().unwrap_or_else(|error| {
        panic!("{command:?}: {error}; `cargo xtask test` installs what the tests need")
    });
    let [stdout, stderr] =
        [&output.stdout, &output.stderr].map(|text| String::from_utf8_lossy(text));
    assert!(output.status.success(), "{command:?}: {}\n{stdout}{stderr}", output.status);
    stdout.into_owned()
}
