//! The command line. Its comments are the help and the manual pages.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::{Args, Parser, Subcommand, ValueHint};
use device::port::{DeviceName, Options, PkeyTable};
use device::tap::FaultSpec;

const EXAMPLES: &str = "\
Examples:
  ferroce run -- ibv_devinfo
  ferroce run -- ib_write_bw & sleep 1; ferroce run -- ib_write_bw localhost
  ferroce run --netdev eth0 -- rping -s
  eval \"$(ferroce env)\"

FERROCE_LOG=warn explains each refused call and error completion.";

const RUN_EXAMPLES: &str = "\
Examples:
  ferroce run -- ibv_devinfo
  ferroce run --netdev eth0 -- ib_send_lat 192.0.2.1
  ferroce run --fault drop=1%,seed=7 --capture test.pcap -- ./my-test

The exit status is the program's. Otherwise it is 125 if the launch cannot be
prepared, 126 if the program cannot be run, and 127 if it is not found.";

const ENV_EXAMPLES: &str = "\
Examples:
  eval \"$(ferroce env)\"
  mpirun -x LD_PRELOAD -x FERROCE_DEVICE -x FERROCE_AGENT ./my-job";

/// Soft-RoCE without a module, root or a NIC
///
/// Runs unmodified libibverbs and librdmacm programs on a built-in RDMA device, which uses shared
/// memory on one host and RoCEv2 between hosts. It is also a provider for the kernel's rxe devices.
#[derive(Parser)]
#[command(name = "ferroce", version, after_help = EXAMPLES)]
pub struct Arguments {
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Run a program, and its children, with the built-in device
    #[command(after_help = RUN_EXAMPLES)]
    Run {
        #[command(flatten)]
        options: LaunchOptions,
        /// The program and its arguments
        #[arg(required = true, trailing_var_arg = true, value_name = "PROGRAM")]
        #[arg(value_hint = ValueHint::CommandWithArguments)]
        command: Vec<OsString>,
    },
    /// Print what `run` sets, as shell exports
    #[command(after_help = ENV_EXAMPLES)]
    Env {
        #[command(flatten)]
        options: LaunchOptions,
    },
    /// Show the processes, QPs and counters of the built-in device
    Status {
        /// Print JSON in place of tables
        #[arg(long)]
        json: bool,
    },
    /// Show what would load here, and why not
    ///
    /// The exit status is 1 if something keeps the built-in device from working.
    Doctor {
        #[command(flatten)]
        drivers: DriverConfig,
    },
    /// Run the agent in the foreground, for pods and service managers
    ///
    /// Otherwise the first program to open the device starts it, and it ends when idle.
    Agent,
    /// Make libibverbs choose ferroce for the kernel's rxe devices
    Install {
        #[command(flatten)]
        drivers: DriverConfig,
        /// Where to copy the library [default: where a package put it, else /usr/local/lib/ferroce-rxe]
        #[arg(long, value_name = "DIR", value_hint = ValueHint::DirPath)]
        library_dir: Option<PathBuf>,
    },
    /// Undo `install`
    Uninstall {
        #[command(flatten)]
        drivers: DriverConfig,
    },
    /// Print completions for a shell
    Completions { shell: clap_complete::Shell },
    /// Write the library, its links, manual pages and completions, for a package
    #[command(hide = true)]
    Generate { directory: PathBuf },
    /// Say what libibverbs finds, for `doctor`
    #[command(hide = true)]
    Probe,
}

#[derive(Args)]
pub struct LaunchOptions {
    /// Also speak RoCEv2 on this interface
    #[arg(long, value_name = "IFNAME")]
    netdev: Option<String>,
    /// The device's name
    #[arg(long, default_value_t)]
    name: DeviceName,
    /// The P_Key table, such as 0xffff,0x8001,0x0002
    #[arg(long, value_name = "LIST", default_value_t)]
    pkeys: PkeyTable,
    /// Seeded faults, such as drop=1%,reorder=1%,dup=1%,corrupt=0.1%,delay=2ms,seed=7
    #[arg(long, value_name = "SPEC")]
    fault: Option<FaultSpec>,
    /// Write this launch's packets as pcap, same-host traffic included
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    capture: Option<PathBuf>,
}

impl From<LaunchOptions> for Options {
    fn from(LaunchOptions { netdev, name, pkeys, fault, capture }: LaunchOptions) -> Self {
        Self { name, netdev: netdev.map(|name| name.trim().into()), pkeys, fault, capture }
    }
}

#[derive(Args)]
pub struct DriverConfig {
    /// Where libibverbs reads its driver files
    #[arg(long, value_name = "DIR", default_value = "/etc/libibverbs.d")]
    #[arg(value_hint = ValueHint::DirPath)]
    pub config_dir: PathBuf,
}
