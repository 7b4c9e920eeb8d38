//! Takes packets from a socket of the [`Group`](super::Group), and checks them.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use libc::{IPPROTO_IP, IPPROTO_IPV6, IPPROTO_UDP, c_int};
use rustix::net::{AddressFamily, sockopt};
use wire::{Envelope, Header, ICRC_LEN, Icrc, IcrcCache, Path};
use zerocopy::FromBytes;

use super::socket::{self, Control};
use crate::counters::DropReason;
use crate::sys::Descriptor;

/// No datagram is longer, however many packets the kernel has joined in it.
const BUFFER_LEN: usize = 1 << 16;

/// A packet whose ICRC is right.
#[derive(Clone, Copy, Debug)]
pub struct Datagram<'a> {
    pub path: Path,
    pub header: Header,
    pub payload: &'a [u8],
}

pub struct Receiver {
    socket: Descriptor,
    interface: u32,
    capacity: usize,
    buffer: Box<[u8]>,
    control: Control,
    icrcs: IcrcCache,
}

impl Receiver {
    pub fn new(socket: OwnedFd, interface: u32) -> io::Result<Self> {
        report_whole_paths(socket.as_fd(), true)?;
        Ok(Self {
            capacity: sockopt::socket_recv_buffer_size(&socket)?,
            socket: Descriptor::new(socket)?,
            interface,
            buffer: vec![0; BUFFER_LEN].into(),
            control: Control::new(),
            icrcs: IcrcCache::default(),
        })
    }

    /// Whether a [`Datagram`]'s path has more than its addresses, which costs time for each one.
    pub fn report_whole_paths(&self, reports: bool) -> io::Result<()> {
        report_whole_paths(self.as_fd(), reports)
    }

    /// The kernel memory that waiting packets may take. A packet that arrives by itself costs about
    /// twice its length.
    pub fn capacity(&self) -> usize {
        self.capacity
    }

    /// Makes one system call, hands over the packets that it brought, and returns their number.
    #[inline]
    pub fn receive(&mut self, mut take: impl FnMut(Result<Datagram<'_>, DropReason>)) -> usize {
        let received = socket::receive(self.socket.as_fd(), &mut self.buffer, &mut self.control);
        let Ok((length, source, source_port)) = received else { return 0 };
        if length == 0 {
            take(Err(DropReason::Malformed));
            return 1;
        }
        let (path, segment_len) = describe(source, &self.control);
        let mut envelope = Envelope { path, source_port, packet_len: segment_len.min(length) };
        let mut icrc = self.icrcs.get(&envelope);
        let mut count = 0;
        for packet in self.buffer[..length].chunks_mut(envelope.packet_len) {
            if packet.len() != envelope.packet_len {
                envelope.packet_len = packet.len();
                icrc = self.icrcs.get(&envelope);
            }
            take(check(path, icrc, count as u16, packet));
            count += 1;
        }
        count
    }

    pub fn join(&self, gid: Ipv6Addr) -> io::Result<()> {
        match set_membership(self.as_fd(), self.interface, gid, true) {
            Err(already) if already.kind() == io::ErrorKind::AddrInUse => Ok(()),
            other => other,
        }
    }

    pub fn leave(&self, gid: Ipv6Addr) -> io::Result<()> {
        set_membership(self.as_fd(), self.interface, gid, false)
    }
}

impl AsFd for Receiver {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

#[inline]
fn check(path: Path, icrc: Icrc, id: u16, packet: &mut [u8]) -> Result<Datagram<'_>, DropReason> {
    if !Icrc::fits(packet.len()) {
        return Err(DropReason::Malformed);
    }
    if !icrc.verify(packet, id) {
        return Err(DropReason::BadIcrc);
    }
    let (header, payload) =
        Header::parse(&packet[..packet.len() - ICRC_LEN]).map_err(|_| DropReason::Malformed)?;
    Ok(Datagram { path, header, payload })
}

/// Asks for the control messages that every packet needs.
pub(super) fn prepare(socket: BorrowedFd<'_>, dual_stack: bool) -> io::Result<()> {
    if let Err(error) = socket::set(socket, (IPPROTO_UDP, libc::UDP_GRO), 1) {
        tracing::debug!("receiving without GRO: {error}");
    }
    match dual_stack {
        true => socket::set(socket, (IPPROTO_IPV6, libc::IPV6_RECVPKTINFO), 1),
        false => socket::set(socket, (IPPROTO_IP, libc::IP_PKTINFO), 1),
    }
}

fn report_whole_paths(socket: BorrowedFd<'_>, reports: bool) -> io::Result<()> {
    let ipv4 = [libc::IP_RECVTOS, libc::IP_RECVTTL].map(|name| (IPPROTO_IP, name));
    let ipv6 = [libc::IPV6_RECVHOPLIMIT, libc::IPV6_FLOWINFO].map(|name| (IPPROTO_IPV6, name));
    let dual_stack = sockopt::socket_domain(socket)? == AddressFamily::INET6;
    let mut names = ipv4.into_iter().chain(ipv6.into_iter().filter(|_| dual_stack));
    names.try_for_each(|name| socket::set(socket, name, c_int::from(reports)))
}

/// The path that a datagram came by, and the length of each packet in it but the last.
#[inline]
fn describe(source: Ipv6Addr, control: &Control) -> (Path, usize) {
    let mut path = Path::new(source, Ipv6Addr::UNSPECIFIED);
    let mut segment_len = usize::MAX;
    for (name, value) in control.messages() {
        let number = || c_int::read_from_bytes(value).unwrap_or_default();
        match name {
            (IPPROTO_UDP, libc::UDP_GRO) if number() > 0 => segment_len = number() as usize,
            (IPPROTO_IPV6, libc::IPV6_PKTINFO) => {
                path.destination = value.first_chunk().map_or(path.destination, |&gid| gid.into());
            }
            (IPPROTO_IP, libc::IP_PKTINFO) => {
                let mapped = |&address: &[u8; 4]| Ipv4Addr::from(address).to_ipv6_mapped();
                path.destination = value.last_chunk().map_or(path.destination, mapped);
            }
            (IPPROTO_IP, libc::IP_TTL) | (IPPROTO_IPV6, libc::IPV6_HOPLIMIT) => {
                path.hop_limit = number() as u8;
            }
            (IPPROTO_IP, libc::IP_TOS) => path.traffic_class = value.first().map_or(0, |&tos| tos),
            (IPPROTO_IPV6, libc::IPV6_FLOWINFO) => {
                let flow = u32::from_be(number() as u32);
                (path.traffic_class, path.flow_label) = ((flow >> 20) as u8, flow & 0xf_ffff);
            }
            _ => {}
        }
    }
    (path, segment_len)
}

pub(super) fn set_membership(
    socket: BorrowedFd<'_>,
    interface: u32,
    gid: Ipv6Addr,
    member: bool,
) -> io::Result<()> {
    use sockopt::{set_ip_add_membership_with_ifindex, set_ip_drop_membership_with_ifindex};
    let (any, index) = (&Ipv4Addr::UNSPECIFIED, interface as _);
    Ok(match (gid.to_canonical(), member) {
        (IpAddr::V4(group), true) => set_ip_add_membership_with_ifindex(socket, &group, any, index),
        (IpAddr::V4(group), false) => {
            set_ip_drop_membership_with_ifindex(socket, &group, any, index)
        }
        (IpAddr::V6(group), true) => sockopt::set_ipv6_add_membership(socket, &group, interface),
        (IpAddr::V6(group), false) => sockopt::set_ipv6_drop_membership(socket, &group, interface),
    }?)
}
