//! Running other programs.

use std::ffi::OsStr;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use ferroce_tests::checkout;

/// A command that runs in the checkout. `arguments` are split at white space.
pub fn command(program: impl AsRef<OsStr>, arguments: &str) -> Command {
    let mut command = Command::new(program);
    command.args(arguments.split_whitespace()).current_dir(checkout());
    // Cargo sets these for xtask itself. Build scripts that watch them would run again.
    for (name, _) in std::env::vars_os() {
        if name
            .to_str()
            .is_some_and(|it| it.starts_with("CARGO_PKG") || it.starts_with("CARGO_MANIFEST"))
        {
            command.env_remove(name);
        }
    }
    command
}

pub fn cargo(arguments: &str) -> Command {
    command(std::env::var_os("CARGO").unwrap_or("cargo".into()), arguments)
}

pub fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

/// The words that run the rest of a command line as root, with the present environment.
pub fn root_prefix() -> Vec<String> {
    if is_root() {
        return vec!["env".into()];
    }
    let path = format!("PATH={}:/usr/sbin:/sbin", std::env::var("PATH").unwrap_or_default());
    vec!["sudo".into(), "--preserve-env".into(), "env".into(), path]
}

pub fn as_root(program: impl AsRef<OsStr>, arguments: &str) -> Command {
    let prefix = root_prefix();
    let mut command = command(&prefix[0], "");
    command.args(&prefix[1..]).arg(program).args(arguments.split_whitespace());
    command
}

pub fn target_dir() -> PathBuf {
    checkout().join(std::env::var_os("CARGO_TARGET_DIR").unwrap_or("target".into()))
}

pub fn build_release() -> Result<()> {
    cargo("build --release --locked").run()
}

pub trait Run {
    /// Runs the command with its output shown. It must succeed.
    fn run(&mut self) -> Result<()>;
    /// Whether the command exists and succeeds. Its output is hidden.
    fn works(&mut self) -> bool;
}

impl Run for Command {
    fn run(&mut self) -> Result<()> {
        let words = std::iter::once(self.get_program()).chain(self.get_args());
        let shown = words.map(OsStr::to_string_lossy).collect::<Vec<_>>().join(" ");
        let status = self.status().with_context(|| format!("cannot run `{shown}`"))?;
        ensure!(status.success(), "`{shown}` failed ({status})");
        Ok(())
    }

    fn works(&mut self) -> bool {
        self.stdout(Stdio::null()).stderr(Stdio::null()).status().is_ok_and(|it| it.success())
    }
}
