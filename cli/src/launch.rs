//! `run` and `env`: checks a launch's options, and turns them into an environment.

use std::ffi::{OsStr, OsString};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::{env, path};

use anyhow::{Context, Result};
use device::agent::{self, AGENT_VARIABLE};
use device::link::udp::{Group, port_holders};
use device::port::{Netdev, Options, Port};
use device::tap::Capture;

use crate::{library, process, program};

/// `None` must be unset.
pub type Variables = Vec<(&'static str, Option<OsString>)>;

/// Returns only if the program does not start.
pub fn run(options: Options, command: &[OsString]) -> Result<i32> {
    let name = command[0].display();
    let error = match program::find(&command[0]) {
        Err(error) => error,
        Ok(program) => {
            let library = library::to_preload().or_else(library::in_memory)?;
            let variables = prepare(options, &library)?;
            if let Some(reason) = program::ignores_preload(&program) {
                eprintln!("ferroce: warning: {name} will not see the device: {reason}");
            }
            process::exec(&program, command, &variables)
        }
    };
    eprintln!("ferroce: cannot run {name}: {error}");
    Ok(if error.kind() == io::ErrorKind::NotFound { 127 } else { 126 })
}

pub fn write_exports(options: Options, out: &mut impl Write) -> Result<()> {
    for (name, value) in prepare(options, &library::to_preload()?)? {
        match value {
            Some(value) => {
                out.write_all(&[b"export ", name.as_bytes(), b"=", &quote(&value), b"\n"].concat())?
            }
            None => writeln!(out, "unset {name}")?,
        }
    }
    Ok(())
}

/// Refuses here what would otherwise fail inside the program, where nothing may be printed.
pub fn prepare(mut options: Options, library: &Path) -> Result<Variables> {
    if options.netdev.is_some() {
        Port::new(options.clone())?.netdev().map(check_udp_port).transpose()?;
    }
    if let Some(file) = &mut options.capture {
        *file = path::absolute(&file).context("--capture needs a file name")?;
        Capture::create(file)
            .with_context(|| format!("cannot write the capture {}", file.display()))?;
    }
    let command =
        env::current_exe().context("cannot find this command's own file; is /proc mounted?")?;
    let inherited = |name| env::var_os(name).unwrap_or_default();
    let mut variables = options.variables();
    variables.extend([
        (AGENT_VARIABLE, Some(command.into())),
        ("LD_PRELOAD", Some(with_library(&inherited("LD_PRELOAD"), library))),
        ("ASAN_OPTIONS", Some(with_any_link_order(&inherited("ASAN_OPTIONS")))),
    ]);
    Ok(variables)
}

/// A trial bind would get in the way of a rival launch, so it is made only when trouble is likely.
fn check_udp_port(netdev: &Netdev) -> io::Result<()> {
    if port_holders().is_empty() || agent_holds_udp_port() {
        return Ok(());
    }
    match Group::bind(&netdev.name, netdev.index) {
        Err(error) if !agent_holds_udp_port() => Err(error),
        _ => Ok(()),
    }
}

pub fn agent_holds_udp_port() -> bool {
    port_holders().contains(&rustix::process::geteuid().as_raw()) && agent::is_running()
}

/// Ours goes last, since sanitizers must come first, and replaces that of an outer launch.
fn with_library(preload: &OsStr, library: &Path) -> OsString {
    let entries = preload.as_bytes().split(|byte| b": ".contains(byte)).map(OsStr::from_bytes);
    let others = entries.filter(|entry| !entry.is_empty() && !library::is_ours(Path::new(entry)));
    others.chain([library.as_os_str()]).collect::<Vec<_>>().join(OsStr::new(":"))
}

/// AddressSanitizer otherwise ends a program in which anything is preloaded ahead of it.
fn with_any_link_order(options: &OsStr) -> OsString {
    const ANY_ORDER: &str = "verify_asan_link_order=0";
    match options {
        _ if options.is_empty() => ANY_ORDER.into(),
        _ if options.as_bytes().starts_with(ANY_ORDER.as_bytes()) => options.into(),
        _ => [OsStr::new(ANY_ORDER), options].join(OsStr::new(":")),
    }
}

fn quote(word: &OsStr) -> Vec<u8> {
    let pieces: Vec<_> = word.as_bytes().split(|&byte| byte == b'\'').collect();
    [b"'", &pieces.join(&br"'\''"[..])[..], b"'"].concat()
}
