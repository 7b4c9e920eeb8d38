//! The programs of `docs/rdma-cm.md`, on one host and across two.

use std::fs;

use ferroce_tests::{Host, Link, Process, Ready, pair, reserve_cores, wait_until};

use crate::rdma_cm::{LISTENING, rping};

/// Runs `check` with a server's host and a client's, which at first are the same.
fn near_and_far(check: impl Fn(&Host, &Host)) {
    let host = Host::new();
    check(&host, &host);
    let [server, client] = Link::default().hosts();
    check(&server, &client);
}

/// `ADDRESS` stands for the server's. Returns what the client printed.
fn run(server: &Host, serve: &str, client: &Host, call: &str) -> ferroce_tests::Output {
    let [serve, call] = [serve, call].map(|words| words.replace("ADDRESS", server.address()));
    let [_, output] = pair(server.ferroce(&serve), LISTENING, client.ferroce(&call));
    output
}

#[test]
fn rping_checks_its_data() {
    near_and_far(|server, client| {
        for options in ["-C 100", "-C 20 -S 65000", "-C 20 -q"] {
            rping(server, client, options);
        }
    });
    let [server, client] = Link { ipv6: true, ..Link::default() }.hosts();
    rping(&server, &client, "-C 100");
}

#[test]
fn librdmacms_examples_run() {
    near_and_far(|server, client| {
        for (serve, call, proof) in [
            ("ucmatose -c 10", "ucmatose -c 10 -s ADDRESS", "data transfers complete"),
            ("ucmatose -m", "ucmatose -m -s ADDRESS", "data transfers complete"),
            ("udaddy", "udaddy -s ADDRESS", "data transfers complete"),
            ("rdma_server", "rdma_client -s ADDRESS", "rdma_client: end 0"),
            ("rdma_xserver -c x", "rdma_xclient -c x -s ADDRESS", "rdma_xclient: end 0"),
        ] {
            run(server, serve, client, call).expect(proof);
        }
    });
}

#[test]
fn mckey_reaches_every_member() {
    near_and_far(|far, near| {
        let _cores = reserve_cores();
        let mckey = |host: &Host, role| {
            host.ferroce(&format!("stdbuf -oL mckey -m 239.1.2.3 -b {} {role}", host.address()))
                .spawn()
        };
        let [mut first, mut second] = [far, near].map(|host| mckey(host, ""));
        first.wait_ready(Ready::Printed("joined"));
        second.wait_ready(Ready::Printed("joined"));
        for output in Process::all_succeed([first, second, mckey(near, "-s")]) {
            output.expect("data transfers complete");
        }
    });
}

#[test]
fn rstream_checks_its_data() {
    near_and_far(|server, client| {
        for size in ["-S 100 -C 100", "-S 1000000 -C 3"] {
            let tool = format!("rstream -T v -I 2 {size}");
            let output = run(server, &tool, client, &format!("{tool} -s ADDRESS"));
            assert!(!output.expect("custom").contains("verification failed"), "{output}");
        }
    });
}

#[test]
fn rcopy_copies_a_file() {
    near_and_far(|server, client| {
        let original: Vec<_> =
            (0..3_000_001u32).map(|at| (at ^ at >> 8 ^ at >> 16) as u8).collect();
        fs::write(client.dir().join("original"), &original).unwrap();
        let mut receiver = server.ferroce("rcopy").spawn();
        receiver.wait_ready(LISTENING);
        client.ferroce(&format!("rcopy original {}:copy", server.address())).succeeds();
        let copy = server.dir().join("copy");
        wait_until("an equal copy", 10, || fs::read(&copy).is_ok_and(|copy| copy == original));
    });
}

#[test]
fn perftest_connects_through_rdma_cm() {
    near_and_far(|server, client| {
        let others = ["ib_send_bw -c UD", "ib_write_bw -q 8"];
        for tool in crate::stock_tools::PERFTEST.into_iter().chain(others) {
            let tool = format!("{tool} -R -F -n 200");
            run(server, &tool, client, &format!("{tool} ADDRESS")).expect("#iterations");
        }
    });
}

#[test]
fn qperf_runs_with_and_without_rdma_cm() {
    const TESTS: [&str; 4] = ["rc_bw", "rc_lat", "rc_rdma_read_bw", "rc_rdma_write_lat"];
    near_and_far(|server, client| {
        let _cores = reserve_cores();
        let mut daemon = server.ferroce("qperf").spawn();
        daemon.wait_ready(Ready::Tcp(19765));
        // Without rdma_cm it addresses by LID, which cannot name another host.
        let same_host = server.dir() == client.dir();
        for mode in ["-cm1", ""].into_iter().filter(|mode| same_host || !mode.is_empty()) {
            let call = format!("qperf {} {mode} -t 1 {}", server.address(), TESTS.join(" "));
            let output = client.ferroce(&call).succeeds();
            assert!(TESTS.iter().all(|test| output.number_after(test) > 0.0), "{output}");
        }
    });
}

#[test]
fn fios_rdma_engine_moves_its_bytes() {
    near_and_far(|server, client| {
        for verb in ["write", "read", "send"] {
            let job = "fio --name=job --ioengine=rdma --port=8998 --bs=64k --size=16m";
            let call = format!("{job} --rw=write --iodepth=4 --hostname=ADDRESS --verb={verb}");
            run(server, &format!("{job} --rw=read --iodepth=256"), client, &call)
                .expect("io=16.0MiB");
        }
    });
}
