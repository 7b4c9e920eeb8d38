//! Two hosts joined by veth, and faults on the wire between them.

use crate::{Host, run_outside};

/// Describes a link. The default is IPv4 with an MTU of 1500.
#[derive(Clone, Copy, Debug)]
pub struct Link {
    pub mtu: u32,
    /// IPv6 in place of IPv4. Either way the host's address is GID 0.
    pub ipv6: bool,
}

impl Default for Link {
    fn default() -> Self {
        Self { mtu: 1500, ipv6: false }
    }
}

impl Link {
    /// Makes the two hosts.
    pub fn hosts(self) -> [Host; 2] {
        let addresses = if self.ipv6 { ["fd77::1", "fd77::2"] } else { ["10.77.0.1", "10.77.0.2"] };
        let hosts = addresses.map(|address| Host::bare(address, true));
        let [first, second] = hosts.each_ref().map(|host| host.namespace().init);
        let add = format!("link add net0 netns {first} type veth peer name net0 netns {second}");
        run_outside(std::process::Command::new("ip").args(add.split(' ')));
        for host in &hosts {
            host.bring_up(self.mtu);
        }
        for host in &hosts {
            host.configure("until ip link show net0 | grep -q 'state UP'; do sleep 0.02; done");
        }
        hosts
    }
}

impl Host {
    /// Drops `percent` of the RoCEv2 datagrams that arrive from now on. A GSO batch counts as one.
    pub fn drop_incoming(&self, percent: u32) {
        self.configure(&format!(
            "nft 'add table inet loss
                  add counter inet loss lost
                  add chain inet loss arrivals {{ type filter hook prerouting priority 0; }}
                  flush chain inet loss arrivals
                  add rule inet loss arrivals udp dport 4791 \
                      numgen random mod 100 offset 1 <= {percent} counter name lost drop'"
        ));
    }

    /// Undoes [`Host::drop_incoming`].
    pub fn stop_dropping(&self) {
        self.configure("nft flush chain inet loss arrivals");
    }

    /// How many datagrams [`Host::drop_incoming`] has dropped.
    pub fn dropped(&self) -> u64 {
        self.program("nft list counter inet loss lost").as_root().succeeds().number_after("packets")
            as u64
    }

    /// Makes the kernel cut GSO batches into real packets before they cross the link.
    pub fn disable_offloads(&self) {
        self.configure("ethtool -K net0 tx-udp-segmentation off tso off gso off gro off");
    }
}
