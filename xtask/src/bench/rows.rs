//! What is compared with what, and the goal of each comparison.

use ferroce_tests::Kernel;

use super::measure::{Place, Probe, Provider, Wire};
use super::row::Goal::{Parity, Ratio, Under};
use super::row::Row;
use super::row::Unit::{self, *};
use super::table::size_label;

const KIB: u64 = 1 << 10;
const MIB: u64 = 1 << 20;
const HOST: Place = Place::Host("");
const JUMBO: Wire = Wire { mtu: 9000, offloads: true, loss_percent: 0, restriction: "" };
const UCX: &str = "UCX shared memory";
/// Mostly odd, and just past the places where a path may change.
const WIDE_SIZES: [u64; 7] = [1, 63, 1001, 4 * KIB + 1, 64 * KIB + 1, MIB + 1, 64 * MIB];

pub fn all() -> Vec<Row> {
    [host(), wire(), scale(), guest(), kernel(), wide(), plot()].into_iter().flatten().collect()
}

/// A row that runs `tool`, in the unit that suits it.
fn perftest(name: &str, place: Place, tool: &str, size: u64) -> Row {
    let unit = if tool.contains("_lat") { Microseconds } else { rate_unit(size) };
    let what = format!("`{tool} -s {size}`");
    Row::new(name, what, unit, Probe::Perftest(place, tool.into(), size))
}

fn rate_unit(size: u64) -> Unit {
    if size < KIB { MillionPerSecond } else { GigabytesPerSecond }
}

fn host() -> Vec<Row> {
    let beside_ucx = |name: &str, tool: &str, size, bound| {
        let row = perftest(&format!("host/{name}/{}", size_label(size)), HOST, tool, size);
        row.beside(UCX, Probe::Ucx("shm", size)).goal(Ratio(bound))
    };
    let mut rows = vec![
        beside_ucx("send-lat", "ib_send_lat", 8, 1.5),
        beside_ucx("send-rate", "ib_send_bw -l 16 -Q 16", 8, 1.0),
        beside_ucx("send-lat", "ib_send_lat", 64 * KIB, 0.5),
    ];
    for operation in ["send", "write", "read"] {
        let (name, tool) = (format!("{operation}-bw"), format!("ib_{operation}_bw"));
        rows.extend([64 * KIB, MIB].map(|size| beside_ucx(&name, &tool, size, 2.0)));
    }
    let write = perftest("host/write-lat/8B", HOST, "ib_write_lat", 8);
    rows.push(write.beside("busy-polled UDP", Probe::Udp(HOST)).goal(Ratio(0.75)));
    rows
}

fn wire() -> Vec<Row> {
    let place = Place::Wire(JUMBO);
    let bandwidth = perftest("wire/write-bw/1MiB", place, "ib_write_bw", MIB);
    let latency = perftest("wire/send-lat/8B", place, "ib_send_lat", 8);
    vec![
        bandwidth.beside("TCP (cubic)", Probe::Tcp(place)).goal(Ratio(0.75)),
        latency.beside("busy-polled UDP", Probe::Udp(place)).goal(Ratio(1.4)),
    ]
}

fn beside_c_provider(name: &str, kernel: Kernel, ours: Provider, tool: &str, size: u64) -> Row {
    let peer = Probe::Perftest(Place::Guest(kernel, Provider::C), tool.into(), size);
    perftest(name, Place::Guest(kernel, ours), tool, size).beside("rxe, C provider", peer)
}

fn guest() -> Vec<Row> {
    let row =
        |name, tool, size| beside_c_provider(name, Kernel::V6_1, Provider::BuiltIn, tool, size);
    vec![
        row("guest/send-lat/8B", "ib_send_lat", 8).goal(Ratio(0.25)),
        row("guest/write-bw/64KiB", "ib_write_bw", 64 * KIB).goal(Ratio(8.0)),
    ]
}

