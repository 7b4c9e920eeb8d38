//! A QEMU guest that runs a Debian kernel with the real `rdma_rxe` module.
//!
//! It sees this machine's files under a throw-away overlay, and shares one directory both ways.
//! A job is a script in that directory, whose name is sent down a serial port.

use std::fs::{self, File};
use std::io::Write;
use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::process::{Child, Stdio};

use crate::host::Kind;
use crate::namespace::status_field;
use crate::process::last_lines;
use crate::stage::{cache_dir, lock};
use crate::{Command, Cores, Host, Link, checkout, reserve_cores, run_outside, staged};

const C_PROVIDER: &str = "/usr/lib/x86_64-linux-gnu/libibverbs/librxe-rdmav34.so";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kernel {
    V6_1,
    V6_12,
}

/// A host with the kernel device `rxe0`. The C provider is moved away, so that it cannot stand in.
pub struct Guest {
    host: Host,
    _cores: Cores,
}

impl Guest {
    /// The index of [`Host::address`] in the GID table of `rxe0`.
    pub const GID: u32 = 1;

    /// Boots a guest whose interface, of MTU 9000, leads nowhere.
    pub fn boot(kernel: Kernel) -> Self {
        Self::start(kernel, None, "ip link add net0 type dummy; ip link set net0 mtu 9000")
    }

    /// Boots a guest whose interface, of MTU 1500, is a tap on the host that is returned with it.
    pub fn boot_on_tap(kernel: Kernel) -> (Self, Host) {
        let host = Host::bare("10.77.0.2", true);
        host.configure("ip tuntap add net0 mode tap");
        host.bring_up(Link::default().mtu);
        (Self::start(kernel, Some(&host), "ip link set eth0 name net0"), host)
    }

    fn start(kernel: Kernel, tap: Option<&Host>, make_interface: &str) -> Self {
        let image = kernel.unpack();
        let cores = reserve_cores();
        let host = Host::on("10.77.0.1", false, |dir| Kind::Guest(Qemu::start(&image, dir, tap)));
        host.configure(&format!(
            "{make_interface}
             ip address add 10.77.0.1/24 dev net0
             ip link set net0 up
             rdma link add rxe0 type rxe netdev net0
             chmod a+rw /dev/infiniband/*"
        ));
        let guest = Self { host, _cores: cores };
        guest.remove_c_provider();
        guest
    }

    /// One program, given as shell words, with ferroce as the provider for `rxe0`.
    pub fn on_rxe(&self, words: &str) -> Command {
        self.program(words).env("RDMAV_DRIVERS", &staged("libferroce"))
    }

    /// Undoes [`Guest::restore_c_provider`].
    pub fn remove_c_provider(&self) {
        self.configure(&format!("mv {C_PROVIDER} {C_PROVIDER}.away"));
    }

    /// Puts the C provider back, so that it serves [`Host::program`].
    pub fn restore_c_provider(&self) {
        self.configure(&format!("mv {C_PROVIDER}.away {C_PROVIDER}"));
    }
}

impl Deref for Guest {
    type Target = Host;

    fn deref(&self) -> &Host {
        &self.host
    }
}

impl Kernel {
    /// Downloads the kernel on first use. Returns the directory with `vmlinuz` and `initrd`.
    fn unpack(self) -> PathBuf {
        let package = match self {
            Self::V6_1 => "linux-image-amd64",
            Self::V6_12 => "linux-image-6.12-amd64",
        };
        let dir = cache_dir(package);
        let _lock = lock(&dir);
        let script = checkout().join("tests/guest/prepare.sh");
        run_outside(std::process::Command::new("bash").arg(script).arg(package).arg(&dir));
        dir
    }
}

pub(crate) struct Qemu {
    child: Child,
    console: PathBuf,
}

impl Qemu {
    fn start(image: &Path, shared: &Path, tap: Option<&Host>) -> Self {
        fs::write(shared.join("serve.sh"), include_str!("../guest/serve.sh"))
            .expect("write a script");
        let console = shared.join("console");
        let (image, shared) = (image.display(), shared.display());
        let files = "security_model=none,multidevs=remap";
        // Emulation works everywhere, and gives the same guest on every machine.
        let machine = format!(
            "-accel tcg -cpu Westmere -smp 2 -m 2048 -nodefaults -display none -no-reboot -nic none
             -kernel {image}/vmlinuz -initrd {image}/initrd -serial file:{shared}/console
             -virtfs local,path=/,mount_tag=root,readonly=on,{files}
             -virtfs local,path={shared},mount_tag=shared,{files}
             -device virtio-serial-pci -chardev stdio,id=jobs,signal=off
             -device virtserialport,chardev=jobs"
        );
        let boot = format!(
            "console=ttyS0 loglevel=4 panic=-1 mitigations=off tsc=reliable no_timer_check \
             cryptomgr.notests maxcpus=1 shared={shared} image={image}"
        );
        let mut qemu = std::process::Command::new("setpriv");
        qemu.args(["--pdeathsig", "KILL"]);
        if let Some(host) = tap {
            qemu.args(["nsenter", "--net", "--target", &host.namespace().init.to_string()]);
        }
        qemu.arg("qemu-system-x86_64").args(machine.split_whitespace()).args(["-append", &boot]);
        if tap.is_some() {
            qemu.args(["-netdev", "tap,id=tap,ifname=net0,script=no,downscript=no"]);
            qemu.args(["-device", "virtio-net-pci,netdev=tap,romfile="]);
        }
        let log = File::create(console.with_extension("qemu")).expect("create a log");
        let child = qemu.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(log).spawn();
        Self { child: child.expect("start QEMU"), console }
    }

    pub(crate) fn submit(&self, job: &Path, script: &str) {
        // If QEMU has died the job never ends, and whoever waits for it shows the console.
        let _ = fs::write(job.with_extension("sh"), script).and_then(|()| {
            writeln!(self.child.stdin.as_ref().expect("piped"), "{}", job.display())
        });
    }

    pub(crate) fn has_died(&self) -> bool {
        status_field(self.child.id(), "State").is_some_and(|state| state == "(zombie)")
    }

    pub(crate) fn console(&self) -> String {
        let read = |path| fs::read_to_string(path).unwrap_or_default();
        last_lines("console", &read(self.console.clone()))
            + &last_lines("qemu", &read(self.console.with_extension("qemu")))
    }
}

impl Drop for Qemu {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
