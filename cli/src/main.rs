//! The `ferroce` command: launches programs on the built-in device, looks into it, and installs the
//! provider for kernel devices.

// Rust's own start-up would ignore SIGPIPE and reopen closed standard streams, and the program that
// `run` becomes would inherit both.
#![cfg_attr(not(test), no_main)]
#![deny(unsafe_code)]

mod arguments;
mod doctor;
mod generate;
mod install;
mod launch;
mod library;
mod process;
mod program;
mod status;

use std::io::Write;

use anyhow::Result;
use clap::Parser;

use arguments::{Arguments, Command};

/// As with `env` and `timeout`, so that it is not taken for the program's own status.
const LAUNCH_FAILED: i32 = 125;

#[allow(unsafe_code)]
#[cfg_attr(not(test), unsafe(no_mangle))]
#[cfg_attr(test, allow(dead_code))]
extern "C" fn main() -> i32 {
    let command = Arguments::parse().command;
    let failure = if matches!(command, Command::Run { .. }) { LAUNCH_FAILED } else { 1 };
    execute(command).unwrap_or_else(|error| {
        eprintln!("ferroce: {error:#}");
        failure
    })
}

fn execute(command: Command) -> Result<i32> {
    let mut out = std::io::stdout();
    match command {
        Command::Run { options, command } => return launch::run(options.into(), &command),
        Command::Doctor { drivers } => return doctor::report(&drivers.config_dir, &mut out),
        Command::Env { options } => launch::write_exports(options.into(), &mut out)?,
        Command::Status { json } => status::write(json, &mut out)?,
        Command::Agent => {
            process::ignore_broken_pipes();
            device::agent::serve()?;
        }
        Command::Install { drivers, library_dir } => {
            install::install(&drivers.config_dir, library_dir.as_deref())?;
        }
        Command::Uninstall { drivers } => install::uninstall(&drivers.config_dir)?,
        Command::Completions { shell } => out.write_all(&generate::completions(shell))?,
        Command::Generate { directory } => generate::files_to_install(&directory)?,
        Command::Probe => serde_json::to_writer(&out, &doctor::probe())?,
    }
    out.flush()?;
    Ok(0)
}