fn kernel() -> Vec<Row> {
    let mut rows = Vec::new();
    for operation in ["send", "write", "read", "atomic"] {
        for (kind, size) in [("lat", 8), ("bw", if operation == "atomic" { 8 } else { 64 * KIB })] {
            let (name, tool) =
                (format!("kernel/{operation}-{kind}"), format!("ib_{operation}_{kind}"));
            let row = beside_c_provider(&name, Kernel::V6_1, Provider::FerroceOnRxe, &tool, size);
            rows.push(row.goal(Parity));
        }
    }
    for function in ["post_send", "builders", "post_recv", "poll_cq", "extended_poll"] {
        let count = |provider| Probe::Instructions(provider, function);
        let name = format!("kernel/instructions/{function}");
        let row = Row::new(
            name,
            "callgrind, per request",
            Cost("instructions"),
            count(Provider::FerroceOnRxe),
        );
        rows.push(row.beside("C provider", count(Provider::C)).goal(Ratio(1.0)));
    }
    rows
}

fn scale() -> Vec<Row> {
    let stream = |settings: &str| Probe::Stream(settings.into(), 8);
    let rate = |name, what, settings| Row::new(name, what, MillionPerSecond, stream(settings));
    let cost = |name, what, unit| Row::new(format!("scale/{name}"), what, unit, Probe::Cost(name));
    let bystander = "sh -c 'dd if=/dev/zero bs=1 count=200000 status=none; find /usr/include'";
    let timed = |launcher, words| Probe::Shell(format!("{launcher} {words}"));
    vec![
        rate("scale/active-qps", "8 B WRITEs over 4,096 QPs", "qps=4096")
            .beside("one QP", stream(""))
            .goal(Ratio(0.5)),
        rate("scale/idle-qps", "8 B WRITEs beside 4,096 idle QPs", "idle=4096")
            .beside("none idle", stream(""))
            .goal(Parity),
        rate("scale/threads", "8 B WRITEs per thread, two threads", "loopback=1 threads=2")
            .beside("two processes", stream("loopback=1 processes=2"))
            .goal(Parity),
        Row::new(
            "scale/crowd",
            "round trip, 8 busy processes on 2 cores",
            Microseconds,
            Probe::Crowd,
        )
        .goal(Under(100.0)),
        cost("qp-heap", "heap per idle QP, beyond its rings", Cost("KiB")).goal(Under(4.0)),
        cost("peer-mapped", "shared memory mapped per peer", Cost("MiB")).goal(Under(4.0)),
        cost("peer-touched", "of that, resident after one message", Cost("KiB")),
        cost("idle-cpu", "an idle, connected device", Cost("% of a core")).goal(Under(0.1)),
        Row::new(
            "scale/launch",
            "`ferroce run -- true`",
            Cost("ms"),
            timed("ferroce run --", "true"),
        )
        .beside("`env true`", timed("env", "true"))
        .goal(Under(10.0)),
        Row::new(
            "scale/bystander",
            "`dd bs=1` and `find` in a launch",
            Cost("ms"),
            timed("ferroce run --", bystander),
        )
        .beside("no launch", timed("env", bystander))
        .goal(Parity),
        cost("reg-mr", "register and deregister 64 KiB", ThousandPerSecond),
        cost("create-qp", "create, connect and destroy a QP", ThousandPerSecond),
        cost("cm-connect", "rdma_cm connect and disconnect", ThousandPerSecond),
    ]
}

/// Every other path at every size, beside the plain one, to show cliffs.
fn wide() -> Vec<Row> {
    [wide_perftest, wide_stream, wide_middleware].iter().flat_map(|rows| rows()).collect()
}

