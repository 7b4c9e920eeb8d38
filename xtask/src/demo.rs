//! `cargo xtask demo`: stock tools on the built-in device, as the present user.

use std::fs;
use std::net::TcpListener;
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use crate::packages;
use crate::shell::{Run, build_release, command, target_dir};

pub fn run() -> Result<()> {
    packages::install(&[packages::DEMO])?;
    build_release()?;
    println!("\n$ ferroce run -- ibv_devinfo");
    launch("ibv_devinfo").run()?;
    server_and_client("ibv_rc_pingpong -c -s 8 -n 10000")?;
    server_and_client("ib_write_bw -F -s 1048576 -n 2000 --report_gbits")?;
    println!("\nRun your own program with: {} run -- PROGRAM", ferroce());
    Ok(())
}

fn ferroce() -> String {
    target_dir().join("release/ferroce").display().to_string()
}

fn launch(words: &str) -> Command {
    let mut launch = command("timeout", "--foreground 60");
    launch.arg(ferroce()).args(["run", "--"]).args(words.split(' '));
    launch
}

fn server_and_client(tool: &str) -> Result<()> {
    println!("\n$ ferroce run -- {tool} &\n$ ferroce run -- {tool} localhost");
    let port = TcpListener::bind("127.0.0.1:0")?.local_addr()?.port();
    let mut server = launch(&format!("{tool} -p {port}")).stdout(Stdio::null()).spawn()?;
    while !is_listening(port) {
        ensure!(server.try_wait()?.is_none(), "the server ended before it listened");
        std::thread::sleep(Duration::from_millis(20));
    }
    let client = launch(&format!("{tool} -p {port} 127.0.0.1")).run();
    if client.is_err() {
        let pid = rustix::process::Pid::from_child(&server);
        rustix::process::kill_process(pid, rustix::process::Signal::TERM)?;
    }
    let server = server.wait().context("cannot wait for the server")?;
    client?;
    ensure!(server.success(), "the server failed ({server})");
    Ok(())
}

/// A trial connection would be taken for the client.
fn is_listening(port: u16) -> bool {
    let tables =
        ["/proc/net/tcp", "/proc/net/tcp6"].map(|it| fs::read_to_string(it).unwrap_or_default());
    tables
        .concat()
        .lines()
        .any(|line| line.contains(&format!(":{port:04X} ")) && line.contains(":0000 0A "))
}
