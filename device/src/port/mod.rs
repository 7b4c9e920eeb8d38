//! The device's one port as a launch sees it: name, GUID, GIDs, P_Keys, MTU and interface.

mod netdev;
mod options;

use std::hash::{DefaultHasher, Hash, Hasher};
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::sync::Arc;

use once_cell::race::OnceBox;

pub use netdev::Netdev;
pub use options::{DEVICE_VARIABLE, DeviceName, OptionError, Options, PkeyTable};

/// The most that IPv6, UDP, the transport headers and the ICRC add to a payload.
const PACKET_OVERHEAD: u32 = 96;
const PATH_MTUS: [u32; 5] = [4096, 2048, 1024, 512, 256];

#[derive(Debug)]
pub struct Port {
    options: Options,
    netdev: Option<Netdev>,
    gids: Vec<Ipv6Addr>,
    gid_netdevs: Vec<Netdev>,
    host_addresses: Vec<Ipv6Addr>,
    active_mtu: u32,
    guid: u64,
}

#[derive(Debug, thiserror::Error)]
pub enum PortError {
    #[error(transparent)]
    Option(#[from] OptionError),
    #[error("no interface is named {0:?}; `ip -brief address` lists those that --netdev can take")]
    NoInterface(String),
    #[error("interface {0} is down; bring it up with `ip link set {0} up`")]
    Down(String),
    #[error(
        "interface {0} has no IP address; add one with `ip address add ADDRESS/PREFIX dev {0}`"
    )]
    NoAddress(String),
    #[error("the MTU of {0} is too small for RoCE; raise it with `ip link set {0} mtu 1500`")]
    SmallMtu(String),
    #[error("cannot list the network interfaces: {0}")]
    Interfaces(#[from] io::Error),
}

impl Port {
    /// The port that the environment describes. Addresses are those of the first call.
    pub fn of_this_launch() -> Result<Arc<Self>, PortError> {
        static PORT: OnceBox<Arc<Port>> = OnceBox::new();
        let describe = || Ok(Box::new(Arc::new(Self::new(Options::from_environment()?)?)));
        PORT.get_or_try_init(describe).cloned()
    }

    pub fn new(options: Options) -> Result<Self, PortError> {
        let netdev = options.netdev.as_deref().map(usable_netdev).transpose()?;
        let mut table = match host_addresses() {
            // A sandbox may forbid netlink, and one host needs no real address.
            Err(_) if netdev.is_none() => Vec::new(),
            addresses => addresses?,
        };
        let host_addresses = table.iter().map(|(gid, _)| *gid).collect();
        let mut active_mtu = PATH_MTUS[0];
        if let Some(netdev) = &netdev {
            table.retain(|(_, owner)| owner.index == netdev.index);
            if table.is_empty() {
                return Err(PortError::NoAddress(netdev.name.clone()));
            }
            active_mtu =
                path_mtu(netdev.mtu).ok_or_else(|| PortError::SmallMtu(netdev.name.clone()))?;
        } else if table.is_empty() {
            table.push((Ipv4Addr::LOCALHOST.to_ipv6_mapped(), Netdev::loopback()));
        }
        let (gids, gid_netdevs) = table.into_iter().unzip();
        let guid = host_guid();
        Ok(Self { options, netdev, gids, gid_netdevs, host_addresses, active_mtu, guid })
    }

    pub fn options(&self) -> &Options {
        &self.options
    }

    pub fn name(&self) -> &str {
        self.options.name.as_str()
    }

    /// In host byte order.
    pub fn guid(&self) -> u64 {
        self.guid
    }

    /// Never empty. IPv4 addresses are mapped, and come first.
    pub fn gids(&self) -> &[Ipv6Addr] {
        &self.gids
    }

    /// The table ends with an unused entry of zeros, as hardware's does. Programs meet such entries
    /// everywhere else, so they should meet one in a test too.
    pub fn gid_table_len(&self) -> usize {
        self.gids.len() + 1
    }

    /// The interface of each of [`Self::gids`].
    pub fn gid_netdevs(&self) -> &[Netdev] {
        &self.gid_netdevs
    }

    /// Whether `gid` is an address of this host, on any interface.
    pub fn is_local(&self, gid: Ipv6Addr) -> bool {
        gid.to_canonical().is_loopback() || self.host_addresses.contains(&gid)
    }

    pub fn pkeys(&self) -> &[u16] {
        self.options.pkeys.as_slice()
    }

    /// The interface on which the launch speaks RoCEv2.
    pub fn netdev(&self) -> Option<&Netdev> {
        self.netdev.as_ref()
    }

    /// In bytes.
    pub fn active_mtu(&self) -> u32 {
        self.active_mtu
    }
}

fn usable_netdev(name: &str) -> Result<Netdev, PortError> {
    match Netdev::find(name) {
        Ok(netdev) if netdev.is_up => Ok(netdev),
        Ok(netdev) => Err(PortError::Down(netdev.name)),
        Err(error) if error.raw_os_error() == Some(libc::ENODEV) => {
            Err(PortError::NoInterface(name.into()))
        }
        Err(error) => Err(error.into()),
    }
}

/// The addresses of the interfaces that are up, the most useful first.
fn host_addresses() -> io::Result<Vec<(Ipv6Addr, Netdev)>> {
    let mut table = Vec::new();
    for interface in if_addrs::get_if_addrs()? {
        // An address may carry a label, as in `eth0:1`.
        let name = interface.name.split(':').next().unwrap_or_default();
        let Ok(netdev) = usable_netdev(name) else { continue };
        let gid = match interface.ip() {
            IpAddr::V4(address) => address.to_ipv6_mapped(),
            IpAddr::V6(address) => address,
        };
        table.push((gid, netdev));
    }
    table.sort_by_key(|(gid, _)| {
        let address = gid.to_canonical();
        (address.is_ipv6(), address.is_loopback(), gid.is_unicast_link_local())
    });
    Ok(table)
}

fn path_mtu(interface_mtu: u32) -> Option<u32> {
    PATH_MTUS.into_iter().find(|mtu| mtu + PACKET_OVERHEAD <= interface_mtu)
}

/// The same for every launch in a network namespace, and different in another.
fn host_guid() -> u64 {
    const LOCALLY_ADMINISTERED: u64 = 0x02 << 56;
    let mut hasher = DefaultHasher::new();
    rustix::system::uname().nodename().hash(&mut hasher);
    rustix::fs::stat("/proc/self/ns/net").map_or(0, |namespace| namespace.st_ino).hash(&mut hasher);
    LOCALLY_ADMINISTERED | hasher.finish() >> 8
}

#[test]
fn the_path_mtu_leaves_room_for_headers() {
    let found = [351, 352, 1500, 4191, 4192, 9000].map(path_mtu);
    assert_eq!(found, [None, Some(256), Some(1024), Some(2048), Some(4096), Some(4096)]);
}
