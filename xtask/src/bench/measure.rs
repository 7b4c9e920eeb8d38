//! Taking one figure from one program.

use ferroce_tests::{Command, Guest, Host, Kernel, Link, Output, Process, Ready, compile, pair};

use super::row::Unit;

/// Where the two ends run, and on what.
#[derive(Clone, Copy)]
pub enum Place {
    /// The built-in device on one host. The words are a restriction of `bench/restrict.c`, or none.
    Host(&'static str),
    Wire(Wire),
    Guest(Kernel, Provider),
}

#[derive(Clone, Copy)]
pub struct Wire {
    pub mtu: u32,
    pub offloads: bool,
    pub loss_percent: u32,
    pub restriction: &'static str,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Provider {
    BuiltIn,
    FerroceOnRxe,
    C,
}

#[derive(Clone)]
pub enum Probe {
    /// A perftest program with its options, and the message size.
    Perftest(Place, String, u64),
    /// `ucx_perftest` over these transports, which are ferroce's if they are verbs.
    Ucx(&'static str, u64),
    /// `fi_pingpong` with this provider.
    Libfabric(&'static str, u64),
    /// `bench/mpi_pingpong.c` with these options of `mpirun`.
    Mpi(&'static str, u64),
    /// Busy-polled UDP ping-pong, by sockperf.
    Udp(Place),
    /// One TCP stream, by iperf3.
    Tcp(Place),
    /// `bench/stream.c` with these settings, and the message size.
    Stream(String, u64),
    /// One measurement of `bench/costs.c`.
    Cost(&'static str),
    /// Instructions per request in one function of `bench/instructions.c`.
    Instructions(Provider, &'static str),
    /// The mean round trip of four pairs that share two cores.
    Crowd,
    /// Milliseconds that a shell command takes.
    Shell(String),
}

/// Keeps the guest between measurements, as figures compare only within one boot.
pub struct Bed {
    guest: Option<(Kernel, Guest)>,
    /// What each probe's usual amount of work is divided by.
    haste: u64,
}

impl Bed {
    pub fn new(quick: bool) -> Self {
        Self { guest: None, haste: if quick { 20 } else { 1 } }
    }

    pub fn measure(&mut self, probe: &Probe, unit: Unit) -> f64 {
        let in_guest =
            matches!(probe, Probe::Perftest(Place::Guest(..), ..) | Probe::Instructions(..));
        if !in_guest {
            self.guest = None;
        }
        match probe {
            Probe::Perftest(place, tool, size) => self.perftest(*place, tool, *size, unit),
            Probe::Ucx(transports, size) => self.ucx(transports, *size, unit),
            Probe::Libfabric(provider, size) => self.libfabric(provider, *size),
            Probe::Mpi(options, size) => self.mpi(options, *size),
            Probe::Udp(place) => self.udp(*place),
            Probe::Tcp(place) => self.tcp(*place),
            Probe::Stream(settings, size) => {
                let seconds = 0.5 / self.haste as f64;
                let settings = format!("{settings} size={size} seconds={seconds}");
                in_unit(figure_of("stream", &settings), *size, unit)
            }
            Probe::Cost(name) => figure_of("costs", name),
            Probe::Instructions(provider, function) => self.instructions(*provider, function),
            Probe::Crowd => self.crowd(),
            Probe::Shell(words) => self.shell(words),
        }
    }

    /// Enough messages for a few tenths of a second, at `gigabytes` a second or `most` in all.
    fn iterations(&self, size: u64, gigabytes: f64, most: u64) -> u64 {
        (((gigabytes * 3e8) as u64 / size).min(most) / self.haste).max(10)
    }

    fn hosts(&mut self, place: Place) -> [Host; 2] {
        let host = match place {
            Place::Host(_) => Host::new(),
            Place::Guest(kernel, _) => Host::clone(self.guest(kernel)),
            Place::Wire(wire) => {
                let hosts = Link { mtu: wire.mtu, ipv6: false }.hosts();
                for host in &hosts {
                    if !wire.offloads {
                        host.disable_offloads();
                    }
                    if wire.loss_percent > 0 {
                        host.drop_incoming(wire.loss_percent);
                    }
                }
                return hosts;
            }
        };
        [host.clone(), host]
    }

    fn guest(&mut self, kernel: Kernel) -> &Guest {
        self.guest.take_if(|(running, _)| *running != kernel);
        &self.guest.get_or_insert_with(|| (kernel, Guest::boot(kernel))).1
    }

    /// Runs `measure` with a way to start verbs programs at `place`.
    fn with_device<T>(
        &mut self,
        place: Place,
        measure: impl FnOnce(&[Host; 2], &dyn Fn(&Host, &str) -> Command) -> T,
    ) -> T {
        let hosts = self.hosts(place);
        match place {
            Place::Host("")
            | Place::Wire(Wire { restriction: "", .. })
            | Place::Guest(_, Provider::BuiltIn) => measure(&hosts, &Host::ferroce),
            Place::Host(restriction) | Place::Wire(Wire { restriction, .. }) => {
                let restrict = compile("bench/restrict");
                measure(&hosts, &|host, words| {
                    host.ferroce(&format!("{restrict} {restriction} {words}"))
                })
            }
            Place::Guest(kernel, Provider::FerroceOnRxe) => {
                let guest = self.guest(kernel);
                measure(&hosts, &|_, words| guest.on_rxe(words))
            }
            Place::Guest(kernel, Provider::C) => {
                // Taken out, so that a failure cannot leave the C provider in place for later rows.
                self.guest(kernel);
                let (kernel, guest) = self.guest.take().expect("just booted");
                guest.restore_c_provider();
                let result = measure(&hosts, &Host::program);
                guest.remove_c_provider();
                self.guest = Some((kernel, guest));
                result
            }
        }
    }

    fn perftest(&mut self, place: Place, tool: &str, size: u64, unit: Unit) -> f64 {
        let is_latency = unit == Unit::Microseconds;
        let sleeps = tool.contains(" -e") || tool.starts_with("ib_write_lat");
        let (gigabytes, most) = match place {
            Place::Host(_) if !is_latency => (20.0, if sleeps { 200_000 } else { 4_000_000 }),
            Place::Host(_) => (
                5.0,
                if sleeps || tool.contains("read") || tool.contains("atomic") {
                    20_000
                } else {
                    300_000
                },
            ),
            Place::Wire(wire) => (if wire.loss_percent > 0 { 0.5 } else { 5.0 }, 50_000),
            Place::Guest(..) => (0.3, if is_latency { 3000 } else { 20_000 }),
        };
        // perftest wants a multiple of the list length.
        let iterations = self.iterations(size, gigabytes, most).next_multiple_of(16);
        let on_rxe = matches!(place, Place::Guest(_, provider) if provider != Provider::BuiltIn);
        let gid = if on_rxe { Guest::GID } else { 0 };
        let size_option =
            if tool.contains("atomic") { String::new() } else { format!("-s {size}") };
        let no_peak = if is_latency { "" } else { "-N" };
        let words = format!("{tool} {size_option} -n {iterations} -x {gid} -F {no_peak}");
        let output = self.with_device(place, |[server, client], launch| {
            let client = launch(client, &format!("{words} {}", server.address()));
            pinned_pair(launch(server, &words), Ready::VERBS_TOOL, client)
        });
        let figures = numbers_below(&output, "#bytes");
        if is_latency {
            figures[4]
        } else {
            in_unit(figures[3] * 1048576.0 / size as f64, size, unit)
        }
    }

    fn ucx(&self, transports: &str, size: u64, unit: Unit) -> f64 {
        let is_latency = unit == Unit::Microseconds;
        let count = match (transports, is_latency) {
            ("tcp", _) => self.iterations(size, 2.0, 30_000),
            (_, true) => self.iterations(size, 5.0, 300_000),
            (_, false) => self.iterations(size, 10.0, 4_000_000),
        };
        let test = if is_latency { "tag_lat" } else { "tag_bw" };
        let words = format!("ucx_perftest -t {test} -s {size} -n {count} -w {} -f -v", count / 10);
        let host = Host::new();
        let launch = if transports.contains("_v") { Host::ferroce } else { Host::program };
        let end = |peer| launch(&host, &format!("{words} {peer}")).env("UCX_TLS", transports);
        let output = pinned_pair(end(""), Ready::Tcp(13337), end("127.0.0.1"));
        let figures = numbers_below(&output, "iterations,");
        if is_latency { figures[1] } else { in_unit(figures[7], size, unit) }
    }

    fn libfabric(&self, provider: &str, size: u64) -> f64 {
        let count = self.iterations(size, 5.0, 100_000);
        let words = format!("fi_pingpong -p {provider} -S {size} -I {count}");
        let host = Host::new();
        let launch = if provider.contains("verbs") { Host::ferroce } else { Host::program };
        let end = |peer| launch(&host, &format!("{words} {peer}"));
        let output = pinned_pair(end(""), Ready::Tcp(47592), end(host.address()));
        let figures = numbers_below(&output, "usec/xfer");
        figures[figures.len() - 2]
    }

    fn mpi(&self, options: &str, size: u64) -> f64 {
        let (program, count) = (compile("bench/mpi_pingpong"), self.iterations(size, 5.0, 100_000));
        let words = format!(
            "mpirun -n 2 --use-hwthread-cpus --bind-to hwthread {options} {program} {size} {count}"
        );
        let launch = if options.contains("_v") { Host::ferroce } else { Host::program };
        launch(&Host::new(), &words).env("HOME", "/tmp").succeeds().number_after("figure")
    }

    fn udp(&mut self, place: Place) -> f64 {
        let [server, client] = self.hosts(place);
        let options = format!("-i {} --nonblocked", server.address());
        let mut server = server.program(&format!("sockperf server {options}")).pin("0").spawn();
        server.wait_ready(Ready::Script("ss -lun | grep -q :11111"));
        let client = client.program(&format!("sockperf ping-pong {options} -m 14 -t 1")).pin("1");
        client.succeeds().number_after("percentile 50.000")
    }

    fn tcp(&mut self, place: Place) -> f64 {
        let [server, client] = self.hosts(place);
        let words = format!("iperf3 -c {} -C cubic -t 1 -J", server.address());
        // Only root may choose a congestion control that the system does not list as allowed.
        let (server, client) =
            (server.program("iperf3 -s -1").as_root(), client.program(&words).as_root());
        let mut output = pinned_pair(server, Ready::Tcp(5201), client);
        output.stdout = output.stdout.split("sum_received").last().unwrap_or_default().to_owned();
        output.number_after("bits_per_second") / 8e9
    }

    fn instructions(&mut self, provider: Provider, function: &str) -> f64 {
        let words = format!(
            "valgrind --tool=callgrind --callgrind-out-file=/dev/null --log-fd=1 \
             --toggle-collect=counted_{function} {}",
            compile("bench/instructions")
        );
        let place = Place::Guest(Kernel::V6_12, provider);
        let output = self.with_device(place, |[host, _], launch| launch(host, &words).succeeds());
        output.number_after("Collected") / output.number_after("figure")
    }

    fn crowd(&self) -> f64 {
        let host = Host::new();
        let ports = [18515, 18516, 18517, 18518];
        let start = |port, peer| {
            let words = format!("ibv_rc_pingpong -s 8 -n {} -p {port} {peer}", 40_000 / self.haste);
            host.ferroce(&words).pin("0,1").spawn()
        };
        let _servers = ports.map(|port| {
            let mut server = start(port, "");
            server.wait_ready(Ready::Tcp(port));
            server
        });
        let clients = Process::all_succeed(ports.map(|port| start(port, "127.0.0.1")));
        let round_trips =
            clients.map(|it| *numbers_below(&it, "Mbit/sec").last().expect("not empty"));
        round_trips.iter().sum::<f64>() / ports.len() as f64
    }

    fn shell(&self, words: &str) -> f64 {
        let script = format!(
            "start=${{EPOCHREALTIME/.}} runs=0
             until (( ${{EPOCHREALTIME/.}} - start > {microseconds} )); do
                 {words} > /dev/null || exit; (( ++runs ))
             done
             echo figure $(( (${{EPOCHREALTIME/.}} - start) / runs ))",
            microseconds = 500_000 / self.haste
        );
        Host::new().sh(&script).pin("0").succeeds().number_after("figure") / 1e3
    }
}

fn pinned_pair(server: Command, ready: Ready, client: Command) -> Output {
    let [_, client] = pair(server.pin("0"), ready, client.pin("1"));
    client
}

/// Runs a program of `tests/cases/bench`, which pins its own processes.
fn figure_of(program: &str, arguments: &str) -> f64 {
    let words = format!("{} {arguments}", compile(&format!("bench/{program}")));
    Host::new().ferroce(&words).succeeds().number_after("figure")
}

fn in_unit(messages_per_second: f64, size: u64, unit: Unit) -> f64 {
    match unit {
        Unit::GigabytesPerSecond => messages_per_second * size as f64 / 1e9,
        _ => messages_per_second / 1e6,
    }
}

/// The numbers on the first line that has any below the line with `heading`.
fn numbers_below(output: &Output, heading: &str) -> Vec<f64> {
    let numbers = |line: &str| -> Vec<f64> {
        line.split([' ', '\t', ',']).filter_map(|word| word.parse().ok()).collect()
    };
    let below = output.stdout.lines().skip_while(|line| !line.contains(heading)).skip(1);
    let found = below.map(numbers).find(|numbers| numbers.len() > 1);
    found.unwrap_or_else(|| panic!("no figures below {heading:?} in:\n{output}"))
}
