//! From IP addresses to GIDs and routes: binding, resolving and asking what was found.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, SocketAddrV6};

use kernel_abi::{Errno, ucm};
use socket2::{Domain, Socket, Type};
use transport::cm::Peer;
use wire::Path;

use super::identifier::{Identifier, Route, Stage};
use super::{Handle, Identifiers, Result, because, events, refusal};
use crate::agent::Request;
use crate::port::{Netdev, Port};

pub const PORT_NUMBER: u8 = 1;

impl Identifiers {
    pub(super) fn bind(&mut self, handle: Handle, mut address: SocketAddr) -> Result<()> {
        let identifier = self.get(handle)?;
        identifier.expect(&[Stage::Idle])?;
        let route = route_from(&self.port, address.ip())?;
        let bound = SocketAddr::new(address.ip().to_canonical(), address.port());
        let (space, sharing) = (identifier.space, identifier.sharing);
        let (id, port) = (self.session.ask(&Request::Bind { space, address: bound, sharing }))
            .map_err(because(address))?;
        address.set_port(port);
        self.by_agent_id.insert(id, handle);
        let identifier = self.get_mut(handle)?;
        (identifier.agent_id, identifier.source) = (Some(id), Some(address));
        (identifier.stage, identifier.route) = (Stage::Bound, route);
        Ok(())
    }

    pub(super) fn resolve_address(
        &mut self,
        handle: Handle,
        source: Option<SocketAddr>,
        mut destination: SocketAddr,
    ) -> Result<()> {
        let identifier = self.get(handle)?;
        identifier.expect(&[Stage::Idle, Stage::Bound])?;
        let any = if destination.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { ANY_IPV6 };
        let wanted = identifier.source.or(source).unwrap_or(SocketAddr::new(any, 0));
        if destination.ip().is_unspecified() {
            destination.set_ip(match wanted.ip() {
                own if !own.is_unspecified() => own,
                _ if destination.is_ipv4() => Ipv4Addr::LOCALHOST.into(),
                _ => Ipv6Addr::LOCALHOST.into(),
            });
        }
        let (source_ip, route) = route_between(&self.port, wanted.ip(), destination.ip())?;
        if identifier.stage == Stage::Idle {
            self.bind(handle, wanted)?;
        }

        let identifier = self.get_mut(handle)?;
        let source = identifier.source.get_or_insert(wanted);
        source.set_ip(source_ip);
        identifier.destination = Some(destination);
        (identifier.stage, identifier.route) = (Stage::AddressResolved, Some(route));
        identifier.raise(handle, events::plain(ucm::event::ADDR_RESOLVED, 0));
        Ok(())
    }

    pub(super) fn resolve_route(&mut self, handle: Handle) -> Result<()> {
        let identifier = self.get_mut(handle)?;
        identifier.expect(&[Stage::AddressResolved])?;
        let mut route = identifier.route()?;
        route.peer.path.traffic_class = identifier.traffic_class;
        (identifier.stage, identifier.route) = (Stage::RouteResolved, Some(route));
        identifier.raise(handle, events::plain(ucm::event::ROUTE_RESOLVED, 0));
        Ok(())
    }

    pub(super) fn query_route(&self, handle: Handle) -> Result<ucm::Route> {
        let identifier = self.get(handle)?;
        let mut answer = ucm::Route {
            src_addr: identifier.source.map(Into::into).unwrap_or_default(),
            dst_addr: identifier.destination.map(Into::into).unwrap_or_default(),
            // No index: the library finds the device by its GUID.
            ibdev_index: u32::MAX,
            ..Default::default()
        };
        if let Some(route) = &identifier.route {
            (answer.node_guid, answer.port_num) = (self.port.guid().to_be(), PORT_NUMBER);
            answer.ib_route[0] = path_record(identifier, route);
            let has_path = matches!(identifier.stage, Stage::RouteResolved | Stage::Connection);
            answer.num_paths = has_path.into();
        }
        Ok(answer)
    }
}

const ANY_IPV6: IpAddr = IpAddr::V6(Ipv6Addr::UNSPECIFIED);

fn path_record(identifier: &Identifier, route: &Route) -> ucm::PathRecord {
    const EXACTLY: u8 = 2;
    let path = route.peer.path;
    ucm::PathRecord {
        dgid: path.destination.octets(),
        sgid: path.source.octets(),
        flow_label: path.flow_label.to_be(),
        reversible: 1,
        mtu: route.mtu.into(),
        pkey: route.peer.pkey.to_be(),
        hop_limit: path.hop_limit,
        traffic_class: path.traffic_class,
        numb_path: 1,
        mtu_selector: EXACTLY,
        rate_selector: EXACTLY,
        packet_life_time_selector: EXACTLY,
        packet_life_time: identifier.ack_timeout.saturating_sub(1),
        ..Default::default()
    }
}

