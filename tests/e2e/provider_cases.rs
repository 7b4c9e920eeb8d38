//! The cases in `cases/provider` on the built-in device, with each release of libibverbs.

use ferroce_tests::{Command, Host, Release, compile, long_run};

/// The programs that any verbs device should pass.
const PROGRAMS: [&str; 7] =
    ["setters", "builders", "extended_cq", "refusals", "states", "windows", "transport"];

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
