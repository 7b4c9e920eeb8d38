//! The formatters and linters of every language in the tree.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;
use ferroce_tests::checkout;

use crate::packages;
use crate::shell::{Run, cargo, command, target_dir};

pub fn rust() -> Result<()> {
    packages::rust_linters()?;
    for manifest in ["Cargo.toml", "fuzz/Cargo.toml"] {
        cargo(&format!("fmt --all --check --manifest-path {manifest}")).run()?;
        cargo(&format!("clippy --workspace --all-targets --locked --manifest-path {manifest}"))
            .arg("--target-dir")
            .arg(target_dir())
            .args(["--", "-D", "warnings"])
            .run()?;
    }
    Ok(())
}

pub fn shell() -> Result<()> {
    command("shellcheck", ".ci/run").args(sources("sh")).run()
}

pub fn python() -> Result<()> {
    let (bin, files) = (packages::python_linters()?, sources("py"));
    command(bin.join("ruff"), "format --check --no-cache").args(&files).run()?;
    command(bin.join("ruff"), "check --no-cache").args(&files).run()?;
    let mypy = "--strict --ignore-missing-imports --cache-dir /dev/null";
    command(bin.join("mypy"), mypy).args(&files).run()
}

pub fn c() -> Result<()> {
    let options = "--quiet --error-exitcode=1 --inline-suppr --enable=warning,portability \
                   --max-configs=1 -j2 -I tests/cases";
    command("cppcheck", options).args(sources("c")).run()
}

/// Every source file with this extension.
fn sources(extension: &str) -> Vec<PathBuf> {
    let mut found = Vec::new();
    walk(checkout(), &mut found);
    found.retain(|path| path.extension().is_some_and(|it| it == extension));
    found.sort();
    found
}

fn walk(dir: &Path, found: &mut Vec<PathBuf>) {
    let is_built = ["CACHEDIR.TAG", "CMakeCache.txt"].iter().any(|mark| dir.join(mark).exists());
    if is_built || dir == target_dir() || dir.ends_with(".git") {
        return;
    }
    for path in fs::read_dir(dir).into_iter().flatten().flatten().map(|entry| entry.path()) {
        if path.is_dir() { walk(&path, found) } else { found.push(path) }
    }
}