fn wide_perftest() -> Vec<Row> {
    let wire = |wire| (Place::Wire(wire), Place::Wire(JUMBO));
    let host = (HOST, HOST);
    let any = u64::MAX;
    let variants = [
        ("events", host, "ib_send_lat -e", "ib_send_lat", any),
        ("uc", host, "ib_send_lat -c UC", "ib_send_lat", any),
        ("uc-bw", host, "ib_write_bw -c UC", "ib_write_bw", any),
        ("ud", host, "ib_send_lat -c UD", "ib_send_lat", KIB),
        ("srq", host, "ib_send_bw --use-srq", "ib_send_bw", any),
        ("xrc", host, "ib_send_bw -c XRC", "ib_send_bw", any),
        ("xrc-lat", host, "ib_send_lat -c XRC", "ib_send_lat", any),
        ("read-lat", host, "ib_read_lat", "ib_send_lat", any),
        ("write-lat", host, "ib_write_lat", "ib_send_lat", any),
        ("both-ways", host, "ib_send_bw -b", "ib_send_bw", any),
        (
            "no-direct",
            (Place::Host("no-direct-placement"), HOST),
            "ib_write_lat",
            "ib_write_lat",
            any,
        ),
        ("mtu-1500", wire(Wire { mtu: 1500, ..JUMBO }), "ib_write_bw", "ib_write_bw", any),
        ("no-offloads", wire(Wire { offloads: false, ..JUMBO }), "ib_write_bw", "ib_write_bw", any),
        (
            "small-buffer",
            wire(Wire { restriction: "default-socket-buffer", ..JUMBO }),
            "ib_write_bw",
            "ib_write_bw",
            any,
        ),
        ("loss", wire(Wire { loss_percent: 1, ..JUMBO }), "ib_write_bw", "ib_write_bw", any),
    ];
    let atomic = perftest("wide/atomic-lat/8B", HOST, "ib_atomic_lat", 8);
    let mut rows =
        vec![atomic.beside("ib_send_lat", Probe::Perftest(HOST, "ib_send_lat".into(), 8))];
    for (name, (place, plain_place), tool, plain, largest) in variants {
        for size in WIDE_SIZES.into_iter().filter(|&size| size <= largest) {
            let row = perftest(&format!("wide/{name}/{}", size_label(size)), place, tool, size);
            rows.push(row.beside(plain, Probe::Perftest(plain_place, plain.into(), size)));
        }
    }
    rows
}

fn wide_stream() -> Vec<Row> {
    let variants = [
        ("builders", "builders=1"),
        ("extended-cq", "extended_cq=1"),
        ("sges", "sges=32"),
        ("on-demand", "on_demand=1"),
        ("dma-buf", "dma_buf=1"),
    ];
    let row = |(name, settings): (&str, &str), size| {
        let (name, what) =
            (format!("wide/{name}/{}", size_label(size)), format!("WRITEs, `{settings}`"));
        Row::new(name, what, rate_unit(size), Probe::Stream(settings.into(), size))
            .beside("plain WRITEs", Probe::Stream(String::new(), size))
    };
    variants.into_iter().flat_map(|variant| WIDE_SIZES.map(|size| row(variant, size))).collect()
}

fn wide_middleware() -> Vec<Row> {
    let verbs =
        "--mca pml ucx --mca pml_ucx_tls any --mca pml_ucx_devices any -x UCX_TLS=rc_v,ud_v,self";
    let shared = "--mca pml ob1 --mca btl self,vader";
    let mut rows = Vec::new();
    for size in [8, 4 * KIB, 64 * KIB, MIB] {
        let row = |name, what, unit, ours| {
            Row::new(format!("wide/{name}/{}", size_label(size)), what, unit, ours)
        };
        let ucx = |name, what, unit| {
            row(name, what, unit, Probe::Ucx("rc_v,ud_v", size))
                .beside(UCX, Probe::Ucx("shm", size))
        };
        rows.extend([
            ucx("ucx-lat", "`ucx_perftest -t tag_lat`", Microseconds),
            ucx("ucx-bw", "`ucx_perftest -t tag_bw`", rate_unit(size)),
            row("libfabric", "`fi_pingpong`", Microseconds, Probe::Libfabric("verbs -e msg", size))
                .beside("libfabric shm", Probe::Libfabric("shm -e rdm", size)),
            row("mpi", "MPI ping-pong over UCX", Microseconds, Probe::Mpi(verbs, size))
                .beside("Open MPI shared memory", Probe::Mpi(shared, size)),
        ]);
    }
    rows
}

fn plot() -> Vec<Row> {
    let sizes = [8, 64, 512, 4 * KIB, 16 * KIB, 64 * KIB, 256 * KIB, MIB, 8 * MIB];
    let curves =
        [("latency", "ib_send_lat", Microseconds), ("bandwidth", "ib_send_bw", GigabytesPerSecond)];
    let point = |(name, tool, unit), size| {
        let row = perftest(&format!("plot/{name}/{}", size_label(size)), HOST, tool, size);
        Row { unit, size: Some(size), ..row }
            .beside(UCX, Probe::Ucx("shm", size))
            .beside("UCX over TCP", Probe::Ucx("tcp", size))
    };
    curves.into_iter().flat_map(|curve| sizes.map(|size| point(curve, size))).collect()
}
