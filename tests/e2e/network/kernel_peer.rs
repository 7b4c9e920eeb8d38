//! The built-in device against the kernel's rxe with its own C provider.

use ferroce_tests::{Command, Guest, Host, Kernel, Ready, compile, pair};

use super::set_up::is_refused;
use super::{Counters, traffic};

/// In these programs both sides send and both serve, so one run covers each role.
fn exchange(guest: &Guest, host: &Host, words: &str, adjust: impl Fn(Command) -> Command) {
    // rxe recovers a lost tail only by its timeout, and never gives up.
    let kernel = guest.program(words).env("CASE_TIMEOUT", "13").env("CASE_SERVER", host.address());
    let patient = |command: Command| adjust(command.env("CASE_SECONDS", "120"));
    pair(patient(host.ferroce(words)), Ready::VERBS_TOOL, patient(kernel));
}

fn stock_tools_run_both_ways(guest: &Guest, host: &Host) {
    let kernel = |words: &str| guest.program(&words.replace("GID", &Guest::GID.to_string()));
    let built_in = |words: &str| host.ferroce(&words.replace("GID", "0"));
    for tool in ["ibv_rc_pingpong -g GID -c -n 50", "ibv_ud_pingpong -g GID -c -n 50 -s 1024"] {
        pair(kernel(tool), Ready::VERBS_TOOL, built_in(&format!("{tool} {}", guest.address())));
        pair(built_in(tool), Ready::VERBS_TOOL, kernel(&format!("{tool} {}", host.address())));
    }
}

/// Linux 6.1 has no atomic write, and rxe gives a FLUSH an ICRC that is not the standard's.
fn rarer_operations_agree(kernel: Kernel, guest: &Guest, host: &Host) {
    let newer = if kernel == Kernel::V6_1 { "" } else { "atomic_writes" };
    let words = format!("{} send_with_invalidate {newer}", compile("network/extensions"));
    exchange(guest, host, &words, |command| command);
}

/// rxe sends IPv6 without UDP checksums.
fn use_ipv6(guest: &Guest, host: &Host) {
    guest.configure("ip address flush dev net0; ip address add fd77::1/64 nodad dev net0");
    host.configure("ip address flush dev net0; ip address add fd77::2/64 nodad dev net0");
}

/// The guest's `rmem_max` is the stock one, which this machine's may not be.
fn a_stock_socket_buffer_is_enough(guest: &Guest) {
    guest.program("cat /proc/sys/net/core/rmem_max").succeeds().expect("212992");
    guest.configure(
        "ip netns add a; ip netns add b
         ip link add net1 mtu 9000 netns a type veth peer name net1 mtu 9000 netns b
         ip -n a address add 10.80.0.1/24 dev net1; ip -n a link set net1 up
         ip -n b address add 10.80.0.2/24 dev net1; ip -n b link set net1 up
         for end in a b; do ip netns exec $end ethtool -K net1 tx-udp-segmentation off; done",
    );
    let inside = |end: &str, words: &str| {
        let unprivileged = "setpriv --reuid 65534 --regid 65534 --clear-groups";
        guest.program(&format!("ip netns exec {end} {unprivileged} {words}")).as_root()
    };
    let words = format!("ferroce run --netdev net1 -- {}", traffic("rc"));
    let command = |end| inside(end, &words).env("CASE_ROUNDS", "1").env("CASE_SECONDS", "120");
    let listening = Ready::Script("grep -qs ':4853 0*:0000 0A' /proc/*/net/tcp6");
    pair(command("a"), listening, command("b").env("CASE_SERVER", "10.80.0.1"));
    let statistics = inside("a", "nstat -asz UdpInDatagrams UdpRcvbufErrors").succeeds();
    let overflows = statistics.number_after("UdpRcvbufErrors");
    assert!(overflows * 20.0 < statistics.number_after("UdpInDatagrams"), "{statistics}");
}

fn interoperates(kernel: Kernel) {
    let (guest, host) = &Guest::boot_on_tap(kernel);
    guest.restore_c_provider();
    let counters = Counters::keep(host);
    exchange(guest, host, &traffic("rc late_receive uc ud"), |command| command);
    stock_tools_run_both_ways(guest, host);
    rarer_operations_agree(kernel, guest, host);

    guest.drop_incoming(2);
    host.drop_incoming(2);
    // After a loss in the middle of a UC message, rxe may deliver no more.
    exchange(guest, host, &traffic("rc uc ud"), |command| command.env("CASE_LOSSY", "1"));
    assert!(guest.dropped() > 0 && host.dropped() > 0);
    guest.stop_dropping();
    host.stop_dropping();

    is_refused(guest, "net0", "the rdma_rxe module holds it", "modprobe -r rdma_rxe");

    use_ipv6(guest, host);
    let words = traffic("late_receive ud");
    let client = guest.program(&words).env("CASE_SERVER", "fd77::2");
    pair(host.ferroce(&words), Ready::VERBS_TOOL, client);
    assert_eq!(counters.get(["bad_icrc", "malformed"]), [0, 0]);

    a_stock_socket_buffer_is_enough(guest);
}

#[test]
fn linux_6_12() {
    interoperates(Kernel::V6_12);
}

#[test]
fn linux_6_1() {
    interoperates(Kernel::V6_1);
}
