//! UCX, libfabric and Open MPI on the built-in device, with no setting beyond what selects verbs.
//!
//! Each could fall back to TCP or its own shared memory, so the port's counter must show the bytes.

use std::fs;

use ferroce_tests::{Command, Host, Link, Output, Process, Ready, compile, pair, reserve_cores};

const UCX_TRANSPORTS: &str = "rc_v,ud_v";

/// The server's and the client's host: first one and the same, then two on a link.
fn placements() -> [[Host; 2]; 2] {
    let host = Host::new();
    [[host.clone(), host], Link::default().hosts()]
}

/// Runs `tool` as server and client. The client must send at least `bytes` through ferroce.
fn carries(hosts: &[Host; 2], tool: &str, port: u16, bytes: u64) -> Output {
    let [server, client] = hosts;
    let before = client.bytes_sent();
    let launch =
        |host: &Host, peer| host.ferroce(&format!("{tool} {peer}")).env("UCX_TLS", UCX_TRANSPORTS);
    let [_, output] = pair(launch(server, ""), Ready::Tcp(port), launch(client, server.address()));
    let sent = client.bytes_sent() - before;
    assert!(sent >= bytes, "only {sent} of {bytes} bytes went through ferroce:\n{output}");
    output
}

#[test]
fn ucx_perftest_runs_over_verbs() {
    for hosts in placements() {
        let _agent = hosts[1].start_agent();
        for (test, size) in [("tag_lat", 1000), ("tag_bw", 300_000), ("ucp_put_bw", 65_536)] {
            let tool = format!("ucx_perftest -t {test} -s {size} -n 200 -w 10");
            carries(&hosts, &tool, 13337, size * 200).expect("Final:");
        }
    }
}

#[test]
fn libfabric_ping_pong_checks_its_data() {
    for hosts in placements() {
        let _agent = hosts[1].start_agent();
        for provider in ["verbs -e msg", "'verbs;ofi_rxm' -e rdm"] {
            for size in [1024, 1 << 20] {
                let tool = format!("fi_pingpong -p {provider} -c -I 20 -S {size}");
                carries(&hosts, &tool, 47592, size * 20).expect("=20");
            }
        }
    }
}

/// Open MPI refuses to start without a home directory.
fn mpirun(host: &Host, placement: &str) -> Command {
    let words = format!(
        "mpirun -n 4 {placement} -x UCX_TLS={UCX_TRANSPORTS},self \
         --mca pml ucx --mca pml_ucx_tls any --mca pml_ucx_devices any {}",
        compile("middleware/mpi_check")
    );
    host.ferroce(&words).env("HOME", "/tmp").limit(120)
}

/// So many of the job's ranks run on `host`.
fn ranks_agree(job: Process, host: &Host, ranks: u64) {
    let output = job.succeeds();
    output.expect("4 ranks agree up to 4194304 bytes");
    let sent = host.bytes_sent();
    assert!(sent >= ranks * (8 << 20), "only {sent} bytes went through ferroce:\n{output}");
}

#[test]
fn open_mpi_runs_four_ranks_over_ucx() {
    let (host, _cores) = (Host::new(), reserve_cores());
    let _agent = host.start_agent();
    ranks_agree(mpirun(&host, "--oversubscribe").spawn(), &host, 4);
}

#[test]
fn open_mpi_spans_two_hosts() {
    let ([near, far], _cores) = (Link::default().hosts(), reserve_cores());
    let _agent = far.start_agent();
    // In place of ssh, this leaves its command for the test to run on the other host.
    let remote_shell = r#"shift; echo "$*" > command.new; mv command.new command; exec sleep 120"#;
    fs::write(near.dir().join("remote"), format!("#!/bin/sh\n{remote_shell}")).unwrap();
    near.configure("chmod a+rx remote");
    let placement = format!(
        "--host {}:2,{}:2 --bind-to none --mca plm_rsh_agent $PWD/remote \
         -x LD_PRELOAD -x FERROCE_DEVICE -x FERROCE_AGENT -x FERROCE_NETDEV",
        near.address(),
        far.address()
    );
    let mut job = mpirun(&near, &placement).spawn();
    job.wait_ready(Ready::Script("test -e command"));
    let command = fs::read_to_string(near.dir().join("command")).unwrap();
    let _daemon = far.sh(&command).env("HOME", "/tmp").spawn();
    ranks_agree(job, &far, 2);
}
