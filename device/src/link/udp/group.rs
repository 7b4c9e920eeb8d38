//! The sockets that share port 4791 on one interface.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use libc::{IPPROTO_IP, IPPROTO_IPV6, IPPROTO_UDP};
use rustix::net::{AddressFamily, RecvFlags, sockopt};
use wire::UDP_PORT;

use super::{receiver, socket, steering};

const UDP_NO_CHECK6_RX: socket::Name = (IPPROTO_UDP, 102);

/// Closing a socket would renumber the others, so a slot keeps its socket and is used again.
pub struct Group {
    interface: u32,
    sockets: Vec<OwnedFd>,
    free: Vec<usize>,
}

impl Group {
    /// The slot that takes CM messages, and packets for no known QP.
    pub const AGENT: usize = 0;

    /// Takes the port on the interface. The error's text names the cause and the cure.
    pub fn bind(name: &str, interface: u32) -> io::Result<Self> {
        // Alone first: sharing with sockets that are not ours would upset the numbering.
        let bound = open(interface, false).map(drop).and_then(|()| open(interface, true));
        let socket = bound.map_err(|error| explain(name, &error))?;
        let group = Self { interface, sockets: vec![socket], free: Vec::new() };
        group
            .steer([])
            .and_then(|()| group.shadow_multicast())
            .map_err(|error| explain(name, &error))?;
        Ok(group)
    }

    /// A slot for a lane, with no packets waiting in it.
    pub fn acquire(&mut self) -> io::Result<usize> {
        if let Some(slot) = self.free.pop() {
            self.drain(slot);
            return Ok(slot);
        }
        self.sockets.push(open(self.interface, true)?);
        Ok(self.sockets.len() - 1)
    }

    /// Takes back the slot of a lane that has gone, with the multicast groups that it was still in.
    pub fn release(&mut self, slot: usize, joined: impl IntoIterator<Item = Ipv6Addr>) {
        for gid in joined {
            // The lane may have left already.
            receiver::set_membership(self.socket(slot), self.interface, gid, false).ok();
        }
        self.drain(slot);
        self.free.push(slot);
    }

    pub fn socket(&self, slot: usize) -> BorrowedFd<'_> {
        self.sockets[slot].as_fd()
    }

    /// Says, for every block of QP and SRQ numbers that a lane owns, which slot receives for it.
    pub fn steer(&self, owners: impl IntoIterator<Item = (u16, usize)>) -> io::Result<()> {
        let program = steering::program(&owners.into_iter().collect::<Vec<_>>());
        socket::attach(self.socket(Self::AGENT), libc::SO_ATTACH_REUSEPORT_CBPF, &program)
    }

    /// Recent kernels steer an IPv4 multicast packet like any other if just one socket wants it.
    /// So the agent's socket wants them all as well, and its filter throws them away.
    fn shadow_multicast(&self) -> io::Result<()> {
        let socket = self.socket(Self::AGENT);
        socket::attach(socket, libc::SO_ATTACH_FILTER, &steering::multicast_filter())?;
        socket::set(socket, (IPPROTO_IP, libc::IP_MULTICAST_ALL), 1)
    }

    fn drain(&self, slot: usize) {
        while rustix::net::recv(self.socket(slot), &mut [0; 0], RecvFlags::DONTWAIT).is_ok() {}
    }
}

/// One socket takes both IP versions, so that an empty poll is one system call.
fn open(interface: u32, shared: bool) -> io::Result<OwnedFd> {
    let (socket, any): (_, IpAddr) = match socket::open(AddressFamily::INET6, interface) {
        Err(error) if error.raw_os_error() == Some(libc::EAFNOSUPPORT) => {
            (socket::open(AddressFamily::INET, interface)?, Ipv4Addr::UNSPECIFIED.into())
        }
        socket => (socket?, Ipv6Addr::UNSPECIFIED.into()),
    };
    if any.is_ipv6() {
        sockopt::set_ipv6_v6only(&socket, false)?;
        socket::set(&socket, (IPPROTO_IPV6, libc::IPV6_MULTICAST_ALL), 0)?;
        // RoCEv2 senders leave the checksum zero even on IPv6.
        socket::set(&socket, UDP_NO_CHECK6_RX, 1)?;
    }
    socket::set(&socket, (IPPROTO_IP, libc::IP_MULTICAST_ALL), 0)?;
    receiver::prepare(socket.as_fd(), any.is_ipv6())?;
    sockopt::set_socket_reuseport(&socket, shared)?;
    rustix::net::bind(&socket, &std::net::SocketAddr::new(any, UDP_PORT))?;
    Ok(socket)
}

fn explain(name: &str, error: &io::Error) -> io::Error {
    let reason = match error.raw_os_error() {
        Some(libc::EADDRINUSE) => describe_holder(),
        Some(libc::EPERM) => "binding to an interface needs Linux 5.7 or CAP_NET_RAW".into(),
        _ => error.to_string(),
    };
    io::Error::new(error.kind(), format!("cannot use UDP port {UDP_PORT} on {name}: {reason}"))
}

/// The users who have a socket on our port in this network namespace.
pub fn port_holders() -> Vec<u32> {
    let tables = ["/proc/net/udp", "/proc/net/udp6"].map(std::fs::read_to_string);
    tables.iter().flatten().flat_map(|table| owners_of_port(table)).collect()
}

/// Who is in the way and, after a semicolon, the cure.
pub fn describe_holder() -> String {
    name_holder(&port_holders(), std::path::Path::new("/sys/module/rdma_rxe").exists())
}

/// The users whose sockets a table of /proc/net shows on our port.
fn owners_of_port(table: &str) -> impl Iterator<Item = u32> {
    table.lines().filter_map(|line| {
        let fields: Vec<_> = line.split_whitespace().collect();
        let port = u16::from_str_radix(fields.get(1)?.rsplit_once(':')?.1, 16).ok()?;
        fields.get(7)?.parse().ok().filter(|_| port == UDP_PORT)
    })
}

fn name_holder(owners: &[u32], rxe_is_loaded: bool) -> String {
    const ELSEWHERE: &str = "or run in another network namespace";
    let me = rustix::process::geteuid().as_raw();
    match owners.first() {
        Some(0) if rxe_is_loaded => format!(
            "the rdma_rxe module holds it; delete its devices (`rdma link delete NAME`) and unload \
             it (`modprobe -r rdma_rxe`), {ELSEWHERE}"
        ),
        Some(&user) if user != me => format!(
            "another user (uid {user}) holds it, and only one can; stop that user's ferroce \
             programs, {ELSEWHERE}"
        ),
        _ => format!(
            "another program holds it (`ss -ulpn sport = :{UDP_PORT}` names it); stop it, {ELSEWHERE}"
        ),
    }
}
