//! What to run on a host, and how.

use std::time::Duration;

use crate::host::Kind;
use crate::{Host, Output, Process, quote, reserve_cores, staged};

const NOBODY: u32 = 65534;

/// A command that runs as `nobody`, with only `PATH` set, in [`Host::dir`], under a time limit.
#[derive(Clone)]
#[must_use]
pub struct Command {
    host: Host,
    /// The options of `ferroce run`, if `text` is to run under it.
    launch: Option<String>,
    text: String,
    environment: Vec<(String, String)>,
    user: u32,
    cpus: Option<String>,
    limit: Duration,
}

impl Command {
    pub(crate) fn script(host: &Host, text: &str) -> Self {
        let seconds = if matches!(host.machine.kind, Kind::Guest(_)) { 180 } else { 60 };
        let command = Self {
            host: host.clone(),
            launch: None,
            text: text.to_owned(),
            environment: Vec::new(),
            user: NOBODY,
            cpus: None,
            limit: Duration::from_secs(seconds),
        };
        command.env("PATH", &format!("{}:/usr/sbin:/usr/bin:/sbin:/bin", staged("")))
    }

    pub(crate) fn launch(host: &Host, words: &str) -> Self {
        Self { launch: Some(String::new()), ..Self::script(host, words) }
    }

    /// Adds options of `ferroce run`, as shell words.
    pub fn option(mut self, words: &str) -> Self {
        let options = self.launch.as_mut().expect("only a launch has options");
        *options = format!("{options} {words}").trim().to_owned();
        self
    }

    pub fn env(mut self, name: &str, value: &str) -> Self {
        self.environment.push((name.to_owned(), value.to_owned()));
        self
    }

    pub fn as_user(self, user: u32) -> Self {
        Self { user, ..self }
    }

    pub fn as_root(self) -> Self {
        self.as_user(0)
    }

    /// Keeps the command on some CPUs, such as `0` or `0,1`.
    pub fn pin(self, cpus: &str) -> Self {
        Self { cpus: Some(cpus.to_owned()), ..self }
    }

    /// Sets how long to wait for the command, in place of 60 s (180 s in a guest).
    pub fn limit(self, seconds: u64) -> Self {
        Self { limit: Duration::from_secs(seconds), ..self }
    }

    /// Starts the command. Dropping the result kills it.
    pub fn spawn(self) -> Process {
        let script = match &self.launch {
            Some(options) => format!("exec ferroce run {options} -- {}", self.text),
            None => self.text.clone(),
        };
        let mut words = Vec::new();
        if let Some(cpus) = &self.cpus {
            words.push(format!("taskset -c {cpus}"));
        }
        if self.user != 0 {
            words.push(format!("setpriv --reuid {0} --regid {0} --clear-groups", self.user));
        }
        words.push("env -i --default-signal".to_owned());
        // The one setting that a developer may want to reach the programs under test.
        words.extend(std::env::var("FERROCE_LOG").map(|log| quote(&format!("FERROCE_LOG={log}"))));
        words
            .extend(self.environment.iter().map(|(name, value)| quote(&format!("{name}={value}"))));
        let job = format!(
            "cd {} && exec {} bash --norc -o pipefail -c {}",
            self.host.dir().display(),
            words.join(" "),
            quote(&script)
        );
        Process::start(self.host, &job, script.trim_start_matches("exec "), self.limit)
    }

    /// Runs the command to its end, whatever its status.
    #[track_caller]
    pub fn run(self) -> Output {
        self.spawn().wait()
    }

    /// Runs the command, which must exit with 0.
    #[track_caller]
    pub fn succeeds(self) -> Output {
        self.spawn().succeeds()
    }
}

/// How to tell that a server is waiting for its client.
#[derive(Clone, Copy)]
pub enum Ready<'a> {
    /// Something on its host listens on this TCP port.
    Tcp(u16),
    /// It has printed this. A program that buffers its output needs `stdbuf -oL`.
    Printed(&'a str),
    /// This script succeeds on its host.
    Script(&'a str),
}

impl Ready<'_> {
    /// The default port of the `ibv_*_pingpong` tools and of perftest.
    pub const VERBS_TOOL: Self = Self::Tcp(18515);
}

/// Runs a server and then its client. Both must exit with 0. Returns their outputs in that order.
#[track_caller]
pub fn pair(server: Command, ready: Ready, client: Command) -> [Output; 2] {
    let _cores = reserve_cores();
    let mut server = server.spawn();
    server.wait_ready(ready);
    Process::all_succeed([server, client.spawn()])
}
