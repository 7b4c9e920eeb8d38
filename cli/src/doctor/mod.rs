//! `doctor`: what would load here and why not, each problem with its cure.

mod probe;

use std::io::Write;
use std::path::Path;
use std::process::{Command, Stdio};
use std::{env, fs};

use anyhow::{Result, anyhow};
use device::link::udp::{describe_holder, port_holders};
use device::port::Options;
use probe::Libibverbs;
pub use probe::probe;
use wire::UDP_PORT;

use crate::launch::{self, Variables};
use crate::{install, library};

/// Below this, a peer on the wire can have only a few dozen packets in flight.
const AMPLE_SOCKET_BUFFER: u64 = 4 << 20;

#[derive(Clone, Copy, PartialEq)]
enum Grade {
    Ok,
    /// Something optional is missing, or slower than it could be.
    Note,
    /// The built-in device will not work.
    Fail,
}

struct Finding {
    grade: Grade,
    subject: String,
    fact: String,
    cure: Option<String>,
}

impl Finding {
    fn new(subject: impl Into<String>, fact: impl Into<String>) -> Self {
        Self { grade: Grade::Ok, subject: subject.into(), fact: fact.into(), cure: None }
    }

    fn graded(self, grade: Grade, cure: impl Into<String>) -> Self {
        Self { grade, cure: Some(cure.into()), ..self }
    }
}

pub fn report(config_dir: &Path, out: &mut impl Write) -> Result<i32> {
    let outside_any_launch =
        Options::default().variables().into_iter().map(|(name, _)| (name, None));
    let plain = try_libibverbs(outside_any_launch.collect());
    let mut findings = vec![libibverbs(&plain)];
    if let Ok((plain, _)) = &plain {
        findings.push(built_in_device());
        findings.extend(kernel_devices(plain));
    }
    findings.extend([driver_config(config_dir), direct_placement(), socket_buffers(), udp_port()]);

    for Finding { grade, subject, fact, cure } in &findings {
        let grade = match grade {
            Grade::Ok => "ok",
            Grade::Note => "note",
            Grade::Fail => "FAIL",
        };
        writeln!(out, "{grade:4}  {subject:17} {fact}")?;
        if let Some(cure) = cure {
            writeln!(out, "{:24}cure: {cure}", "")?;
        }
    }
    Ok(findings.iter().any(|finding| finding.grade == Grade::Fail).into())
}

/// What it finds, and what it or a provider had to say meanwhile.
fn try_libibverbs(variables: Variables) -> Result<(Libibverbs, String)> {
    let mut command = Command::new(env::current_exe()?);
    for (name, value) in variables {
        match value {
            Some(value) => command.env(name, value),
            None => command.env_remove(name),
        };
    }
    let output = command.arg("probe").env("FERROCE_LOG", "warn").stdin(Stdio::null()).output()?;
    let remarks = String::from_utf8_lossy(&output.stderr).trim().replace('\n', "; ");
    match serde_json::from_slice::<Result<Libibverbs, String>>(&output.stdout) {
        Ok(found) => Ok((found.map_err(anyhow::Error::msg)?, remarks)),
        Err(_) => Err(anyhow!("the trial ended with {}: {remarks}", output.status)),
    }
}

fn libibverbs(found: &Result<(Libibverbs, String)>) -> Finding {
    const SUBJECT: &str = "libibverbs";
    let found = match found {
        Ok((found, _)) => found,
        Err(error) => {
            return Finding::new(SUBJECT, error.to_string()).graded(
                Grade::Fail,
                "install it: `apt install libibverbs1` or `dnf install libibverbs`",
            );
        }
    };
    let abi = found.private_abi.map_or("unknown".into(), |abi| abi.to_string());
    let release = found.release().unwrap_or("unknown");
    let finding = Finding::new(
        SUBJECT,
        format!("release {release}, private ABI {abi}, {}", found.file.display()),
    );
    match found.private_abi {
        Some(abi) if library::PRIVATE_ABIS.contains(&abi) => finding,
        _ => finding.graded(
            Grade::Fail,
            format!(
                "update ferroce, or use a libibverbs with one of the ABIs {:?}",
                library::PRIVATE_ABIS
            ),
        ),
    }
}

fn built_in_device() -> Finding {
    const SUBJECT: &str = "built-in device";
    let trial = || {
        let library = library::to_preload().or_else(library::in_memory)?;
        let (found, remarks) = try_libibverbs(launch::prepare(Options::default(), &library)?)?;
        let device = found.devices.first().ok_or_else(|| anyhow!("it is not listed: {remarks}"))?;
        match &device.provider {
            Ok(_) => Ok(format!("{} opens, through {}", device.name, library.display())),
            Err(error) => Err(anyhow!("{} does not open: {error}: {remarks}", device.name)),
        }
    };
    match trial() {
        Ok(fact) => Finding::new(SUBJECT, fact),
        Err(error) => Finding::new(SUBJECT, format!("{error:#}")).graded(
            Grade::Fail,
            "remove that cause; `FERROCE_LOG=debug ferroce run -- ibv_devinfo` tells more",
        ),
    }
}

