//! ferroce as the provider for the real `rdma_rxe` module, with the C provider's file gone.

use ferroce_tests::{Guest, Kernel, Ready, Release, SuiteResult, compile, pair, quote};

use crate::provider_cases;
use crate::stock_tools::PERFTEST;

#[test]
fn works_on_linux_6_1() {
    let guest = Guest::boot(Kernel::V6_1);
    stock_tools_run(&guest);
    kernel_cases_pass(&guest);
    // This kernel raises no LAST_WQE_REACHED, and has no atomic write.
    provider_cases::all_pass(|program| {
        guest.on_rxe(program).env("CASE_EXCEPT", "last_wqe_reached")
    });
    passes_what_the_c_provider_passes(&guest, "test_qp_ex_rc_atomic_write");
}

#[test]
fn works_on_linux_6_12() {
    let guest = Guest::boot(Kernel::V6_12);
    stock_tools_run(&guest);
    kernel_cases_pass(&guest);
    provider_cases::all_pass(|program| guest.on_rxe(program));

    let newest = Release::install(65);
    guest.configure(&format!("rm {}/etc/libibverbs.d/*", newest.prefix()));
    provider_cases::all_pass(|program| guest.on_rxe(program).with_release(&newest));
    guest.on_rxe(&compile("libibverbs/newer_verbs")).with_release(&newest).cases_pass();
    let extensions = guest.on_rxe(&compile("network/extensions")).with_release(&newest);
    pair(extensions.clone(), Ready::VERBS_TOOL, extensions.env("CASE_SERVER", "127.0.0.1"));

    // A kernel with RDMA support answers netlink, which must not hide the built-in device.
    let listed = guest.ferroce("ibv_devinfo").succeeds();
    assert!(!listed.expect("ferroce0").contains("rxe0"), "{listed}");

    // The C provider fails this one here.
    passes_what_the_c_provider_passes(&guest, "test_resize_cq");
}

fn kernel_cases_pass(guest: &Guest) {
    guest.on_rxe(&compile("kernel/repairs")).as_root().cases_pass();
    guest.on_rxe(&compile("features/resize_cq")).cases_pass();
}

fn stock_tools_run(guest: &Guest) {
    let both_ends = |tool: String| {
        let client = guest.on_rxe(&format!("{tool} 127.0.0.1"));
        pair(guest.on_rxe(&tool), Ready::VERBS_TOOL, client)
    };
    for kind in ["rc", "uc", "ud", "srq"] {
        for output in both_ends(format!("ibv_{kind}_pingpong -g {} -c -n 50", Guest::GID)) {
            assert!(!output.expect("50 iters").contains("invalid data"), "{output}");
        }
    }
    for tool in PERFTEST {
        let [_, client] = both_ends(format!("{tool} -x {} -F -n 50", Guest::GID));
        client.expect("rxe0").expect(" 50 ");
    }
    let rping = |role| guest.on_rxe(&format!("rping {role} -a {} -C 10 -vV", guest.address()));
    let listening = Ready::Script("rdma resource show cm_id | grep -q LISTEN");
    let [_, client] = pair(rping("-s"), listening, rping("-c"));
    client.expect("rdma-ping-9");
}

fn passes_what_the_c_provider_passes(guest: &Guest, except: &str) {
    let names = include_str!("../suite/c-provider-passes.txt").lines();
    let expected: Vec<_> = names.filter(|name| !name.ends_with(except)).collect();
    let only = quote(&format!("^({})$", expected.join("|")));
    let arguments = format!("--dev rxe0 --gid {} --netdev net0 --only {only}", Guest::GID);
    let output = guest.on_rxe(&SuiteResult::command(&arguments)).as_root().limit(900).run();
    let result = SuiteResult::without_failures(&output);
    assert!(result.skipped.is_empty(), "skipped: {:#?}", result.skipped);
    assert_eq!(result.passed.len(), 96);
}
