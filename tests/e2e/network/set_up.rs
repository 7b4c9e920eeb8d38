//! What a user is told when `--netdev` cannot work.

use ferroce_tests::{Host, Link, Ready};

/// Needs no peer to get as far as its QP.
pub const SERVER: &str = "stdbuf -oL ibv_rc_pingpong -g 0";

#[track_caller]
pub fn is_refused(host: &Host, netdev: &str, cause: &str, cure: &str) {
    let output = host.program(&format!("ferroce run --netdev {netdev} -- {SERVER}")).run();
    assert_ne!(output.expect(cause).expect(cure).status, Some(0));
}

#[test]
fn an_unusable_interface_is_explained() {
    let host = Host::new();
    is_refused(&host, "net9", "no interface is named", "ip -brief address");
    is_refused(&host, "stub0", "has no IP address", "ip address add");
    host.configure("ip link set net0 down");
    is_refused(&host, "net0", "is down", "ip link set net0 up");
}

#[test]
fn a_port_held_by_another_user_is_explained() {
    let [host, _] = &Link::default().hosts();
    let mut first = host.ferroce(SERVER).as_user(1234).spawn();
    first.wait_ready(Ready::VERBS_TOOL);
    is_refused(host, "net0", "another user (uid 1234)", "another network namespace");
}

#[test]
fn only_the_named_interface_is_used() {
    let [a, b] = &Link::default().hosts();
    a.configure(
        "ip link add net1 type veth peer name stub1
         ip link set stub1 up; ip link set net1 up; ip address add 10.79.0.1/24 dev net1",
    );
    b.configure("ip route add 10.79.0.0/24 via 10.77.0.1");
    let words = super::traffic("retries_run_out");
    let server = a.program(&format!("ferroce run --netdev net1 -- {words}"));
    let client = b.ferroce(&words).env("CASE_SERVER", a.address());
    ferroce_tests::pair(server, Ready::VERBS_TOOL, client);
}
