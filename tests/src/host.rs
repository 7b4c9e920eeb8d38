//! A machine on which tests run commands: a set of namespaces, or a guest.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use rustix::fs::Mode;
use rustix::process::{Pid, Signal};
use tempfile::TempDir;

use crate::guest::Qemu;
use crate::namespace::Namespace;
use crate::{Command, Process, Ready};

/// A host of its own, with its own agent. Dropping it ends everything that runs there.
#[derive(Clone)]
pub struct Host {
    pub(crate) machine: Arc<Machine>,
    pub(crate) address: &'static str,
    /// Whether [`Host::ferroce`] passes `--netdev`.
    pub(crate) wired: bool,
}

pub(crate) struct Machine {
    pub(crate) kind: Kind,
    scratch: TempDir,
    jobs: AtomicU32,
}

pub(crate) enum Kind {
    Namespace(Namespace),
    Guest(Qemu),
}

/// A process found on a host.
#[derive(Debug)]
pub struct HostProcess {
    /// As numbered outside the host, for `/proc` and signals.
    pub pid: u32,
    pub command_line: String,
}

impl Host {
    /// The interface that has [`Host::address`], on every kind of host.
    pub const NETDEV: &str = "net0";

    /// A host with loopback and one interface that leads nowhere.
    #[expect(clippy::new_without_default, reason = "it starts processes")]
    pub fn new() -> Self {
        let host = Self::bare("10.77.0.1", false);
        host.configure("ip link add net0 type veth peer name stub0");
        host.configure("ip link set stub0 addrgenmode none up");
        host.bring_up(1500);
        host
    }

    pub(crate) fn bare(address: &'static str, wired: bool) -> Self {
        Self::on(address, wired, |_| Kind::Namespace(Namespace::new()))
    }

    pub(crate) fn on(
        address: &'static str,
        wired: bool,
        start: impl FnOnce(&Path) -> Kind,
    ) -> Self {
        let scratch =
            TempDir::with_prefix_in("ferroce-test-", "/var/tmp").expect("make a directory");
        for name in ["work", "jobs"] {
            fs::create_dir(scratch.path().join(name)).expect("make a directory");
        }
        for (name, mode) in [(".", 0o755), ("work", 0o1777)] {
            rustix::fs::chmod(scratch.path().join(name), Mode::from(mode)).expect("chmod");
        }
        let machine = Machine { kind: start(scratch.path()), scratch, jobs: AtomicU32::new(0) };
        Self { machine: Arc::new(machine), address, wired }
    }

    /// Gives the interface the host's address and no other, so that it is GID 0.
    pub(crate) fn bring_up(&self, mtu: u32) {
        let prefix = if self.address.contains(':') { "64 nodad" } else { "24" };
        self.configure(&format!(
            "ip link set lo up
             ip link set net0 addrgenmode none mtu {mtu} up
             ip address add {}/{prefix} dev net0",
            self.address
        ));
    }

    /// Runs a set-up script as root, which must succeed at every step.
    #[track_caller]
    pub fn configure(&self, script: &str) {
        self.sh(&format!("set -e\n{script}")).as_root().succeeds();
    }

    /// The IP address of [`Host::NETDEV`].
    pub fn address(&self) -> &'static str {
        self.address
    }

    /// A bash script, run outside any launch. `ferroce` is on its `PATH`.
    pub fn sh(&self, script: &str) -> Command {
        Command::script(self, script)
    }

    /// One program, given as shell words, outside any launch.
    pub fn program(&self, words: &str) -> Command {
        self.sh(&format!("exec {words}"))
    }

    /// One program, given as shell words, under `ferroce run`; with `--netdev` on a linked host.
    pub fn ferroce(&self, words: &str) -> Command {
        Command::launch(self, words).option(if self.wired { "--netdev net0" } else { "" })
    }

    /// The working directory of commands. It has the same path inside and outside the host.
    pub fn dir(&self) -> PathBuf {
        self.machine.scratch.path().join("work")
    }

    /// Where the test finds a path of the host, such as its private `/tmp`.
    pub fn path(&self, absolute: &str) -> PathBuf {
        format!("/proc/{}/root{absolute}", self.namespace().init).into()
    }

    /// Every process on the host.
    pub fn processes(&self) -> Vec<HostProcess> {
        let describe = |pid| {
            let words = fs::read_to_string(format!("/proc/{pid}/cmdline")).ok()?;
            Some(HostProcess { pid, command_line: words.replace('\0', " ").trim().to_owned() })
        };
        self.namespace().pids().into_iter().filter_map(describe).collect()
    }

    /// The host's agent, if one is running.
    pub fn agent(&self) -> Option<HostProcess> {
        let is_agent = |process: &HostProcess| {
            let mut words = process.command_line.split(' ');
            words.next().is_some_and(|name| name.ends_with("ferroce"))
                && words.next() == Some("agent")
        };
        self.processes().into_iter().find(is_agent)
    }

    /// Runs the agent in the foreground, so that the port's counters outlast the programs.
    pub fn start_agent(&self) -> Process {
        let mut agent = self.program("ferroce agent").spawn();
        agent.wait_ready(Ready::Script("grep -q @ferroce/ /proc/net/unix"));
        agent
    }

    /// The bytes that the built-in device has sent since its agent started.
    pub fn bytes_sent(&self) -> u64 {
        let counter = "cat /sys/class/infiniband/ferroce0/ports/1/counters/port_xmit_data";
        4 * self.ferroce(counter).succeeds().number_after("") as u64
    }

    /// The stem of the names of a new job's files.
    pub(crate) fn next_job(&self) -> PathBuf {
        let number = self.machine.jobs.fetch_add(1, Ordering::Relaxed);
        self.machine.scratch.path().join(format!("jobs/{number}"))
    }

    pub(crate) fn namespace(&self) -> &Namespace {
        match &self.machine.kind {
            Kind::Namespace(namespace) => namespace,
            Kind::Guest(_) => panic!("a guest cannot be looked into from outside: run a command"),
        }
    }
}

impl HostProcess {
    pub fn signal(&self, signal: Signal) {
        send_signal(self.pid, signal);
    }
}

pub(crate) fn send_signal(pid: u32, signal: Signal) {
    let pid = Pid::from_raw(pid as i32).expect("a process id is not zero");
    rustix::process::kill_process(pid, signal).expect("send a signal");
}
