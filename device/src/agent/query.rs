//! Questions that need no session, and start no agent.

use std::io;
use std::net::SocketAddr;

use serde::{Deserialize, Serialize};

use super::connect::{call, connect};
use super::protocol::Request;
use crate::counters::Totals;
use crate::status::ProcessReport;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Status {
    /// Zero if it runs in a pid namespace that the caller cannot see.
    pub agent_pid: u32,
    pub processes: Vec<ProcessStatus>,
    /// Of the whole port, processes that have ended included.
    pub counters: Totals,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ProcessStatus {
    pub pid: u32,
    pub command: String,
    pub device: String,
    pub netdev: Option<String>,
    pub counters: Totals,
    pub listeners: Vec<Listener>,
    /// `None` if the process did not answer in time, as when it is stopped.
    pub report: Option<ProcessReport>,
}

pub fn is_running() -> bool {
    matches!(connect(), Ok(Some(_)))
}

/// A listening `rdma_cm_id`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Listener {
    /// `TCP`, `UDP`, `IB` or `IPOIB`.
    pub port_space: String,
    pub address: SocketAddr,
}

/// `None` if no agent runs.
pub fn status() -> io::Result<Option<Status>> {
    let Some((socket, agent_pid)) = connect()? else { return Ok(None) };
    Ok(Some(Status { agent_pid, ..call(&socket, &Request::Status, &[])?.0 }))
}

/// The sum over all processes since the agent started; zero if none runs.
pub fn port_counters() -> io::Result<Totals> {
    let Some((socket, _)) = connect()? else { return Ok(Totals::default()) };
    Ok(call(&socket, &Request::PortCounters, &[])?.0)
}
