//! Finding the agent, or starting it, and calling it.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::{Duration, Instant};

use rustix::io::Errno;
use rustix::net::RecvFlags;
use rustix::net::sockopt::{Timeout, set_socket_timeout};
use serde::de::DeserializeOwned;

use super::protocol::{GREETING, Refusal, Request};
use super::socket::{self, Packet, is_errno};
use super::spawn::spawn_agent;

/// How long a busy machine may keep the agent from answering.
const PATIENCE: Duration = Duration::from_secs(20);

/// Returns a socket that the running agent has greeted, and that agent's pid. Calls on the socket
/// give up on a stopped agent.
pub fn connect() -> io::Result<Option<(OwnedFd, u32)>> {
    let socket = socket::open()?;
    set_timeouts(socket.as_fd(), Some(PATIENCE))?;
    let address = socket::address()?;
    match rustix::io::retry_on_intr(|| rustix::net::connect(&socket, &address)) {
        Err(Errno::CONNREFUSED) => return Ok(None),
        outcome => outcome.map_err(|errno| explain(errno.into()))?,
    }
    socket::check_peer(socket.as_fd())?;
    let greeting = match socket::receive::<String>(socket.as_fd(), RecvFlags::empty()) {
        Ok((greeting, _)) => greeting,
        // It was on its way out.
        Err(error) if is_errno(&error, Errno::CONNRESET) => return Ok(None),
        Err(error) => return Err(explain(error)),
    };
    if greeting != GREETING {
        return Err(io::Error::other(format!(
            "the running agent is {greeting:?} and this is {GREETING:?}: \
             end the programs that use it, or run in another network namespace"
        )));
    }
    let pid = socket::check_peer(socket.as_fd())?;
    Ok(Some((socket, pid)))
}

/// Like [`connect`], but starts an agent if none runs. Calls wait for as long as it lives.
pub fn connect_or_spawn() -> io::Result<OwnedFd> {
    let deadline = Instant::now() + PATIENCE;
    for attempt in 0u32.. {
        if let Some((socket, _)) = connect()? {
            set_timeouts(socket.as_fd(), None)?;
            return Ok(socket);
        }
        if Instant::now() > deadline {
            break;
        }
        std::thread::sleep(Duration::from_millis(attempt.pow(2).min(500).into()));
        spawn_agent()?;
    }
    Err(io::Error::other("the agent does not start: run `ferroce agent` to see why"))
}

fn set_timeouts(socket: BorrowedFd<'_>, limit: Option<Duration>) -> io::Result<()> {
    set_socket_timeout(socket, Timeout::Send, limit)?;
    Ok(set_socket_timeout(socket, Timeout::Recv, limit)?)
}

/// Makes one request. If the agent has gone, the error is `EIO`, as from a removed device.
pub fn call<T: DeserializeOwned>(
    socket: &impl AsFd,
    request: &Request,
    descriptors: &[BorrowedFd<'_>],
) -> io::Result<(T, Vec<OwnedFd>)> {
    Packet::new(request)?.send(socket.as_fd(), descriptors).map_err(explain)?;
    let (answer, descriptors) =
        socket::receive::<Result<T, Refusal>>(socket.as_fd(), RecvFlags::empty())
            .map_err(explain)?;
    Ok((answer?, descriptors))
}

fn explain(error: io::Error) -> io::Error {
    match Errno::from_io_error(&error) {
        Some(Errno::PIPE | Errno::CONNRESET) => Errno::IO.into(),
        Some(Errno::AGAIN) => {
            io::Error::new(io::ErrorKind::TimedOut, "the agent does not answer: is it stopped?")
        }
        _ => error,
    }
}