fn kernel_devices(found: &Libibverbs) -> Vec<Finding> {
    // By this name the hooks let it pass, should `doctor` itself be inside a launch.
    let entries =
        fs::read_dir("/proc/self/root/sys/class/infiniband").into_iter().flatten().flatten();
    let mut names: Vec<_> =
        entries.map(|entry| entry.file_name().to_string_lossy().into_owned()).collect();
    if names.is_empty() {
        return vec![Finding::new("kernel devices", "none, and the built-in device needs none")];
    }
    names.sort();
    let describe = |name: &String| {
        let finding = |fact: String| Finding::new("kernel device", format!("{name}: {fact}"));
        match found.devices.iter().find(|device| device.name == *name).map(|device| &device.provider) {
            Some(Ok(file)) if library::is_ours(file) => finding(format!("served by ferroce, {}", file.display())),
            Some(Ok(file)) => finding(format!("served by {}", file.display())),
            Some(Err(error)) => finding(format!("does not open: {error}"))
                .graded(Grade::Note, "let this user read and write /dev/infiniband/uverbs*"),
            None => finding("libibverbs does not list it".into()).graded(
                Grade::Note,
                "`modprobe ib_uverbs`, and install its provider (for rxe: `ferroce install`, as root)",
            ),
        }
    };
    let hidden = Finding::new("hidden by `run`", names.join(", "));
    names.iter().map(describe).chain([hidden]).collect()
}

fn driver_config(config_dir: &Path) -> Finding {
    let finding = |fact: String| Finding::new("driver config", fact);
    match install::chosen_library(config_dir) {
        Ok(Some(stem)) if stem.with_extension("so").exists() => {
            finding(format!("rxe devices get {}.so", stem.display()))
        }
        Ok(Some(stem)) => finding(format!("it names {}.so, which is gone", stem.display()))
            .graded(Grade::Note, "`ferroce install` or `ferroce uninstall`, as root"),
        Ok(None) => finding("it does not make rxe devices choose ferroce".into())
            .graded(Grade::Note, "`ferroce install`, as root; `ferroce run` does not need it"),
        Err(error) => {
            finding(format!("{error:#}")).graded(Grade::Note, "make the driver files readable")
        }
    }
}

fn direct_placement() -> Finding {
    const SUBJECT: &str = "direct placement";
    match setting("kernel/yama/ptrace_scope") {
        None | Some(0) => {
            Finding::new(SUBJECT, "allowed: Yama does not restrict process_vm_writev")
        }
        Some(scope) => Finding::new(
            SUBJECT,
            format!("refused by Yama (ptrace_scope {scope}), so all data goes through rings"),
        )
        .graded(Grade::Note, "none is needed; `sysctl kernel.yama.ptrace_scope=0` allows it"),
    }
}

fn socket_buffers() -> Finding {
    let limits = ["rmem_max", "wmem_max"].map(|name| (name, setting(&format!("net/core/{name}"))));
    let facts = limits.map(|(name, limit)| {
        format!("{name} {}", limit.map_or("unknown".into(), |limit| limit.to_string()))
    });
    let finding = Finding::new("socket buffers", facts.join(", "));
    if limits.iter().all(|(_, limit)| limit.is_none_or(|limit| limit >= AMPLE_SOCKET_BUFFER)) {
        return finding;
    }
    let settings = limits.map(|(name, _)| format!("net.core.{name}={AMPLE_SOCKET_BUFFER}"));
    finding.graded(
        Grade::Note,
        format!("for more throughput with --netdev: `sysctl {}`", settings.join(" ")),
    )
}

fn udp_port() -> Finding {
    let subject = format!("UDP port {UDP_PORT}");
    match port_holders() {
        holders if holders.is_empty() => Finding::new(subject, "free"),
        _ if launch::agent_holds_udp_port() => Finding::new(subject, "this user's agent holds it"),
        _ => {
            let description = describe_holder();
            let (fact, cure) = description.split_once("; ").unwrap_or((&description, "free it"));
            Finding::new(subject, fact).graded(Grade::Note, format!("for --netdev, {cure}"))
        }
    }
}

fn setting(name: &str) -> Option<u64> {
    fs::read_to_string(Path::new("/proc/sys").join(name)).ok()?.trim().parse().ok()
}
