//! The ways to install ferroce, and `ferroce install` itself.

use std::process::Command;

use ferroce_tests::{Guest, Host, Kernel, Ready, checkout, pair, quote, run_outside, staged};

/// A host on which neither the checkout nor the staged build can be reached.
fn host_without_sources() -> Host {
    let host = Host::new();
    for directory in [checkout().display().to_string(), staged("")] {
        host.configure(&format!("! test -d {0} || mount -t tmpfs none {0}", quote(&directory)));
    }
    host
}

fn ping_pong(host: &Host, ferroce: &str) {
    let side = |peer| host.program(&format!("{ferroce} run -- ibv_rc_pingpong -c -n 100 {peer}"));
    for output in pair(side(""), Ready::VERBS_TOOL, side("localhost")) {
        output.expect("100 iters");
    }
}

/// Runs a script in the checkout, with `$1` the host's directory.
fn build_for(host: &Host, script: &str) -> String {
    let mut shell = Command::new("bash");
    run_outside(
        shell.args(["-eo", "pipefail", "-c", script, "-"]).arg(host.dir()).current_dir(checkout()),
    )
}

#[test]
fn the_command_alone_carries_its_library() {
    let host = host_without_sources();
    std::fs::copy(staged("ferroce"), host.dir().join("ferroce")).unwrap();
    let preload = || host.program("./ferroce run -- printenv LD_PRELOAD");
    host.sh("mkdir home").succeeds();
    let home = format!("{}/home", host.dir().display());
    preload().env("HOME", &home).succeeds().expect("home/.cache/ferroce/");

    // The host's own directory lies in /var/tmp, which must stay usable beneath.
    host.configure("mount --bind $PWD $PWD; mount --rbind /var/tmp /var/tmp; mount -o remount,bind,ro /var/tmp");
    for (restriction, place) in [
        ("true", "/tmp/ferroce-65534/"),
        ("mount -o remount,noexec /tmp", "/dev/shm/ferroce-65534/"),
        ("chown 4242 /dev/shm/ferroce-65534", "/proc/"),
        ("rm -r /dev/shm/*; mount -o remount,ro /dev/shm", "/proc/"),
    ] {
        host.configure(restriction);
        preload().succeeds().expect(place);
        ping_pong(&host, "./ferroce");
    }
    let nested = host.program("./ferroce run -- ./ferroce run -- printenv LD_PRELOAD").succeeds();
    assert_eq!(nested.stdout.matches("/proc/").count(), 1, "{nested}");
    host.program("./ferroce env").run().expect("/tmp/ferroce-65534: it is mounted noexec");
}

#[test]
#[ignore = "long"]
fn cargo_installs_from_git() {
    let host = host_without_sources();
    build_for(
        &host,
        r#"source=$1/ferroce-under-test
        trap 'rm -rf "$source" "${CARGO_HOME:-$HOME/.cargo}"/git/*/ferroce-under-test-*' EXIT
        mkdir "$source"; git ls-files -z | xargs -0 cp --parents -t "$source"; cd "$source"
        git init -q; git add .; git -c user.name=a -c user.email=a@b commit -qm all; cd ..
        cargo install --locked --root . --target-dir target --git "file://$source" ferroce"#,
    );
    ping_pong(&host, "bin/ferroce");
}

#[test]
fn cmake_honours_the_prefix_and_destdir() {
    let host = host_without_sources();
    let files = build_for(
        &host,
        r#"cmake -S cmake -B "$1/build" -DCARGO_TARGET_DIR="$(realpath "${CARGO_TARGET_DIR:-target}")" >&2
        cmake --build "$1/build" >&2; cd "$1"
        cmake --install build --prefix opt >&2; DESTDIR=$1/staged cmake --install build --prefix /usr >&2
        rm -r build; cat staged/etc/libibverbs.d/ferroce.driver; find -L staged -type f"#,
    );
    for expected in [
        "driver /usr/lib/ferroce/libferroce\n",
        "usr/lib/ferroce/libferroce-rdmav34.so\n",
        "usr/lib/ferroce/libferroce-rdmav65.so\n",
        "usr/share/bash-completion/completions/ferroce\n",
    ] {
        assert!(files.contains(expected), "{expected} is missing from:\n{files}");
    }
    let library = format!("{}/opt/lib/ferroce/libferroce", host.dir().display());
    host.program("cat opt/etc/libibverbs.d/ferroce.driver").succeeds().expect(&library);
    host.program("opt/bin/ferroce env").succeeds().expect(&library);
    host.program("man -M opt/share/man ferroce-run").succeeds().expect("--pkeys");
    ping_pong(&host, "opt/bin/ferroce");
}

