//! Two hosts joined by veth.

use ferroce_tests::{Command, Host, Link, Process, Ready, Release, compile, reserve_cores};

use super::{Counters, RELIABLE, meet, run_tool, traffic};

const PINGPONGS: [&str; 5] = [
    "ibv_rc_pingpong -c",
    "ibv_xsrq_pingpong",
    "ibv_uc_pingpong -c",
    "ibv_ud_pingpong -c -s 1024",
    "ibv_srq_pingpong -c",
];
const PERFTESTS: [&str; 4] = ["send", "write", "read", "atomic"];

fn everything_works(link: Link) {
    let [a, b] = &link.hosts();
    let counters = [a, b].map(Counters::keep);
    meet([a, b], &traffic(&format!("{RELIABLE} uc ud multicast")), |command| command);
    // The stock tools meet over IPv4. Their QPs keep to the link's own addresses, which become GID 1.
    for (host, address) in [(a, "10.78.0.1"), (b, "10.78.0.2")].iter().filter(|_| link.ipv6) {
        host.configure(&format!("ip address add {address}/24 dev net0"));
    }
    let (gid, server) = if link.ipv6 { (1, "10.78.0.1") } else { (0, a.address()) };
    let run = |words: String| run_tool([a, b], server, &words);
    for tool in PINGPONGS {
        run(format!("{tool} -g {gid} -n 600"))
            .expect(&format!("GID {}", if link.ipv6 { "fd77" } else { "::ffff" }));
    }
    for (test, kind) in PERFTESTS.iter().flat_map(|test| [(test, "lat"), (test, "bw")]) {
        run(format!("ib_{test}_{kind} -F -x {gid} -n 200")).expect("#iterations");
    }
    for counters in counters {
        assert_eq!(counters.get(["bad_icrc", "malformed", "wrong_source"]), [0; 3]);
    }
}

#[test]
fn ipv4_at_mtu_1500() {
    everything_works(Link { mtu: 1500, ipv6: false });
}

#[test]
fn ipv4_at_mtu_9000() {
    everything_works(Link { mtu: 9000, ipv6: false });
}

#[test]
fn ipv6_at_mtu_1500() {
    everything_works(Link { mtu: 1500, ipv6: true });
}

#[test]
fn ipv6_at_mtu_9000() {
    everything_works(Link { mtu: 9000, ipv6: true });
}

#[test]
fn link_local_addresses_work() {
    let [a, b] = &Link { ipv6: true, ..Link::default() }.hosts();
    for (host, number) in [(a, 1), (b, 2)] {
        host.configure(&format!(
            "ip address flush dev net0; ip address add fe80::{number}/64 nodad dev net0"
        ));
    }
    let words = traffic("rc ud");
    let client = b.ferroce(&words).env("CASE_SERVER", "fe80::1%net0");
    ferroce_tests::pair(a.ferroce(&words), Ready::VERBS_TOOL, client);
}

/// With GRO on the interface, which joins the packets of one source port.
#[test]
fn four_processes_a_side_each_receive_their_own() {
    let [a, b] = &Link::default().hosts();
    for host in [a, b] {
        host.disable_offloads();
        host.configure("ethtool -K net0 gro on");
    }
    let counters = [a, b].map(Counters::keep);
    let _cores = reserve_cores();
    let words = traffic("rc xrc uc ud");
    Process::all_succeed::<8>(std::array::from_fn(|n| {
        let port = 18600 + n as u16 % 4;
        let command = |host: &Host| host.ferroce(&words).env("CASE_TCP_PORT", &port.to_string());
        if n >= 4 {
            return command(b).env("CASE_SERVER", a.address()).spawn();
        }
        let mut server = command(a).spawn();
        server.wait_ready(Ready::Tcp(port));
        server
    }));
    for counters in counters {
        assert_eq!(counters.get(["bad_icrc"]), [0]);
    }
}

#[test]
fn loss_changes_no_data_and_repeats_no_atomic() {
    for link in [Link::default(), Link { mtu: 9000, ipv6: true }] {
        let [a, b] = &link.hosts();
        // Whole batches are lost on one link, single packets on the other.
        for host in [a, b] {
            host.drop_incoming(2);
            if !link.ipv6 {
                host.disable_offloads();
            }
        }
        meet([a, b], &traffic(RELIABLE), |command| command.env("CASE_ROUNDS", "10"));
        assert!(a.dropped() > 20 && b.dropped() > 20);
    }
}

/// Runs a program between two hosts, and again with loss.
fn with_and_without_loss(name: &str, adjust: impl Fn(Command) -> Command) {
    let hosts = Link::default().hosts();
    meet(hosts.each_ref(), &compile(name), &adjust);
    for host in &hosts {
        host.disable_offloads();
        host.drop_incoming(2);
    }
    meet(hosts.each_ref(), &compile(name), &adjust);
    assert!(hosts.iter().all(|host| host.dropped() > 0));
}

#[test]
fn invalidation_atomic_write_and_flush_cross_the_wire() {
    let newest = Release::install(65);
    with_and_without_loss("network/extensions", |command| command.with_release(&newest));
}

#[test]
fn one_xrc_receiver_feeds_several_processes() {
    with_and_without_loss("network/xrc", |command| command);
}

#[test]
fn stock_tools_survive_loss() {
    let [a, b] = &Link::default().hosts();
    a.drop_incoming(2);
    for test in PERFTESTS {
        run_tool([a, b], a.address(), &format!("ib_{test}_bw -F -n 300")).expect("#iterations");
    }
    b.drop_incoming(2);
    // A ping-pong exits after its last ACK, so no device could repeat that one.
    for host in [a, b] {
        host.configure(
            "nft 'insert rule inet loss arrivals udp dport 4791 @th,64,8 { 0x11, 0xb1 } accept'",
        );
    }
    for words in &PINGPONGS[..2] {
        run_tool([a, b], a.address(), &format!("{words} -g 0 -n 300"));
    }
    assert!(a.dropped() > 20 && b.dropped() > 0);
}

#[test]
fn a_peer_on_the_same_host_is_reached_without_the_wire() {
    let [a, _] = &Link::default().hosts();
    a.drop_incoming(100);
    meet([a, a], &traffic("rc xrc uc ud"), |command| command);
    assert_eq!(a.dropped(), 0);
}

#[test]
fn partitions_hold_on_the_wire() {
    let [a, b] = &Link::default().hosts();
    let counters = Counters::keep(a);
    for (ours, theirs, case) in [
        ("0x8001", "0x0001", "late_receive"),
        ("0x0001", "0x0001", "retries_run_out"),
        ("0x8001", "0x8002", "retries_run_out"),
    ] {
        let command =
            |host: &Host, key| host.ferroce(&traffic(case)).option(&format!("--pkeys {key}"));
        let client = command(b, theirs).env("CASE_SERVER", a.address());
        ferroce_tests::pair(command(a, ours), Ready::VERBS_TOOL, client);
    }
    assert!(counters.get(["bad_pkey"])[0] >= 2);
}
