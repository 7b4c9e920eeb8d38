//! The cases in `cases/provider` on the built-in device, with each release of libibverbs.

use ferroce_tests::{Command, Host, Release, checkout, compile, long_run, run_outside, staged};

/// The programs that any verbs device should pass.
const PROGRAMS: [&str; 8] = [
    "setters",
    "builders",
    "extended_cq",
    "refusals",
    "states",
    "windows",
    "transport",
    "lifecycle",
];

/// Runs every program as `launch` says.
pub fn all_pass(launch: impl Fn(&str) -> Command) {
    for name in PROGRAMS {
        launch(&compile(&format!("provider/{name}"))).cases_pass();
    }
}

#[test]
fn pass_with_the_distributions_libibverbs() {
    let host = Host::new();
    all_pass(|program| host.ferroce(program));
}

#[test]
fn pass_with_other_releases_of_libibverbs() {
    let numbers: &[u32] = if long_run() { &[53, 57, 59, 63, 64, 65] } else { &[65] };
    for &number in numbers {
        println!("release {number}");
        let (host, release) = (Host::new(), Release::install(number));
        let ldd = format!("ldd {}", compile("provider/setters"));
        let loaded = host.program(&ldd).with_release(&release).succeeds();
        loaded.expect(&format!("{}/lib/libibverbs.so.1", release.prefix()));
        all_pass(|program| host.ferroce(program).with_release(&release));
    }
}

#[test]
fn newer_verbs_work() {
    let program = compile("libibverbs/newer_verbs");
    Host::new().ferroce(&program).with_release(&Release::install(65)).cases_pass();
}

#[test]
fn an_unknown_layout_is_declined_in_one_line() {
    let (source, library) =
        (checkout().join("tests/cases/libibverbs/unknown.c"), staged("unknown.so"));
    run_outside(
        std::process::Command::new("cc")
            .args(["-O2", "-shared", "-fPIC", "-o", &library])
            .arg(source),
    );
    let output = Host::new().ferroce("ibv_devices").env("LD_PRELOAD", &library).succeeds();
    assert!(!output.stdout.contains("ferroce0"), "{output}");
    let ours: Vec<_> = output.stderr.lines().filter(|line| line.starts_with("ferroce")).collect();
    assert_eq!(
        ours,
        ["ferroce: this libibverbs is not one of rdma-core 39 to 65, so ferroce serves no device"]
    );
}
