//! Packets that the device must drop or refuse.

use ferroce_tests::{Link, Ready, compile, pair};

use super::{Counters, script};

#[test]
fn each_is_counted_by_reason_and_changes_no_memory() {
    let [target, peer] = &Link { mtu: 9000, ipv6: false }.hosts();
    peer.configure("ip address add 10.77.0.3/24 dev net0");
    let counters = Counters::keep(target);
    let sender = script(peer, "bad_packets.py");
    pair(
        target.ferroce(&compile("network/target")),
        Ready::VERBS_TOOL,
        peer.program(&format!("{sender} {} {} 10.77.0.3", target.address(), peer.address())),
    );
    let expected = [
        ("malformed", 7),
        ("bad_icrc", 1),
        ("unknown_qp", 2),
        ("bad_pkey", 1),
        ("bad_qkey", 1),
        ("wrong_service", 1),
        ("wrong_source", 2),
        ("out_of_sequence", 1),
        ("duplicate", 1),
        ("access_denied", 3),
        ("invalid_request", 3),
    ];
    let found = counters.get(expected.map(|(name, _)| name));
    assert_eq!(std::array::from_fn(|n| (expected[n].0, found[n])), expected);
}
