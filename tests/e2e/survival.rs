//! The built-in device survives its peers, its own program, and a random walk over the API.

use std::fs;

use ferroce_tests::{Command, Host, compile, reserve_cores, wait_until};

const FAULTS: &str = "--fault drop=0.5%,reorder=0.5%,dup=0.5%,corrupt=0.1%,seed=7";

fn cases(host: &Host, name: &str, selection: &str) -> Command {
    host.ferroce(&format!("{} {selection}", compile(name)))
}

#[test]
fn peers_that_die_or_write_garbage() {
    let (host, _cores) = (Host::new(), reserve_cores());
    let agent = host.start_agent();
    let descriptors = || fs::read_dir(format!("/proc/{}/fd", agent.pid())).unwrap().count();
    let before = descriptors();
    let selection = "peers_killed_under_load peers_killed_while_they_start \
                     garbage_in_a_ring_harms_only_that_connection";
    cases(&host, "survival/peers", selection).cases_pass();
    wait_until("the agent to let go of the dead", 5, || descriptors() <= before);
}

#[test]
fn a_stopped_peer() {
    cases(&Host::new(), "survival/peers", "stopped_peer_is_waited_for").cases_pass();
}

#[test]
fn fork_exec_descriptors_and_signals() {
    let _cores = reserve_cores();
    cases(&Host::new(), "survival/process", "").cases_pass();
}

#[test]
fn threads() {
    let _cores = reserve_cores();
    cases(&Host::new(), "survival/threads", "").cases_pass();
}

#[test]
fn memory_faults() {
    cases(&Host::new(), "survival/faults", "").cases_pass();
}

#[test]
fn exhaustion() {
    cases(&Host::new(), "survival/exhaustion", "").cases_pass();
}

#[test]
fn the_log_explains_mistakes_only_when_asked() {
    let host = Host::new();
    assert_eq!(cases(&host, "survival/explanations", "").cases_pass().stderr, "");
    for (case, words) in [
        ("missing_mask_bit", &["PKEY_INDEX"][..]),
        ("missing_right", &["REMOTE_WRITE", "8 bytes at 0x7000", "grants only REMOTE_READ"]),
        ("unknown_lkey", &["key 0xabcd", "24 bytes at 0x7000"]),
        ("busy_pd", &["dealloc_pd"]),
        ("wrong_qkey", &["Q_Key", "0x5151"]),
    ] {
        let command = cases(&host, "survival/explanations", case);
        let log = command.env("FERROCE_LOG", "warn").cases_pass().stderr;
        let lines = log.lines().filter(|line| words.iter().all(|word| line.contains(word)));
        assert_eq!(lines.count(), 1, "{case}: expected one line with {words:?} in:\n{log}");
    }
}

#[test]
fn random_walk() {
    let (host, _cores) = (Host::new(), reserve_cores());
    cases(&host, "walk/walk", "").cases_pass();
    cases(&host, "walk/walk", "").option(FAULTS).env("WALK_FAULTS", "1").cases_pass();
}

/// Takes `WALK_SECONDS` and `WALK_SEED` from the environment.
#[test]
#[ignore = "long"]
fn long_random_walk_with_faults() {
    let (host, _cores) = (Host::new(), reserve_cores());
    let seconds = std::env::var("WALK_SECONDS").unwrap_or("1800".into());
    let output = cases(&host, "walk/walk", "")
        .option(FAULTS)
        .env("WALK_FAULTS", "1")
        .env("WALK_SECONDS", &seconds)
        .env("WALK_SEED", &std::env::var("WALK_SEED").unwrap_or("2".into()))
        .limit(seconds.parse::<u64>().expect("WALK_SECONDS is a whole number") + 120)
        .succeeds();
    println!("{}", output.expect("1 passed").stdout);
}

/// Cases that fault on purpose are left out, as Valgrind rightly reports those accesses.
#[test]
#[ignore = "long"]
fn valgrind_finds_no_error() {
    let (host, _cores) = (Host::new(), reserve_cores());
    let programs = [
        "semantics/errors",
        "semantics/data",
        "semantics/events",
        "semantics/datagrams",
        "features/dma_buf",
        "features/extensions",
        "features/resize_cq",
        "features/windows",
        "features/xrc",
        "walk/walk",
    ];
    for program in programs {
        let valgrind =
            "valgrind --quiet --error-exitcode=9 --fair-sched=yes --freelist-vol=1000000";
        let command = host.ferroce(&format!("{valgrind} {}", compile(program)));
        let output = command.env("CASE_SECONDS", "120").cases_pass();
        assert_eq!(output.stderr, "", "{program}");
    }
}
