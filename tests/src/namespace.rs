//! The namespaces of one test host.
//!
//! The network namespace gives the host its own agent. The PID namespace ends every process on it,
//! detached or not, when the test ends or dies. The mount namespace gives it an empty `/tmp`.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::os::fd::AsFd;
use std::process::{Child, Command, Stdio};

use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

/// Reaps orphans, and lasts until its standard input is closed.
const INIT: &str = "mount -t sysfs sysfs /sys
    mount -t tmpfs tmpfs /tmp
    mount -t tmpfs tmpfs /dev/shm
    echo ready
    exec env --ignore-signal=CHLD cat";

pub(crate) struct Namespace {
    unshare: Child,
    /// The first process, as numbered outside.
    pub(crate) init: u32,
}

impl Namespace {
    pub(crate) fn new() -> Self {
        let mut unshare = Command::new("unshare")
            .args(["--net", "--pid", "--fork", "--mount-proc", "sh", "-ec", INIT])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .expect("run unshare");
        let greeting = BufReader::new(unshare.stdout.as_mut().expect("piped")).lines().next();
        assert!(greeting.is_some(), "cannot make namespaces: the end-to-end tests need root");
        let parent = unshare.id().to_string();
        let init = all_pids()
            .find(|&pid| status_field(pid, "PPid").as_ref() == Some(&parent))
            .expect("unshare has a child");
        Self { unshare, init }
    }

    /// A command that enters the host as root and then becomes the program in its arguments.
    pub(crate) fn enter(&self) -> Command {
        let mut command = Command::new("nsenter");
        command.args(["--target", &self.init.to_string(), "--net", "--mount"]);
        command
    }

    /// Starts a command from [`Self::enter`] as our own child, so that signals reach it directly.
    pub(crate) fn spawn(&self, command: &mut Command) -> Child {
        let pids = File::open(format!("/proc/{}/ns/pid", self.init)).expect("the host is alive");
        // A thread that has joined a PID namespace can start no more threads: use a spare one.
        let spawn = || {
            move_into_link_name_space(pids.as_fd(), Some(LinkNameSpaceType::ProcessID))?;
            command.spawn()
        };
        std::thread::scope(|scope| scope.spawn(spawn).join().expect("no panic"))
            .expect("start a process on the host")
    }

    /// Every process but the first, as numbered outside.
    pub(crate) fn pids(&self) -> Vec<u32> {
        let namespace_of = |pid: u32| fs::read_link(format!("/proc/{pid}/ns/pid")).ok();
        let ours = namespace_of(self.init);
        all_pids().filter(|&pid| pid != self.init && namespace_of(pid) == ours).collect()
    }
}

impl Drop for Namespace {
    fn drop(&mut self) {
        // Waiting closes the first process's standard input.
        let _ = self.unshare.wait();
    }
}

fn all_pids() -> impl Iterator<Item = u32> {
    let entries = fs::read_dir("/proc").expect("list /proc");
    entries.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok())
}

/// The last word on one line of `/proc/PID/status`.
pub(crate) fn status_field(pid: u32, name: &str) -> Option<String> {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    let line = status.lines().find(|line| line.split(':').next() == Some(name))?;
    line.split_whitespace().last().map(str::to_owned)
}
