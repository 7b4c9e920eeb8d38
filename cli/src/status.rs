//! `status`: the agent's survey, as tables or JSON.

use std::io::{self, Write};

use anyhow::{Context, Result};
use device::agent::{self, Listener, ProcessStatus, Status};
use device::counters::{Counter, DropReason, Totals};
use device::status::{Depth, PeerReport, QpReport};
use serde_json::{Map, Value, json};

pub fn write(as_json: bool, out: &mut impl Write) -> Result<()> {
    match agent::status().context("cannot ask the agent")? {
        status if as_json => writeln!(out, "{:#}", status_json(status.as_ref()))?,
        Some(status) => write_tables(&status, out)?,
        None => {
            writeln!(out, "No program of this user has the device open in this network namespace.")?
        }
    }
    Ok(())
}

fn counts(totals: &Totals) -> impl Iterator<Item = (&'static str, u64)> {
    Counter::ALL.into_iter().map(|(counter, name)| (name, totals.get(counter)))
}

fn drops(totals: &Totals) -> impl Iterator<Item = (&'static str, u64)> {
    DropReason::ALL.into_iter().map(|(reason, name)| (name, totals.dropped(reason)))
}

fn qps(process: &ProcessStatus) -> impl Iterator<Item = &QpReport> {
    process.report.iter().flat_map(|report| &report.qps)
}

fn status_json(status: Option<&Status>) -> Value {
    let totals = status.map(|status| status.counters).unwrap_or_default();
    let processes = status.iter().flat_map(|status| &status.processes);
    json!({
        "agent_pid": status.map(|status| status.agent_pid),
        "processes": processes.map(process_json).collect::<Value>(),
        "counters": object(counts(&totals)),
        "drops": object(drops(&totals)),
    })
}

fn process_json(process: &ProcessStatus) -> Value {
    json!({
        "pid": process.pid,
        "command": process.command,
        "device": process.device,
        "netdev": process.netdev,
        "responding": process.report.is_some(),
        "qps": qps(process).collect::<Vec<_>>(),
        "listeners": process.listeners,
        "counters": object(counts(&process.counters)),
        "drops": object(drops(&process.counters)),
    })
}

fn object(numbers: impl Iterator<Item = (&'static str, u64)>) -> Map<String, Value> {
    numbers.map(|(name, number)| (name.into(), number.into())).collect()
}

fn write_tables(status: &Status, out: &mut impl Write) -> io::Result<()> {
    writeln!(out, "Agent: pid {}", status.agent_pid)?;
    let heading = ["PID", "COMMAND", "DEVICE", "NETDEV", "QPS", "SENT", "RECEIVED", "DROPPED"];
    write_table(out, heading, status.processes.iter().map(process_row))?;

    let heading = ["PID", "QP", "TYPE", "STATE", "P_KEY", "SENDS", "RECEIVES", "PEER"];
    let rows =
        status.processes.iter().flat_map(|process| qps(process).map(|qp| qp_row(process.pid, qp)));
    write_table(out, heading, rows)?;

    let rows = status.processes.iter().flat_map(|process| {
        let row = |it: &Listener| {
            [process.pid.to_string(), it.port_space.clone(), it.address.to_string()]
        };
        process.listeners.iter().map(row)
    });
    write_table(out, ["PID", "PORT SPACE", "LISTENING ON"], rows)?;

    let row = |(name, number): (&str, u64)| [name.into(), number.to_string()];
    write_table(out, ["COUNTER", "TOTAL"], counts(&status.counters).map(row))?;
    write_table(
        out,
        ["DROPPED", "PACKETS"],
        drops(&status.counters).filter(|drop| drop.1 > 0).map(row),
    )
}

fn process_row(process: &ProcessStatus) -> [String; 8] {
    [
        process.pid.to_string(),
        process.command.clone(),
        process.device.clone(),
        process.netdev.clone().unwrap_or("-".into()),
        process.report.as_ref().map_or("no answer".into(), |report| report.qps.len().to_string()),
        process.counters.get(Counter::PacketsSent).to_string(),
        process.counters.get(Counter::PacketsReceived).to_string(),
        drops(&process.counters).map(|(_, number)| number).sum::<u64>().to_string(),
    ]
}

fn qp_row(pid: u32, qp: &QpReport) -> [String; 8] {
    let depth = |depth: Depth| format!("{}/{}", depth.used, depth.capacity);
    let peer = |peer: &PeerReport| {
        let link = if peer.same_host { "shared memory" } else { "wire" };
        format!("{:#08x} at {} ({link})", peer.qpn, peer.gid.to_canonical())
    };
    [
        pid.to_string(),
        format!("{:#08x}", qp.number),
        qp.kind.clone(),
        qp.state.clone(),
        format!("{:#06x}", qp.pkey),
        depth(qp.send_queue),
        depth(qp.receive_queue),
        qp.peer.as_ref().map_or("-".into(), peer),
    ]
}

/// Writes nothing if there is no row.
fn write_table<const N: usize>(
    out: &mut impl Write,
    heading: [&str; N],
    rows: impl Iterator<Item = [String; N]>,
) -> io::Result<()> {
    // A process chooses its own name, which must not steer the terminal.
    let printable = |cell: String| cell.replace(char::is_control, "?");
    let rows: Vec<_> =
        [heading.map(String::from)].into_iter().chain(rows.map(|row| row.map(printable))).collect();
    if rows.len() == 1 {
        return Ok(());
    }
    let widths: [usize; N] = std::array::from_fn(|column| {
        rows.iter().map(|row| row[column].chars().count()).fold(0, usize::max)
    });
    writeln!(out)?;
    for row in &rows {
        let cells: Vec<_> =
            row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}")).collect();
        writeln!(out, "{}", cells.join("  ").trim_end())?;
    }
    Ok(())
}
