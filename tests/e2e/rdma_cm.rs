//! rdma_cm's own behaviour: its API, its scale, faults, and the kernel's CM as a peer.

use ferroce_tests::{
    Guest, Host, Kernel, Link, Process, Ready, Release, Signal, compile, pair, wait_until,
};

pub const LISTENING: Ready = Ready::Script("ferroce status | grep -q LISTENING");
const LISTENING_IN_THE_KERNEL: Ready = Ready::Script("rdma resource show cm_id | grep -q LISTEN");

/// With `-V` the client checks the data, and with `-v` it shows each ping.
pub fn rping(server: &Host, client: &Host, options: &str) {
    let tool = |role| format!("rping {role} -a {} -V -v {options}", server.address());
    let [_, output] = pair(server.ferroce(&tool("-s")), LISTENING, client.ferroce(&tool("-c")));
    output.expect("rdma-ping-9:");
}

#[test]
fn addresses_ports_and_options() {
    Host::new().ferroce(&compile("rdma_cm/addresses")).cases_pass();
}

#[test]
fn connections_and_channels() {
    let (host, cases) = (Host::new(), compile("rdma_cm/connections"));
    for address in ["127.0.0.1", "::1"] {
        host.ferroce(&cases).env("CM_ADDRESS", address).cases_pass();
    }
    host.ferroce(&cases).option("--netdev net0").env("CM_ADDRESS", host.address()).cases_pass();
}

#[test]
fn connections_survive_lost_and_repeated_messages() {
    let faults = "--fault drop=20%,dup=20%,reorder=20%,corrupt=5%,seed=3";
    let host = Host::new();
    host.ferroce(&compile("rdma_cm/connections")).option(faults).cases_pass();

    let [server, client] = Link::default().hosts();
    server.drop_incoming(25);
    client.drop_incoming(25);
    let tool = "ucmatose -c 20 -C 0";
    pair(
        server.ferroce(tool),
        LISTENING,
        client.ferroce(&format!("{tool} -s {}", server.address())),
    );
    assert!(server.dropped() > 0 && client.dropped() > 0);
}

#[test]
fn a_launchs_faults_strike_its_cm_messages() {
    let host = Host::new();
    let mut server = host.ferroce("rping -s").spawn();
    server.wait_ready(LISTENING);
    let mut client = host.ferroce("rping -c -a 127.0.0.1").option("--fault drop=100%").spawn();
    client.wait_ready(Ready::Script("ferroce status | grep -q 'injected  *[3-9]'"));
    assert!(!host.program("ferroce status").succeeds().contains("RTS"));
}

#[test]
fn a_stopped_server_is_waited_for_beyond_the_timeout() {
    let host = Host::new();
    let mut server = host.ferroce("rping -s -C 1").spawn();
    server.wait_ready(LISTENING);
    server.signal(Signal::STOP);
    let client = host.ferroce("rping -c -C 1 -V -v -a 127.0.0.1").spawn();
    std::thread::sleep(std::time::Duration::from_secs(22));
    server.signal(Signal::CONT);
    Process::all_succeed([server, client])[1].expect("rdma-ping-0:");
}

#[test]
fn the_newest_librdmacm_is_served_too() {
    let (host, release) = (Host::new(), Release::install(65));
    host.ferroce(&compile("rdma_cm/connections")).with_release(&release).cases_pass();
}

#[test]
fn thousands_of_connections_leave_nothing_behind() {
    let (alone, [near, far]) = (Host::new(), Link::default().hosts());
    for (server, client) in [(&alone, &alone), (&near, &far)] {
        let program = compile("rdma_cm/scale");
        let agent = server.start_agent();
        let descriptors =
            || std::fs::read_dir(format!("/proc/{}/fd", agent.pid())).unwrap().count();
        let before = descriptors();
        let call = client.ferroce(&format!("{program} {}", server.address())).limit(150);
        for output in pair(server.ferroce(&program), LISTENING, call) {
            output.expect("1 passed");
        }
        wait_until("the agent to close its descriptors", 30, || descriptors() <= before);
    }
}

