//! The files that a package installs beside the command.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use anyhow::{Context, Result};
use clap::CommandFactory;
use clap_complete::Shell;

use crate::arguments::Arguments;
use crate::library;

const COMPLETIONS: [(Shell, &str, &str); 3] = [
    (Shell::Bash, "bash-completion/completions", "ferroce"),
    (Shell::Fish, "fish/vendor_completions.d", "ferroce.fish"),
    (Shell::Zsh, "zsh/site-functions", "_ferroce"),
];

pub fn completions(shell: Shell) -> Vec<u8> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut public_command(), "ferroce", &mut script);
    script
}

/// Fills `lib`, `man1` and `share` in `root`, which must not exist yet.
pub fn files_to_install(root: &Path) -> Result<()> {
    fs::create_dir(root).with_context(|| format!("cannot create {}", root.display()))?;
    let directory = |name: &str| fs::create_dir_all(root.join(name)).map(|()| root.join(name));

    let lib = directory("lib")?;
    library::replace_file(&lib.join(library::FILE_NAME), library::contents(), 0o755)?;
    for abi in library::PRIVATE_ABIS {
        symlink(library::FILE_NAME, lib.join(library::link_name(abi)))?;
    }
    clap_mangen::generate_to(public_command(), directory("man1")?)?;
    for (shell, place, name) in COMPLETIONS {
        fs::write(directory(&format!("share/{place}"))?.join(name), completions(shell))?;
    }
    Ok(())
}

/// Completions would offer the hidden subcommands too.
fn public_command() -> clap::Command {
    let whole = Arguments::command();
    let text = |text: Option<&clap::builder::StyledStr>| text.cloned().unwrap_or_default();
    clap::Command::new("ferroce")
        .version(env!("CARGO_PKG_VERSION"))
        .about(text(whole.get_about()))
        .long_about(text(whole.get_long_about()))
        .after_help(text(whole.get_after_help()))
        .subcommand_required(true)
        .subcommands(whole.get_subcommands().filter(|command| !command.is_hide_set()).cloned())
}
