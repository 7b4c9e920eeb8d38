//! Which destinations a launch can reach.

use std::net::Ipv6Addr;

use kernel_abi::Result;
use kernel_abi::verbs::AhAttr;

use crate::port::Port;

pub fn check_port(verb: &str, port: u8) -> Result<()> {
    if port == 1 { Ok(()) } else { Err(refused!(INVAL, "{verb}: the only port is 1, not {port}")) }
}

pub fn check_datagram(port: &Port, address: &AhAttr) -> Result<()> {
    let destination = Ipv6Addr::from(address.grh.dgid);
    let (source, _) = resolve("create_ah", port, address)?;
    if !destination.to_canonical().is_multicast() {
        check_family("create_ah", source, destination)?;
    }
    Ok(())
}

/// The source GID of a connected QP, and whether its peer is on this host.
pub fn resolve_peer(port: &Port, address: &AhAttr) -> Result<(Ipv6Addr, bool)> {
    // With no wire there is one host, so a program that addresses by LID can only mean this one.
    if address.is_global == 0 && port.netdev().is_none() {
        return Ok((port.gids()[0], true));
    }
    let destination = Ipv6Addr::from(address.grh.dgid);
    let (source, is_near) = resolve("modify_qp", port, address)?;
    if destination.to_canonical().is_multicast() {
        return Err(refused!(INVAL, "modify_qp: only UD can send to a multicast group"));
    }
    if !is_near {
        check_family("modify_qp", source, destination)?;
    }
    Ok((source, is_near))
}

fn resolve(verb: &str, port: &Port, address: &AhAttr) -> Result<(Ipv6Addr, bool)> {
    check_port(verb, address.port_num)?;
    if address.is_global == 0 {
        return Err(refused!(INVAL, "{verb}: RoCE needs a GRH: set is_global and a GID"));
    }
    let (index, destination) = (address.grh.sgid_index, Ipv6Addr::from(address.grh.dgid));
    let Some(&source) = port.gids().get(usize::from(index)) else {
        let count = port.gids().len();
        return Err(refused!(INVAL, "{verb}: sgid_index is {index}, but there are {count} GIDs"));
    };
    let (is_near, shown) = (port.is_local(destination), destination.to_canonical());
    if shown.is_unspecified() {
        return Err(refused!(NETUNREACH, "{verb}: the destination GID is zero"));
    }
    if !is_near && !shown.is_multicast() && port.netdev().is_none() {
        return Err(refused!(NETUNREACH, "{verb}: {shown} is another host, which needs --netdev"));
    }
    Ok((source, is_near))
}

fn check_family(verb: &str, source: Ipv6Addr, destination: Ipv6Addr) -> Result<()> {
    let (source, destination) = (source.to_canonical(), destination.to_canonical());
    if source.is_ipv4() != destination.is_ipv4() {
        return Err(refused!(NETUNREACH, "{verb}: source GID {source} cannot reach {destination}"));
    }
    Ok(())
}
