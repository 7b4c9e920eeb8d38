//! Sends a lane's packets, as many to a system call as the kernel allows.

use std::io;
use std::net::{IpAddr, Ipv6Addr, SocketAddr, SocketAddrV6};
use std::os::fd::{AsFd, OwnedFd};
use std::time::Duration;

use libc::{IPPROTO_IP, IPPROTO_IPV6, IPPROTO_UDP, c_int};
use rustix::io::Errno;
use rustix::net::{AddressFamily, sockopt};
use wire::{Envelope, Header, Icrc, IcrcCache, Path, UDP_PORT};

use super::batch::{Batch, MAX_SEGMENTS};
use super::socket::{self, Control};
use crate::sys::Descriptor;

/// A receiver's GRO joins packets of one source port and hands them all to one process, so each
/// block of destination numbers has its own port. A host gives out its blocks in sequence.
const PORTS_PER_ADDRESS: usize = 64;
const SOURCE_PORTS: std::ops::RangeInclusive<u16> = 0xc000..=0xffff;
const USUAL_HOP_LIMIT: u8 = 64;
/// A slow interface holds a sender back for this long before its packets count as lost.
const SEND_WAIT: Duration = Duration::from_millis(10);
const SEGMENT: socket::Name = (IPPROTO_UDP, libc::UDP_SEGMENT);

/// Where a packet goes, and by which socket of the [`Sender`] that made this.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Route {
    outlet: Outlet,
    path: Path,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Outlet {
    /// The index in `Sender::sockets`.
    socket: u16,
    port: u16,
    /// Of unicast packets that name none. A second control message makes the kernel allocate.
    hop_limit: u8,
}

impl Route {
    #[inline]
    fn envelope(&self, packet_len: usize) -> Envelope {
        Envelope { path: self.path, source_port: self.outlet.port, packet_len }
    }
}

struct Source {
    address: Ipv6Addr,
    outlets: [Option<Outlet>; PORTS_PER_ADDRESS],
}

pub struct Sender {
    interface: u32,
    sources: Vec<Source>,
    pub(super) sockets: Vec<Descriptor>,
    batch: Batch,
    /// Of the batch.
    route: Option<Route>,
    icrcs: IcrcCache,
    max_segments: usize,
    losses: u64,
    latest_refusal: Option<i32>,
}

impl Sender {
    pub fn new(interface: u32) -> Self {
        Self {
            interface,
            sources: Vec::new(),
            sockets: Vec::new(),
            batch: Batch::new(),
            route: None,
            icrcs: IcrcCache::default(),
            max_segments: MAX_SEGMENTS,
            losses: 0,
            latest_refusal: None,
        }
    }

    /// The route to the owner of a block of QP or SRQ numbers. Cheap, once its socket is open.
    pub fn route(&mut self, path: &Path, block: u16) -> io::Result<Route> {
        if path.source.to_ipv4_mapped().is_some() != path.is_ipv4() {
            return Err(Errno::NETUNREACH.into());
        }
        let known = self.sources.iter().position(|source| source.address == path.source);
        let source = known.unwrap_or_else(|| {
            self.sources.push(Source { address: path.source, outlets: [None; _] });
            self.sources.len() - 1
        });
        // IP cannot send with no hops left, and many programs leave the field unset.
        let hop_limit = if path.hop_limit == 0 { USUAL_HOP_LIMIT } else { path.hop_limit };
        let entry = &mut self.sources[source].outlets[usize::from(block) % PORTS_PER_ADDRESS];
        let outlet = match *entry {
            Some(opened) => opened,
            None => {
                let (socket, port) = open(self.interface, path.source.to_canonical(), hop_limit)?;
                if socket::set(&socket, SEGMENT, 0).is_err() {
                    self.max_segments = 1;
                }
                self.sockets.push(Descriptor::new(socket)?);
                *entry.insert(Outlet { socket: self.sockets.len() as u16 - 1, port, hop_limit })
            }
        };
        Ok(Route { outlet, path: Path { hop_limit, ..*path } })
    }

    /// Queues a packet whose payload `fill` writes. It leaves by the next [`Self::flush`].
    #[inline]
    pub fn send<E>(
        &mut self,
        route: Route,
        header: &Header,
        payload_len: usize,
        fill: impl FnOnce(&mut [u8]) -> Result<(), E>,
    ) -> Result<(), E> {
        self.push(route, header, payload_len, fill).map(drop)
    }

    /// Like [`Self::send`], but the packet fails its ICRC.
    pub fn send_corrupted<E>(
        &mut self,
        route: Route,
        header: &Header,
        payload_len: usize,
        fill: impl FnOnce(&mut [u8]) -> Result<(), E>,
    ) -> Result<(), E> {
        // Alone, since a batch that the kernel will not segment is sealed again.
        self.flush();
        Icrc::corrupt(self.push(route, header, payload_len, fill)?);
        self.flush();
        Ok(())
    }

    #[inline]
    pub fn flush(&mut self) {
        if let (1.., Some(route)) = (self.batch.packets(), &self.route) {
            self.transmit(*route);
        }
    }

