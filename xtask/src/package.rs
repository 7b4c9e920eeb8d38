//! `cargo xtask package`: a Debian package, made by CPack from the install rules in `cmake/`.

use std::fs;

use anyhow::{Context, Result};

use crate::packages;
use crate::shell::{Run, command, target_dir};

/// The last line printed is the package's path.
pub fn run() -> Result<()> {
    packages::install(&[packages::PACKAGING])?;
    let build = target_dir().join("package");
    if build.exists() {
        fs::remove_dir_all(&build)?;
    }
    let cargo_target = format!("-DCARGO_TARGET_DIR={}", target_dir().display());
    command("cmake", "-S cmake -B").arg(&build).arg(cargo_target).run()?;
    command("cmake", "--build").arg(&build).args(["--target", "package"]).run()?;

    let mut files = fs::read_dir(&build)?.flatten().map(|entry| entry.path());
    let package = files.find(|file| file.extension().is_some_and(|extension| extension == "deb"));
    println!("{}", package.context("CPack made no package")?.display());
    Ok(())
}
