//! The built-in device on the wire, and what `--fault` and `--capture` do on both links.

mod bad_packets;
mod capture;
mod faults;
mod kernel_peer;
mod set_up;
mod traffic;

use ferroce_tests::{Command, Host, Output, Process, Ready, checkout, compile, pair};

const RELIABLE: &str = "rc xrc late_receive";

/// The command line that runs some cases of `traffic.c`.
fn traffic(cases: &str) -> String {
    format!("{} {cases}", compile("network/traffic"))
}

/// Runs a program built on `meeting.h` on two hosts, or twice on one.
#[track_caller]
fn meet(hosts: [&Host; 2], words: &str, adjust: impl Fn(Command) -> Command) -> [Output; 2] {
    let [server, client] = hosts.map(|host| adjust(host.ferroce(words)));
    pair(server, Ready::VERBS_TOOL, client.env("CASE_SERVER", hosts[0].address()))
}

/// Runs a stock tool, and returns its client's output. The tools report wrong data, but carry on.
#[track_caller]
fn run_tool([server, client]: [&Host; 2], address: &str, words: &str) -> Output {
    let client = client.ferroce(&format!("{words} {address}"));
    let [server, client] = pair(server.ferroce(words), Ready::VERBS_TOOL, client);
    assert!(!server.contains("invalid data"), "{server}");
    client
}

/// The words that run one of `tests/scripts` on a host.
fn script(host: &Host, name: &str) -> String {
    std::fs::copy(checkout().join("tests/scripts").join(name), host.dir().join(name)).unwrap();
    format!("/usr/bin/python3 {name}")
}

/// Keeps a host's agent, and so its counters, after the programs have ended.
struct Counters {
    host: Host,
    _agent: Process,
}

impl Counters {
    fn keep(host: &Host) -> Self {
        Self { host: host.clone(), _agent: host.start_agent() }
    }

    #[track_caller]
    fn get<const N: usize>(&self, names: [&str; N]) -> [u64; N] {
        let status = self.host.program("ferroce status --json").succeeds();
        let status: serde_json::Value = serde_json::from_str(&status.stdout).unwrap();
        let find = |name| status["counters"][name].as_u64().or(status["drops"][name].as_u64());
        names.map(|name| find(name).expect(name))
    }
}
