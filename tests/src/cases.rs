//! The C programs in `tests/cases`.

use std::fs;
use std::path::Path;
use std::time::SystemTime;

use crate::stage::lock;
use crate::{Command, Output, checkout, run_outside, staged};

/// Compiles `tests/cases/NAME.c` if it has changed, and returns the program's path on test hosts.
#[track_caller]
pub fn compile(name: &str) -> String {
    let sources = checkout().join("tests/cases");
    let program = staged(&format!("case-{}", name.replace('/', "-")));
    let _lock = lock(Path::new(&program));
    let source = sources.join(name).with_extension("c");
    if modified(Path::new(&program)) <= modified(&source).max(newest_header(&sources)) {
        let is_mpi = fs::read_to_string(&source).is_ok_and(|text| text.contains("<mpi.h>"));
        run_outside(
            std::process::Command::new(if is_mpi { "mpicc" } else { "cc" })
                .args(["-O1", "-g", "-Wall", "-Werror", "-pthread", "-o", &program, "-I"])
                .args([&sources, &source])
                .args(["-Wl,--as-needed", "-lrdmacm", "-libverbs"]),
        );
    }
    program
}

fn modified(path: &Path) -> Option<SystemTime> {
    path.metadata().and_then(|metadata| metadata.modified()).ok()
}

fn newest_header(path: &Path) -> Option<SystemTime> {
    match fs::read_dir(path) {
        Ok(entries) => entries.filter_map(|entry| newest_header(&entry.ok()?.path())).max(),
        Err(_) => modified(path).filter(|_| path.extension().is_some_and(|it| it == "h")),
    }
}

impl Command {
    /// Runs a program built on `harness.h`. Every case must pass: a skip is a failure.
    #[track_caller]
    pub fn cases_pass(self) -> Output {
        let output = self.limit(300).succeeds();
        output.expect(" passed, 0 failed, 0 skipped");
        output
    }
}
