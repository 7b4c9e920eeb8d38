//! The agent's start and end, and who may speak to it.

use std::fs;

use ferroce_tests::{Host, Process, Ready, Signal, compile, reserve_cores, wait_until};

use crate::rdma_cm::{LISTENING, rping};

const NOBODY: u32 = 65534;
const SOMEBODY: u32 = 65533;

fn descriptors(pid: u32) -> usize {
    fs::read_dir(format!("/proc/{pid}/fd")).unwrap().count()
}

#[test]
fn it_starts_unseen_and_its_death_is_reported() {
    Host::new().ferroce(&compile("agent/life")).cases_pass();
}

#[test]
fn fifty_launches_race_its_start_and_its_idle_exit() {
    let _cores = reserve_cores();
    let host = Host::new();
    let crowd = |spread: &str| {
        format!(
            "for i in {{10..59}}; do
                 (sleep {spread}; ferroce run -- ibv_devinfo | grep -c PORT_ACTIVE) &
             done; wait"
        )
    };
    let all_opened_it = |script: &str| {
        let output = host.sh(script).succeeds();
        assert!(output.stdout == "1\n".repeat(50) && output.stderr.is_empty(), "{output}");
    };
    all_opened_it(&crowd("0"));
    // The agent leaves 1.5 s after its last process: these crowds arrive around that moment.
    for pause in ["1.35", "1.45", "1.48", "1.5"] {
        all_opened_it(&format!("ferroce run -- ibv_devinfo >/dev/null; {}", crowd(pause)));
    }
    wait_until("the agent to exit", 15, || host.processes().is_empty());
}

#[test]
fn killing_it_under_load_ends_both_programs_with_an_error() {
    let _cores = reserve_cores();
    let host = Host::new();
    for round in 0..if ferroce_tests::long_run() { 200 } else { 10 } {
        let mut server = host.ferroce("ibv_rc_pingpong -n 2000000000").spawn();
        server.wait_ready(Ready::VERBS_TOOL);
        let mut client = host.ferroce("ibv_rc_pingpong -n 2000000000 127.0.0.1").spawn();
        client.wait_ready(Ready::Script("[ $(ferroce status | grep -c RTS) = 2 ]"));
        std::thread::sleep(std::time::Duration::from_micros(round * 7919 % 20_000));
        host.agent().expect("an agent").signal(Signal::KILL);
        for output in [server, client].map(Process::wait) {
            assert_eq!(output.expect("Failed status").status, Some(1), "{output}");
        }
    }
}

#[test]
fn garbage_harms_only_its_own_connection() {
    let host = Host::new();
    let mut server = host.ferroce("rping -s -a 127.0.0.1 -C 10 -V").spawn();
    server.wait_ready(LISTENING);
    let agent = host.agent().expect("an agent").pid;
    let before = descriptors(agent);
    host.program(&format!("{} garbage {NOBODY}", compile("agent/stranger"))).cases_pass();
    wait_until("the agent to close what it was sent", 10, || descriptors(agent) <= before);
    Process::all_succeed([server, host.ferroce("rping -c -a 127.0.0.1 -C 10 -V").spawn()]);
}

#[test]
fn another_user_can_neither_connect_nor_pose_as_it() {
    let host = Host::new();
    let stranger = |mode| {
        host.program(&format!("{} {mode} {NOBODY}", compile("agent/stranger"))).as_user(SOMEBODY)
    };
    let mut impostor = stranger("pose").spawn();
    impostor.wait_ready(Ready::Script("grep -q @ferroce/ /proc/net/unix"));
    let victim = host.ferroce("ibv_devinfo").env("FERROCE_LOG", "warn").run();
    assert_ne!(victim.expect("held by another user (uid 65533)").status, Some(0));
    impostor.succeeds();

    let mut server = host.ferroce("rping -s -a 127.0.0.1").spawn();
    server.wait_ready(LISTENING);
    stranger("connect").cases_pass();
    host.ferroce("rping -c -a 127.0.0.1 -C 1").as_user(SOMEBODY).run().expect("REJECTED");
}

#[test]
fn another_version_or_a_missing_executable_is_named() {
    let host = Host::new();
    let devinfo =
        |before| host.ferroce(&format!("env FERROCE_LOG=warn {before} ibv_devinfo")).run();
    devinfo("FERROCE_AGENT=/nowhere").expect("cannot start the agent \"/nowhere\": No such file");

    let program = compile("agent/stranger");
    let mut outdated = host.program(&format!("{program} outdated {NOBODY}")).spawn();
    outdated.wait_ready(Ready::Script("grep -q @ferroce/ /proc/net/unix"));
    devinfo("").expect("the running agent is \"ferroce 0.0\" and this is \"ferroce ");
    outdated.succeeds();
}

#[test]
fn without_netdev_no_network_socket_is_bound_or_connected() {
    let host = Host::new();
    let mut server = host.ferroce("rping -s -a 0.0.0.0").spawn();
    server.wait_ready(LISTENING);
    let mut client = host.ferroce("rping -c -a 10.77.0.1").spawn();
    client.wait_ready(Ready::Script("[ $(ferroce status | grep -c RTS) = 2 ]"));
    let sockets = "ss --no-header --all --tcp --udp --raw --packet";
    assert_eq!(host.program(sockets).succeeds().stdout, "");

    let mut wired = host.ferroce("rping -s -p 9").option("--netdev net0").spawn();
    wired.wait_ready(Ready::Script(&format!("{sockets} | grep -q :4791")));
    drop(wired);
    wait_until("the port to be given up", 10, || {
        host.program(sockets).succeeds().stdout.is_empty()
    });
}

#[test]
fn in_the_foreground_it_serves_and_stays() {
    let host = Host::new();
    let mut agent = host.start_agent();
    host.program("ferroce agent").run().expect("an agent already runs");
    rping(&host, &host, "-C 10");
    std::thread::sleep(std::time::Duration::from_secs(2));
    assert!(!agent.has_ended(), "{}", agent.output());
}
