//! The test bed's own promises, on which the other tests rely.

use ferroce_tests::{Host, Link, wait_until};

#[test]
fn programs_run_as_nobody_without_a_home() {
    let output = Host::new().sh("echo $(id -un) ${HOME-none} ${XDG_RUNTIME_DIR-none}").succeeds();
    assert_eq!(output.stdout, "nobody none none\n");
}

#[test]
fn a_detached_process_ends_with_its_host() {
    let host = Host::new();
    host.program("setsid --fork sleep 600").succeeds();
    let pid = host.processes()[0].pid;
    drop(host);
    wait_until("the process to end", 5, || !std::fs::exists(format!("/proc/{pid}")).unwrap());
}

#[test]
#[should_panic(expected = "timed out")]
fn a_stuck_program_fails_its_test() {
    Host::new().program("sleep 600").limit(1).succeeds();
}

#[test]
fn loss_on_a_link_is_counted() {
    for ipv6 in [false, true] {
        let [sender, receiver] = Link { ipv6, ..Link::default() }.hosts();
        receiver.drop_incoming(100);
        sender.sh(&format!("echo > /dev/udp/{}/4791", receiver.address())).succeeds();
        wait_until("the datagram to be dropped", 5, || receiver.dropped() == 1);
    }
}
