//! A command that has been started, and what it printed.

use std::fmt;
use std::fs::{self, File};
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::{Child, Stdio};
use std::time::Duration;

use rustix::process::Signal;

use crate::host::{Kind, send_signal};
use crate::namespace::status_field;
use crate::{Host, Ready, holds_within};

/// How long the others may take to report their side of a failure.
const GRACE: Duration = Duration::from_secs(2);
/// The status of a job whose guest is gone.
const GUEST_DIED: i32 = -1;
const LINES_SHOWN: usize = 80;

/// A running command. Dropping it kills it.
pub struct Process {
    host: Host,
    command: String,
    /// Its files are this with the extensions `out` and `err`, and in a guest `sh`, `pid`, `status`.
    job: PathBuf,
    /// Absent in a guest.
    child: Option<Child>,
    status: Option<i32>,
    limit: Duration,
}

/// What a command has printed, and how it ended. Displays as a readable report.
#[derive(Clone, Debug)]
pub struct Output {
    pub command: String,
    /// As the shell gives it: 128 + N for signal N. `None` while it runs.
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Process {
    pub(crate) fn start(host: Host, script: &str, command: &str, limit: Duration) -> Self {
        let job = host.next_job();
        let child = match &host.machine.kind {
            Kind::Namespace(namespace) => {
                let file = |name| File::create(job.with_extension(name)).expect("create a log");
                let mut shell = namespace.enter();
                shell.args(["sh", "-c", script]).stdin(Stdio::null());
                Some(namespace.spawn(shell.stdout(file("out")).stderr(file("err"))))
            }
            Kind::Guest(qemu) => {
                qemu.submit(&job, script);
                None
            }
        };
        Self { host, command: command.to_owned(), job, child, status: None, limit }
    }

    /// The process id outside the host, for `/proc`.
    pub fn pid(&self) -> u32 {
        self.child.as_ref().expect("a guest's process has no id outside").id()
    }

    /// The process id as its host sees it, as in `ferroce status`.
    pub fn pid_on_host(&self) -> u32 {
        status_field(self.pid(), "NSpid").and_then(|pid| pid.parse().ok()).expect("it is running")
    }

    pub fn signal(&self, signal: Signal) {
        match &self.host.machine.kind {
            Kind::Namespace(_) => send_signal(self.pid(), signal),
            Kind::Guest(qemu) => {
                let pid = self.job.with_extension("pid");
                let kill = format!("kill -{} $(< {})", signal.as_raw(), pid.display());
                qemu.submit(&self.host.next_job(), &kill);
            }
        }
    }

    pub fn has_ended(&mut self) -> bool {
        if matches!(&self.host.machine.kind, Kind::Guest(qemu) if qemu.has_died()) {
            self.status.get_or_insert(GUEST_DIED);
        }
        if self.status.is_none() {
            self.status = match &mut self.child {
                Some(child) => (child.try_wait().expect("wait for a child")).and_then(|status| {
                    status.code().or(status.signal().map(|signal| 128 + signal))
                }),
                None => self.read("status").trim().parse().ok(),
            };
        }
        self.status.is_some()
    }

    /// What it has printed so far.
    pub fn output(&self) -> Output {
        let (stdout, stderr) = (self.read("out"), self.read("err"));
        Output { command: self.command.clone(), status: self.status, stdout, stderr }
    }

    fn read(&self, extension: &str) -> String {
        let bytes = fs::read(self.job.with_extension(extension)).unwrap_or_default();
        String::from_utf8_lossy(&bytes).into_owned()
    }

    /// Waits until the process, a server, can take a client.
    #[track_caller]
    pub fn wait_ready(&mut self, ready: Ready) {
        let mut probe = match ready {
            Ready::Printed(_) => None,
            Ready::Script(script) => Some(script.to_owned()),
            Ready::Tcp(port) => Some(format!("grep -qs ':{port:04X} 0*:0000 0A' /proc/net/tcp*")),
        }
        .map(|test| self.host.sh(&format!("until {test}; do sleep 0.02; done")).spawn());
        let mut is_ready = false;
        holds_within(self.limit, || {
            let ended = self.has_ended();
            is_ready = probe.as_mut().is_some_and(Process::has_ended)
                || matches!(ready, Ready::Printed(text) if self.output().contains(text));
            is_ready || ended
        });
        assert!(is_ready, "never became ready:\n{}{}", self.output(), self.console());
    }

    /// Waits for the end, whatever the status, and panics at the time limit.
    #[track_caller]
    pub fn wait(mut self) -> Output {
        let ended = holds_within(self.limit, || self.has_ended());
        assert!(ended, "timed out after {:?}:\n{}{}", self.limit, self.output(), self.console());
        self.output()
    }

    /// Waits for the process, which must exit with 0.
    #[track_caller]
    pub fn succeeds(self) -> Output {
        let [output] = Self::all_succeed([self]);
        output
    }

    /// Waits for processes that depend on each other. If one fails, all are shown.
    #[track_caller]
    pub fn all_succeed<const N: usize>(mut processes: [Self; N]) -> [Output; N] {
        let limit = processes.iter().map(|process| process.limit).max().unwrap_or_default();
        let all_ended = |all: &mut [Self]| all.iter_mut().map(Self::has_ended).min() != Some(false);
        let any_failed = |all: &[Self]| all.iter().any(|process| process.status.unwrap_or(0) != 0);
        let in_time = holds_within(limit, || all_ended(&mut processes) || any_failed(&processes));
        if in_time && !any_failed(&processes) {
            return processes.map(|process| process.output());
        }
        holds_within(GRACE, || all_ended(&mut processes));
        let verdict = if in_time { "failed".into() } else { format!("timed out after {limit:?}") };
        let reports = processes.each_ref().map(|it| format!("{}{}", it.output(), it.console()));
        panic!("{verdict}:\n{}", reports.concat());
    }

    fn console(&self) -> String {
        match &self.host.machine.kind {
            Kind::Guest(qemu) if matches!(self.status, None | Some(GUEST_DIED)) => qemu.console(),
            _ => String::new(),
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if !self.has_ended() {
            self.signal(Signal::KILL);
            self.child.as_mut().map(Child::wait);
        }
    }
}

impl Output {
    /// Whether either stream holds `text`.
    pub fn contains(&self, text: &str) -> bool {
        self.stdout.contains(text) || self.stderr.contains(text)
    }

    /// Asserts that either stream holds `text`.
    #[track_caller]
    pub fn expect(&self, text: &str) -> &Self {
        assert!(self.contains(text), "{text:?} is missing from:\n{self}");
        self
    }

    /// The first number on standard output after `label`.
    #[track_caller]
    pub fn number_after(&self, label: &str) -> f64 {
        let rest = self.stdout.split_once(label).map_or("", |(_, rest)| rest);
        let mut words = rest.split(|c: char| !c.is_ascii_digit() && c != '.');
        let number = words.find_map(|word| word.parse().ok());
        number.unwrap_or_else(|| panic!("no number follows {label:?} in:\n{self}"))
    }
}

impl fmt::Display for Output {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.status {
            Some(status) => writeln!(f, "$ {}  [status {status}]", self.command)?,
            None => writeln!(f, "$ {}  [still running]", self.command)?,
        }
        write!(f, "{}{}", last_lines("out", &self.stdout), last_lines("err", &self.stderr))
    }
}

pub(crate) fn last_lines(label: &str, text: &str) -> String {
    let hidden = text.lines().count().saturating_sub(LINES_SHOWN);
    let note = (hidden > 0).then(|| format!("({hidden} earlier lines)"));
    let lines = note.as_deref().into_iter().chain(text.lines().skip(hidden));
    lines.map(|line| format!("  {label}| {line}\n")).collect()
}
