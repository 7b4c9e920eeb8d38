//! What the tasks need installed, and installing whatever is missing.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};

use crate::shell::{Run, as_root, cargo, command, target_dir};

/// Debian packages, separated by white space.
pub const DEMO: &str = "gcc libc6-dev ibverbs-utils perftest";
pub const TEST_BED: &str =
    "libibverbs-dev librdmacm-dev ibverbs-providers iproute2 nftables ethtool
    qemu-system-x86 busybox-static cpio kmod xz-utils";
pub const MIDDLEWARE: &str = "ucx-utils libfabric-bin openmpi-bin libopenmpi-dev";
pub const TESTS: &str = "rdma-core rdmacm-utils python3-pyverbs qperf fio python3-scapy tshark
    tcpdump strace valgrind git man-db infiniband-diags fakeroot
    default-jre-headless";
pub const PACKAGING: &str = "gcc libc6-dev cmake make file dpkg-dev";
pub const LINTERS: &str = "shellcheck cppcheck python3-venv";
pub const BENCH: &str = "iperf3 sockperf valgrind";

const PYTHON_LINTERS: &str = "ruff==0.17.9 mypy==2.5.0";

pub fn install(groups: &[&str]) -> Result<()> {
    let mut wanted: Vec<_> = groups.iter().flat_map(|group| group.split_whitespace()).collect();
    wanted.sort_unstable();
    wanted.dedup();
    let Ok(listing) = command("dpkg-query", "--show")
        .arg("--showformat=${Package} ${db:Status-Status}\n")
        .output()
    else {
        eprintln!("This is not a Debian system. Assuming the like of: {}", wanted.join(" "));
        return Ok(());
    };
    let listing = String::from_utf8_lossy(&listing.stdout);
    let installed: Vec<_> =
        listing.lines().filter_map(|it| it.strip_suffix(" installed")).collect();
    let missing: Vec<_> = wanted.into_iter().filter(|name| !installed.contains(name)).collect();
    if missing.is_empty() {
        return Ok(());
    }
    eprintln!("Installing {}", missing.join(" "));
    update_lists();
    let install = "DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends";
    // rdma-core ships its suite as documentation, which slim images tell dpkg to leave out.
    let keep_suite = "-oDpkg::Options::=--path-include=/usr/share/doc/rdma-core/*";
    as_root("env", install).arg(keep_suite).args(missing).stdout(std::process::Stdio::null()).run()
}

/// One unreachable source need not stop us: a package that is really missing fails later, by name.
fn update_lists() {
    if let Err(error) = as_root("apt-get", "update -qq").run() {
        eprintln!("warning: {error}");
    }
}

/// Makes sure that the guests' kernels, which are unpacked rather than installed, can be found.
pub fn find_kernels() -> Result<()> {
    let show = || command("apt-cache", "show linux-image-6.12-amd64").works();
    if !show() {
        update_lists();
    }
    ensure!(show(), "apt knows no linux-image-6.12-amd64: the guests need Debian 12's packages");
    Ok(())
}

/// Installs ruff and mypy in a virtual environment, and returns its `bin`.
pub fn python_linters() -> Result<PathBuf> {
    let environment = target_dir().join("linters");
    let bin = environment.join("bin");
    if !bin.join("pip").exists() {
        command("/usr/bin/python3", "-m venv").arg(&environment).run()?;
    }
    command(bin.join("pip"), &format!("install --quiet {PYTHON_LINTERS}")).run()?;
    Ok(bin)
}

pub fn rust_linters() -> Result<()> {
    if cargo("fmt --version").works() && cargo("clippy --version").works() {
        return Ok(());
    }
    command("rustup", "component add rustfmt clippy").run().context("rustfmt and clippy are needed")
}

/// Debian has no micromamba, and we run no installer from the web.
pub fn require_micromamba() -> Result<()> {
    ensure!(
        command("micromamba", "--version").works(),
        "micromamba is not on PATH. The tests need it to install other releases of libibverbs \
         from conda-forge; those tests will fail without it"
    );
    Ok(())
}