#[test]
fn a_host_refuses_at_once_and_a_silent_one_is_unreachable() {
    let [server, client] = Link::default().hosts();
    let call = |port| client.ferroce(&format!("rping -c -a {} -p {port}", server.address())).run();
    let mut wired = server.ferroce("rping -s -p 1000").spawn();
    wired.wait_ready(LISTENING);
    let mut unwired = server.program("ferroce run -- rping -s -p 1001").spawn();
    unwired.wait_ready(Ready::Script("ferroce status | grep -q :1001"));
    for port in [1001, 1002] {
        call(port).expect("RDMA_CM_EVENT_REJECTED, error 8");
    }
    server.drop_incoming(100);
    call(1000).expect("RDMA_CM_EVENT_UNREACHABLE, error -110");
}

#[test]
fn a_peer_on_another_host_hears_of_a_killed_process() {
    let [server, client] = Link::default().hosts();
    let mut survivor = server.ferroce("rping -s").spawn();
    survivor.wait_ready(LISTENING);
    let mut victim = client.ferroce(&format!("rping -c -v -a {}", server.address())).spawn();
    victim.wait_ready(Ready::Printed("rdma-ping-9:"));
    drop(victim);
    survivor.wait_ready(Ready::Printed("server DISCONNECT EVENT"));
}

#[test]
fn a_connection_uses_the_partition_that_both_have() {
    let host = Host::new();
    let end = |role, pkeys| {
        host.ferroce(&format!("rping {role} -a 127.0.0.1 -V -C 3"))
            .option(&format!("--pkeys {pkeys}"))
    };
    pair(end("-s", "0xffff,0x8001"), LISTENING, end("-c", "0x0001"));
    let mut server = end("-s", "0x0001").spawn();
    server.wait_ready(LISTENING);
    end("-c", "0x0001").run().expect("RDMA_CM_EVENT_REJECTED");
}

#[test]
fn a_capture_shows_both_sides_messages() {
    let (alone, [near, far]) = (Host::new(), Link::default().hosts());
    for (server, client) in [(&alone, &alone), (&near, &far)] {
        let call = client.ferroce(&format!("rping -c -C 1 -a {}", server.address()));
        pair(server.ferroce("rping -s -C 1"), LISTENING, call.option("--capture cm.pcap"));
        let fields = "-e infiniband.mad.attributeid -e infiniband.cm.req.serviceid.dport";
        let decoded =
            client.program(&format!("tshark -r cm.pcap -Y infiniband.mad -T fields {fields}"));
        let decoded = decoded.succeeds();
        let kinds: Vec<_> = decoded.stdout.lines().map(str::trim).collect();
        let first = |kind| kinds.iter().position(|found| *found == kind);
        let order = ["0x0010\t0x1c06", "0x0013", "0x0014", "0x0015"].map(first);
        assert!(order[0] == Some(0) && order.is_sorted(), "{decoded}");
    }
}

#[test]
fn the_kernels_cm_is_a_peer_in_either_role() {
    let (guest, host) = Guest::boot_on_tap(Kernel::V6_12);
    guest.restore_c_provider();
    for (serve, call, proof) in [
        ("rping -s -V -C 20 -a ADDRESS", "rping -c -V -v -C 20 -a ADDRESS", "rdma-ping-19:"),
        ("udaddy", "udaddy -s ADDRESS", "data transfers complete"),
        ("ucmatose -c 5", "ucmatose -c 5 -s ADDRESS", "data transfers complete"),
    ] {
        let [serve_here, call_here] = [serve, call].map(|it| it.replace("ADDRESS", host.address()));
        pair(host.ferroce(&serve_here), LISTENING, guest.program(&call_here))[1].expect(proof);
        let [serve, call] = [serve, call].map(|it| it.replace("ADDRESS", guest.address()));
        pair(guest.program(&serve), LISTENING_IN_THE_KERNEL, host.ferroce(&call))[1].expect(proof);
    }
    let unserved = host.ferroce(&format!("rping -c -a {}", guest.address())).run();
    unserved.expect("RDMA_CM_EVENT_REJECTED, error 8");
}
