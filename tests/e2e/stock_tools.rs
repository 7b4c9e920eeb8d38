//! rdma-core's tools and perftest on the built-in device, from separate launches on one host.

use std::fs;

use ferroce_tests::{Host, Output, Process, Ready, pair, reserve_cores, wait_until};

pub const PERFTEST: [&str; 8] = [
    "ib_send_lat",
    "ib_send_bw",
    "ib_write_lat",
    "ib_write_bw",
    "ib_read_lat",
    "ib_read_bw",
    "ib_atomic_lat",
    "ib_atomic_bw",
];

/// Runs a tool as server and as client, and returns what the client printed.
fn both_ends(host: &Host, tool: &str) -> Output {
    let client = host.ferroce(&format!("{tool} 127.0.0.1"));
    let [_, client] = pair(host.ferroce(tool), Ready::VERBS_TOOL, client);
    client
}

#[test]
fn devinfo_describes_an_active_roce_port() {
    let output = Host::new().ferroce("ibv_devinfo -v").succeeds();
    for expected in ["ferroce0", "PORT_ACTIVE", "Ethernet", "::ffff:10.77.0.1, RoCE v2"] {
        output.expect(expected);
    }
    assert_eq!(output.stderr, "");
}

#[test]
fn a_pipe_closes_before_the_agent_ends_and_nothing_is_left() {
    let host = Host::new();
    let script = "ferroce run -- ibv_devinfo | cat && grep -q @ferroce/ /proc/net/unix";
    host.sh(script).succeeds().expect("ferroce0");
    wait_until("the agent to exit", 15, || host.processes().is_empty());
    for dir in [host.path("/tmp"), host.path("/dev/shm"), host.dir()] {
        let left: Vec<_> = fs::read_dir(dir).unwrap().collect();
        assert!(left.is_empty(), "{left:?}");
    }
}

#[test]
fn ping_pongs_deliver_their_data() {
    let host = Host::new();
    for tool in [
        "ibv_rc_pingpong",
        "ibv_rc_pingpong -g 0",
        "ibv_rc_pingpong -g 0 -e",
        "ibv_rc_pingpong -g 0 -N",
        "ibv_rc_pingpong -g 0 -s 1000001",
        "ibv_uc_pingpong -g 0",
        "ibv_ud_pingpong -g 0",
        "ibv_srq_pingpong -g 0",
    ] {
        let tool = format!("{tool} -c -n 500");
        let client = host.ferroce(&format!("{tool} 127.0.0.1"));
        for output in pair(host.ferroce(&tool), Ready::VERBS_TOOL, client) {
            assert!(!output.expect("500 iters").contains("invalid data"), "{output}");
        }
    }
}

#[test]
fn perftest_runs_every_operation() {
    let host = Host::new();
    for tool in PERFTEST {
        both_ends(&host, &format!("{tool} -F -n 300")).expect("ferroce0").expect(" 300 ");
    }
}

#[test]
fn perftest_runs_over_xrc() {
    let host = Host::new();
    for tool in ["ib_send_bw", "ib_write_bw", "ib_read_lat"] {
        both_ends(&host, &format!("{tool} -F -n 300 -c XRC")).expect("XRC").expect(" 300 ");
    }
}

#[test]
fn one_xrc_server_answers_three_clients() {
    let _cores = reserve_cores();
    for mode in ["", "-e"] {
        let host = Host::new();
        let tool = format!("ibv_xsrq_pingpong -g 0 -n 200 {mode}");
        let mut server = host.ferroce(&format!("{tool} -c 3")).spawn();
        server.wait_ready(Ready::VERBS_TOOL);
        let client = || host.ferroce(&format!("{tool} 127.0.0.1")).spawn();
        for output in Process::all_succeed([server, client(), client(), client()]) {
            output.expect("success");
        }
    }
}

#[test]
fn partition_membership_decides_who_may_read() {
    const FULL: u32 = 1;
    const LIMITED: u32 = 2;
    const OTHER_PARTITION: u32 = 3;
    let _cores = reserve_cores();
    for (server, client, allowed) in [
        (FULL, FULL, true),
        (FULL, LIMITED, true),
        (LIMITED, FULL, true),
        (LIMITED, LIMITED, false),
        (FULL, OTHER_PARTITION, false),
    ] {
        let host = Host::new();
        let read = |index, peer| {
            host.ferroce(&format!("ib_read_bw -F -n 100 -u 10 --pkey_index={index} {peer}"))
                .option("--pkeys 0xffff,0x8001,0x0001,0x8002")
        };
        let mut server = read(server, "").spawn();
        server.wait_ready(Ready::VERBS_TOOL);
        let output = read(client, "127.0.0.1").run();
        assert_eq!(output.status == Some(0), allowed, "{output}");
        output.expect(if allowed { " 100 " } else { "Failed status 12" });
    }
}
