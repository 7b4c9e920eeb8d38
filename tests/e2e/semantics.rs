//! The built-in device behaves as programs expect of hardware.

use ferroce_tests::{Host, compile};

fn check(name: &str) {
    Host::new().ferroce(&compile(&format!("semantics/{name}"))).cases_pass();
}

#[test]
fn errors() {
    check("errors");
}

#[test]
fn data() {
    check("data");
}

#[test]
fn revocation() {
    check("revocation");
}

#[test]
fn events() {
    check("events");
}

#[test]
fn datagrams() {
    check("datagrams");
}

#[test]
fn sleeping_target() {
    check("sleeping_target");
}

#[test]
fn sharing() {
    check("sharing");
}
