//! What the built-in device offers beyond kernel rxe.

use ferroce_tests::{Command, Guest, Host, Kernel, Release, compile, long_run, reserve_cores};

fn cases(host: &Host, name: &str) -> Command {
    host.ferroce(&compile(&format!("features/{name}")))
}

#[test]
fn regions() {
    cases(&Host::new(), "regions").cases_pass();
}

#[test]
fn windows() {
    cases(&Host::new(), "windows").cases_pass();
}

#[test]
fn extensions() {
    cases(&Host::new(), "extensions").cases_pass();
}

#[test]
fn flush() {
    cases(&Host::new(), "flush").with_release(&Release::install(65)).cases_pass();
}

#[test]
fn xrc() {
    cases(&Host::new(), "xrc").cases_pass();
}

#[test]
fn resize_cq() {
    let _cores = reserve_cores();
    let seconds = if long_run() { "60" } else { "2" };
    cases(&Host::new(), "resize_cq").env("CASE_RUN_SECONDS", seconds).cases_pass();
}

#[test]
fn limits() {
    let _cores = reserve_cores();
    cases(&Host::new(), "limits").cases_pass();
}

#[test]
fn partitions() {
    cases(&Host::new(), "partitions")
        .option("--pkeys 0xffff,0x8001,0x0001,0x8002")
        .env("FERROCE_LOG", "warn")
        .cases_pass()
        .expect("P_Key");
}

#[test]
fn dma_buf_from_a_memfd() {
    cases(&Host::new(), "dma_buf").cases_pass();
}

#[test]
fn dma_buf_from_real_exporters() {
    let guest = Guest::boot(Kernel::V6_12);
    guest.configure("chmod a+rw /dev/udmabuf /dev/dma_heap/system");
    for exporter in ["udmabuf", "heap"] {
        cases(&guest, "dma_buf").env("CASE_EXPORTER", exporter).cases_pass();
    }
}
