//! Our packets as scapy and Wireshark see them: taken from the wire, and written by `--capture`.

use std::collections::BTreeSet;

use ferroce_tests::{Host, Link, Ready, Signal, pair, reserve_cores, wait_until};

use super::{meet, script, traffic};

const ALL_SERVICES: &str = "rc xrc uc ud multicast late_receive";
/// These read any payload as their own protocol, and then call it malformed.
const PAYLOAD_GUESSERS: &str = "rpcordma smb_direct iser nvme-rdma smc lnet \
    infiniband.eoib infiniband_sdp fcoib";

/// The distinct values of some fields. Wireshark must read the whole file, and decode every packet.
#[track_caller]
fn decode<const N: usize>(host: &Host, file: &str, fields: [&str; N]) -> [BTreeSet<String>; N] {
    let wanted = fields.map(|field| format!("-e {field}")).join(" ");
    let no_guesses = format!(" {PAYLOAD_GUESSERS}").replace(' ', " --disable-protocol ");
    let words = format!(
        "tshark -n -r {file} {no_guesses} --disable-heuristic eth_over_ib -T fields -E occurrence=f {wanted} \
         -e infiniband.bth.psn -e _ws.malformed"
    );
    let table = host.program(&words).succeeds().stdout;
    let rows: Vec<Vec<_>> = table.lines().map(|row| row.split('\t').collect()).collect();
    for (index, row) in rows.iter().enumerate() {
        assert!(!row[N].is_empty() && row[N + 1].is_empty(), "packet {}: {row:?}", index + 1);
    }
    std::array::from_fn(|n| rows.iter().map(|row| row[n].to_owned()).collect())
}

#[track_caller]
fn expect_all(found: &BTreeSet<String>, wanted: &[&str]) {
    assert!(wanted.iter().all(|value| found.contains(*value)), "{found:?} lacks one of {wanted:?}");
}

/// SEND, WRITE, READ and its response, ACK and atomics of RC; then UC, UD and XRC.
const OPCODES: [&str; 11] = ["4", "10", "12", "16", "17", "18", "19", "20", "37", "101", "164"];

#[test]
fn packets_on_the_wire_are_well_formed() {
    for ipv6 in [false, true] {
        let [a, b] = &Link { ipv6, ..Link::default() }.hosts();
        a.disable_offloads();
        b.disable_offloads();
        let record =
            "tcpdump -i net0 -Z root -B 65536 -s 1600 -U --immediate-mode -w wire.pcap udp";
        let mut recorder = a.program(record).as_root().spawn();
        recorder.wait_ready(Ready::Printed("listening on"));
        meet([a, b], &traffic(ALL_SERVICES), |command| {
            command.option("--pkeys 0x8123").env("CASE_ROUNDS", "1").env("CASE_HOP_LIMIT", "33")
        });
        recorder.signal(Signal::INT);
        recorder.succeeds();

        let [class, hops] =
            if ipv6 { ["ipv6.tclass", "ipv6.hlim"] } else { ["ip.dsfield", "ip.ttl"] };
        let fields = ["infiniband.bth.opcode", "infiniband.bth.p_key", class, hops];
        let [opcodes, pkeys, classes, hops] = decode(a, "wire.pcap", fields);
        expect_all(&opcodes, &OPCODES);
        assert_eq!(Vec::from_iter(pkeys), [0x8123.to_string()]);
        assert!(classes.iter().all(|class| class.ends_with("68")), "{classes:?}");
        assert_eq!(Vec::from_iter(hops), ["33"]);
        if !ipv6 {
            let report = a.program(&format!("{} wire.pcap", script(a, "check_icrc.py"))).succeeds();
            assert!(report.number_after("later segments:") > 1000.0, "{report}");
        }
    }
}

#[test]
fn a_capture_holds_both_directions_on_either_link() {
    let (alone, linked) = (Host::new(), Link::default().hosts());
    for [a, b] in [[&alone, &alone], linked.each_ref()] {
        let command = |host: &Host| host.ferroce(&traffic(ALL_SERVICES)).env("CASE_ROUNDS", "1");
        let client = command(b).env("CASE_SERVER", a.address());
        pair(command(a).option("--capture own.pcap"), Ready::VERBS_TOOL, client);
        let fields = ["infiniband.bth.opcode", "ip.src", "infiniband.deth.srcqp"];
        let [opcodes, sources, datagram_senders] = decode(a, "own.pcap", fields);
        expect_all(&opcodes, &OPCODES);
        assert_eq!(sources.len(), if a.address() == b.address() { 1 } else { 2 });
        // Two UD cases on two sides, and the packets that are not UD.
        assert_eq!(datagram_senders.len(), 5, "{datagram_senders:?}");
    }
    let check = format!("{} own.pcap", script(&alone, "check_icrc.py"));
    assert!(alone.program(&check).succeeds().number_after("checked:") > 500.0);
}

#[test]
fn a_capture_holds_the_connection_manager() {
    let (alone, linked) = (Host::new(), Link::default().hosts());
    for [a, b] in [[&alone, &alone], linked.each_ref()] {
        let rping = |role| format!("stdbuf -oL rping {role} -d -C 3 -a {}", a.address());
        let client = b.ferroce(&rping("-c")).option("--capture cm.pcap");
        pair(a.ferroce(&rping("-s")), Ready::Printed("rdma_listen"), client);
        let [messages] = decode(b, "cm.pcap", ["infiniband.mad.attributeid"]);
        // REQ, REP, RTU and DREQ.
        expect_all(&messages, &["0x0010", "0x0013", "0x0014", "0x0015"]);
    }
}

#[test]
fn a_capture_is_whole_after_its_writers_are_killed() {
    let host = Host::new();
    let _cores = reserve_cores();
    let tool = "ibv_rc_pingpong -g 0 -s 300 -n 100000000";
    let both = format!(
        "{tool} & until ss -ltn | grep -q 18515; do sleep 0.02; done; {tool} localhost & wait"
    );
    let launch = host.ferroce(&format!("sh -c '{both}'")).option("--capture killed.pcap").spawn();
    let size = || host.dir().join("killed.pcap").metadata().map_or(0, |file| file.len());
    wait_until("packets to be captured", 30, || size() > 100_000);
    let writers = host.processes().into_iter();
    writers.filter(|it| it.command_line.starts_with("ibv_")).for_each(|it| it.signal(Signal::KILL));
    launch.wait();
    let [receivers] = decode(&host, "killed.pcap", ["infiniband.bth.destqp"]);
    assert_eq!(receivers.len(), 2);
}