/// RoCEv2's mapping, which holds for multicast groups too.
pub fn gid_of(address: IpAddr) -> Ipv6Addr {
    match address {
        IpAddr::V4(address) => address.to_ipv6_mapped(),
        IpAddr::V6(address) => address,
    }
}

fn same_family(a: Ipv6Addr, b: Ipv6Addr) -> bool {
    a.to_ipv4_mapped().is_some() == b.to_ipv4_mapped().is_some()
}

/// The GID that stands for an address of this host, which may be one that the table lacks.
pub fn nearest_gid(port: &Port, gid: Ipv6Addr) -> (u8, Ipv6Addr) {
    let gids = port.gids().iter().copied().zip(0..=u8::MAX);
    let nearest = gids.min_by_key(|&(entry, _)| (entry != gid, !same_family(entry, gid)));
    nearest.map_or((0, gid), |(entry, index)| (index, entry))
}

/// A route by the launch's first P_Key.
pub fn route(
    port: &Port,
    source: Ipv6Addr,
    destination: Ipv6Addr,
    interface: Option<u32>,
) -> Route {
    let (gid_index, source) = nearest_gid(port, source);
    let peer = Peer { path: Path::new(source, destination), pkey: port.pkeys()[0], interface };
    Route { peer, gid_index, pkey_index: 0, mtu: (port.active_mtu() / 128).ilog2() as u8 }
}

/// What binding tells of the route: nothing, for a wildcard or an address off the launch's interface.
fn route_from(port: &Port, source: IpAddr) -> Result<Option<Route>> {
    if source.is_unspecified() {
        return Ok(None);
    }
    if !port.is_local(gid_of(source)) {
        return Err(refusal(
            Errno::ADDRNOTAVAIL,
            format!("{source} is not an address of this host"),
        ));
    }
    // libfabric offers other hosts the first address that binds to a device, and tries loopback first.
    let is_on_port = port.netdev().is_none() || port.gids().contains(&gid_of(source));
    Ok(is_on_port.then(|| route(port, gid_of(source), Ipv6Addr::UNSPECIFIED, None)))
}

/// Also returns the source address, which it chooses if `source` is a wildcard.
fn route_between(port: &Port, source: IpAddr, destination: IpAddr) -> Result<(IpAddr, Route)> {
    let (given, far) =
        (Some(source).filter(|source| !source.is_unspecified()), gid_of(destination));
    if given.is_some_and(|source| !same_family(gid_of(source), far)) {
        return Err(refusal(Errno::INVAL, format!("{source} and {destination} differ in family")));
    }
    if port.is_local(far) {
        let source = given.unwrap_or(destination);
        return Ok((source, route(port, gid_of(source), nearest_gid(port, far).1, None)));
    }
    if far.to_canonical().is_multicast() {
        let source = given.unwrap_or(nearest_gid(port, far).1.to_canonical());
        return Ok((source, route(port, gid_of(source), far, None)));
    }
    let netdev = port.netdev().ok_or_else(|| {
        refusal(Errno::NETUNREACH, format!("{destination} is another host, which needs --netdev"))
    })?;
    let source = match given {
        Some(source) => source,
        None => kernels_choice_of_source(netdev, far).map_err(because(destination))?,
    };
    if !port.gids().contains(&gid_of(source)) {
        let why = format!("{source}, which leads to {destination}, is not on {}", netdev.name);
        return Err(refusal(Errno::NETUNREACH, why));
    }
    Ok((source, route(port, gid_of(source), far, Some(netdev.index))))
}

/// Connecting a UDP socket consults the routing table, and sends nothing.
fn kernels_choice_of_source(netdev: &Netdev, destination: Ipv6Addr) -> io::Result<IpAddr> {
    let destination = match destination.to_ipv4_mapped() {
        Some(ipv4) => SocketAddr::from((ipv4, wire::UDP_PORT)),
        None => SocketAddrV6::new(destination, wire::UDP_PORT, 0, netdev.index).into(),
    };
    let socket = Socket::new(Domain::for_address(destination), Type::DGRAM, None)?;
    socket.bind_device(Some(netdev.name.as_bytes()))?;
    socket.connect(&destination.into())?;
    Ok(socket.local_addr()?.as_socket().ok_or(Errno::NETUNREACH)?.ip())
}