    /// How many packets the kernel has refused since the last call.
    #[inline]
    pub fn take_losses(&mut self) -> u64 {
        std::mem::take(&mut self.losses)
    }

    #[inline]
    fn push<E>(
        &mut self,
        route: Route,
        header: &Header,
        payload_len: usize,
        fill: impl FnOnce(&mut [u8]) -> Result<(), E>,
    ) -> Result<&mut [u8], E> {
        let packet_len = wire::packet_len(header.opcode, payload_len);
        let icrc = self.icrcs.get(&route.envelope(packet_len));
        let has_room = self.batch.packets() < self.max_segments && self.batch.admits(packet_len);
        if self.route != Some(route) || !has_room {
            self.flush();
        }
        self.route = Some(route);
        self.batch.push(icrc, header, payload_len, fill)
    }

    fn transmit(&mut self, route: Route) {
        let socket = &self.sockets[usize::from(route.outlet.socket)];
        let packets = self.batch.packets();
        let segment_len = (packets > 1).then_some(self.batch.segment_len() as u16);
        let mut outcome = transmit(socket, &route, self.batch.bytes(), segment_len);
        let refusal = outcome.as_ref().err().and_then(io::Error::raw_os_error);
        if packets > 1 && matches!(refusal, Some(libc::EIO | libc::EINVAL | libc::EOPNOTSUPP)) {
            let mut singly = self.batch.singly(route.envelope(0));
            outcome = singly.try_for_each(|packet| transmit(socket, &route, packet, None));
            if outcome.is_ok() {
                tracing::debug!("sending without GSO, which the kernel or the interface refuses");
                self.max_segments = 1;
            }
        }
        if let Err(error) = outcome {
            self.losses += packets as u64;
            if std::mem::replace(&mut self.latest_refusal, refusal) != refusal {
                let destination = route.path.destination.to_canonical();
                tracing::warn!("the kernel refuses packets to {destination}: {error}");
            }
        }
        self.batch.clear();
    }
}

fn transmit(
    socket: &Descriptor,
    Route { outlet, path }: &Route,
    bytes: &[u8],
    segment_len: Option<u16>,
) -> io::Result<()> {
    let (to, class, hops): (SocketAddr, _, _) = match path.destination.to_ipv4_mapped() {
        Some(to) => ((to, UDP_PORT).into(), (IPPROTO_IP, libc::IP_TOS), (IPPROTO_IP, libc::IP_TTL)),
        None => (
            SocketAddrV6::new(path.destination, UDP_PORT, path.flow_label & 0xf_ffff, 0).into(),
            (IPPROTO_IPV6, libc::IPV6_TCLASS),
            (IPPROTO_IPV6, libc::IPV6_HOPLIMIT),
        ),
    };
    let mut control = Control::new();
    if let Some(length) = segment_len {
        control.push(SEGMENT, length);
    }
    if path.traffic_class != 0 {
        control.push(class, c_int::from(path.traffic_class));
    }
    if path.hop_limit != outlet.hop_limit || to.ip().is_multicast() {
        control.push(hops, c_int::from(path.hop_limit));
    }
    socket::send(socket.as_fd(), to, bytes, &control)
}

/// The socket stays unconnected and forbids fragments: only then is the IPv4 ID known.
fn open(interface: u32, source: IpAddr, hop_limit: u8) -> io::Result<(OwnedFd, u16)> {
    // Members on this host get their multicast through shared memory.
    let (family, level, options): (_, _, &[_]) = match source {
        IpAddr::V4(_) => (
            AddressFamily::INET,
            IPPROTO_IP,
            &[
                (libc::IP_MTU_DISCOVER, libc::IP_PMTUDISC_DO),
                (libc::IP_MULTICAST_LOOP, 0),
                (libc::IP_TTL, hop_limit.into()),
            ],
        ),
        IpAddr::V6(_) => (
            AddressFamily::INET6,
            IPPROTO_IPV6,
            &[
                (libc::IPV6_MTU_DISCOVER, libc::IPV6_PMTUDISC_DO),
                (libc::IPV6_MULTICAST_LOOP, 0),
                (libc::IPV6_UNICAST_HOPS, hop_limit.into()),
                (libc::IPV6_FLOWINFO_SEND, 1),
                (libc::IPV6_AUTOFLOWLABEL, 0),
            ],
        ),
    };
    let socket = socket::open(family, interface)?;
    options.iter().try_for_each(|&(name, value)| socket::set(&socket, (level, name), value))?;
    sockopt::set_socket_timeout(&socket, sockopt::Timeout::Send, Some(SEND_WAIT))?;
    // Nobody reads it.
    sockopt::set_socket_recv_buffer_size(&socket, 0)?;
    let first = fastrand::Rng::new().usize(..SOURCE_PORTS.len());
    for port in SOURCE_PORTS.cycle().skip(first).take(SOURCE_PORTS.len()) {
        match rustix::net::bind(&socket, &SocketAddr::new(source, port)) {
            Err(Errno::ADDRINUSE) => {}
            bound => return Ok(bound.map(|()| (socket, port))?),
        }
    }
    Err(Errno::ADDRINUSE.into())
}