#[test]
fn the_debian_package_installs_and_removes_cleanly() {
    let host = host_without_sources();
    build_for(&host, r#"cp "$(cargo xtask package | tail -1)" "$1/ferroce.deb""#);
    host.configure(
        "for dir in /usr /etc /var/lib/dpkg /var/log /var/cache/man; do
             mkdir -p /tmp/upper$dir /tmp/work$dir
             mount -t overlay -o lowerdir=$dir,upperdir=/tmp/upper$dir,workdir=/tmp/work$dir none $dir
         done",
    );
    let traces = "cat /etc/libibverbs.d/*; find /tmp/upper/{usr,etc} -path '*ferroce*' ! -type c";
    let before = host.sh(traces).as_root().succeeds().stdout;
    host.configure("dpkg --no-triggers -i ferroce.deb; ferroce install");
    host.program("cat /etc/libibverbs.d/rxe.driver")
        .succeeds()
        .expect("driver /usr/lib/ferroce/libferroce");
    ping_pong(&host, "/usr/bin/ferroce");
    host.configure("dpkg --no-triggers -r ferroce");
    assert_eq!(host.sh(traces).as_root().succeeds().stdout, before);
}

#[test]
fn uninstall_restores_exactly_what_was_there() {
    for set_up in [
        "true",
        "mkdir -p etc/drivers; printf 'driver rxe' > etc/drivers/rxe.driver; chmod 640 etc/drivers/*",
        "mkdir -p etc/drivers lib; echo 'driver rxe' | tee etc/real > etc/drivers/b; ln -s ../real etc/drivers/a",
        "mkdir -p etc/drivers; echo 'driver siw' > etc/drivers/siw.driver",
    ] {
        let host = Host::new();
        host.sh(set_up).succeeds();
        let snapshot = || {
            host.sh("find -printf '%p %M\\n' -type f -exec cksum {} ';' | sort").succeeds().stdout
        };
        let install =
            host.program("ferroce install --config-dir etc/drivers --library-dir lib/ferroce");
        let uninstall = host.program("ferroce uninstall --config-dir etc/drivers");

        let before = snapshot();
        install.clone().succeeds().expect("added `driver /").expect("libferroce-rdmav34.so");
        let installed = snapshot();
        install.succeeds().expect("nothing changed");
        assert_eq!(snapshot(), installed);
        uninstall.clone().succeeds().expect("removed `driver /");
        uninstall.succeeds().expect("nothing changed");
        assert_eq!(snapshot(), before, "{set_up}");
    }
}

#[test]
fn install_without_root_changes_nothing() {
    let host = Host::new();
    host.configure("mkdir drivers");
    let output = host.program("ferroce install --config-dir drivers --library-dir lib").run();
    assert_eq!(output.expect("run this as root").status, Some(1));
    assert!(!host.dir().join("lib").exists());
}

#[test]
fn install_decides_who_serves_a_kernel_device() {
    let guest = Guest::boot(Kernel::V6_12);
    guest.restore_c_provider();
    let assert_served_by = |provider: &str| {
        let side = |peer| guest.program(&format!("ibv_rc_pingpong -g {} -n 10 {peer}", Guest::GID));
        let mut server = side("").spawn();
        server.wait_ready(Ready::VERBS_TOOL);
        ferroce_tests::Process::all_succeed([server, side("localhost").spawn()]);
        guest
            .program("ferroce doctor")
            .succeeds()
            .expect(&format!("rxe0: served by {provider}"))
            .clone()
    };
    guest.configure("ferroce install");
    assert_served_by("ferroce")
        .expect("hidden by `run`   rxe0")
        .expect("the rdma_rxe module holds it");

    let listing = guest.ferroce("sh -c 'ibv_devices; ls /sys/class/infiniband'").succeeds();
    assert!(listing.contains("ferroce0") && !listing.contains("rxe0"), "{listing}");
    guest.ferroce("rdma link").succeeds().expect("rxe0");
    guest.ferroce("true").option("--netdev net0").run().expect("modprobe -r rdma_rxe");

    guest.configure("ferroce uninstall");
    assert_served_by("/usr/lib/x86_64-linux-gnu/libibverbs/librxe");
}
