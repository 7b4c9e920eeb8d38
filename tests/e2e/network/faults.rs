//! `--fault`, on shared memory and on the wire.

use ferroce_tests::{Host, Link};

use super::{Counters, RELIABLE, meet, traffic};

fn on_both_links(test: impl Fn([&Host; 2])) {
    let alone = Host::new();
    test([&alone, &alone]);
    test(Link::default().hosts().each_ref());
}

#[test]
fn each_fault_happens_and_reliable_data_stays_exact() {
    for (spec, symptom) in [
        ("drop=3%", "injected"),
        ("reorder=3%", "out_of_sequence"),
        ("dup=3%", "duplicate"),
        ("corrupt=3%", "bad_icrc"),
        ("delay=3%:1ms", "out_of_sequence"),
        ("drop=2%,reorder=2%,dup=2%,corrupt=1%,delay=100us,seed=7", "retransmissions"),
    ] {
        on_both_links(|hosts| {
            let counters = Counters::keep(hosts[0]);
            meet(hosts, &traffic(RELIABLE), |command| command.option(&format!("--fault {spec}")));
            assert!(counters.get([symptom])[0] > 5, "{spec} led to too few of {symptom}");
        });
    }
}

#[test]
fn unreliable_messages_are_lost_but_never_damaged() {
    on_both_links(|hosts| {
        let outputs = meet(hosts, &traffic("uc ud"), |command| {
            command.option("--fault drop=5%,corrupt=5%,seed=3").env("CASE_LOSSY", "12")
        });
        assert!(["uc:", "ud:"].iter().all(|case| outputs[0].number_after(case) < 50.0));
    });
}

#[test]
fn total_loss_exhausts_the_retries() {
    for spec in ["--fault drop=100%", "--fault corrupt=100%"] {
        on_both_links(|hosts| drop(meet(hosts, &traffic("retries_run_out"), |it| it.option(spec))));
    }
}

#[test]
fn only_the_launch_that_asks_has_faults() {
    on_both_links(|[a, b]| {
        let words = traffic("ud");
        let server = a.ferroce(&words).option("--fault drop=30%").env("CASE_LOSSY", "12");
        let client = b.ferroce(&words).env("CASE_SERVER", a.address()).env("CASE_LOSSY", "12");
        let [faulty, clean] = ferroce_tests::pair(server, ferroce_tests::Ready::VERBS_TOOL, client);
        assert!(faulty.number_after("ud:") == 50.0 && clean.number_after("ud:") < 45.0);
    });
}
