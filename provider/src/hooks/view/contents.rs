//! What the view holds, named and formatted as the kernel does for a RoCE device.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt::Display;
use std::io;

use device::counters::{Counter, DropReason, Totals};
use device::port::Port;

use super::{CM_CLASS, DEVICE_CLASS, DEVICE_NODES, ROOTS, UVERBS_CLASS, covers};
use crate::hooks::{DEVICE_NODE, uverbs};

pub enum Content {
    Directory,
    Text(String),
    /// Read afresh at each `open`.
    Counter(Reading),
    Verbs,
    ConnectionManager,
}

#[derive(Clone, Copy)]
pub enum Reading {
    Count(Counter),
    /// Bytes, in the units of four that the standard counters use.
    Words(Counter),
    Drops(&'static [DropReason]),
    DropsBy(DropReason),
}

const PORT_COUNTERS: [(&str, Reading); 7] = [
    ("port_xmit_packets", Reading::Count(Counter::PacketsSent)),
    ("port_rcv_packets", Reading::Count(Counter::PacketsReceived)),
    ("port_xmit_data", Reading::Words(Counter::BytesSent)),
    ("port_rcv_data", Reading::Words(Counter::BytesReceived)),
    ("port_rcv_errors", Reading::Drops(&[DropReason::Malformed, DropReason::BadIcrc])),
    ("port_xmit_discards", Reading::Drops(&[DropReason::NoRoute, DropReason::LinkFull])),
    ("port_rcv_constraint_errors", Reading::DropsBy(DropReason::BadPkey)),
];

/// Standard counters of things that cannot happen without a cable or a switch.
const ALWAYS_ZERO: [&str; 10] = [
    "VL15_dropped",
    "excessive_buffer_overrun_errors",
    "link_downed",
    "link_error_recovery",
    "local_link_integrity_errors",
    "port_rcv_remote_physical_errors",
    "port_rcv_switch_relay_errors",
    "port_xmit_constraint_errors",
    "port_xmit_wait",
    "symbol_error",
];

impl Content {
    pub fn text(&self) -> io::Result<Cow<'_, str>> {
        Ok(match self {
            Self::Text(text) => text.into(),
            Self::Counter(reading) => {
                format!("{}\n", reading.of(&device::agent::port_counters()?)).into()
            }
            Self::Directory | Self::Verbs | Self::ConnectionManager => "".into(),
        })
    }
}

impl Reading {
    fn of(self, totals: &Totals) -> u64 {
        match self {
            Self::Count(counter) => totals.get(counter),
            Self::Words(counter) => totals.get(counter) / 4,
            Self::Drops(reasons) => reasons.iter().map(|&reason| totals.dropped(reason)).sum(),
            Self::DropsBy(reason) => totals.dropped(reason),
        }
    }
}

#[derive(Default)]
struct Tree(BTreeMap<String, Content>);

impl Tree {
    fn add(&mut self, directory: &str, name: &str, content: Content) {
        let path = format!("{directory}/{name}");
        for parent in path.rmatch_indices('/').map(|(end, _)| &path[..end]) {
            if covers(parent.as_bytes()) && !self.0.contains_key(parent) {
                self.0.insert(parent.into(), Content::Directory);
            }
        }
        self.0.insert(path, content);
    }

    fn text(&mut self, directory: &str, name: &str, value: impl Display) {
        self.add(directory, name, Content::Text(format!("{value}\n")));
    }
}

/// Every node, by path. If the launch's options are unusable, there is no device to list.
pub fn build() -> BTreeMap<String, Content> {
    let mut tree = Tree(ROOTS.map(|root| (root.into(), Content::Directory)).into());
    tree.text(UVERBS_CLASS, "abi_version", 6);
    match Port::of_this_launch() {
        Ok(port) => {
            add_nodes(&mut tree, &port);
            add_device(&mut tree, &port);
        }
        Err(error) => tracing::warn!("the built-in device is not listed: {error}"),
    }
    tree.0
}

fn add_nodes(tree: &mut Tree, port: &Port) {
    let number = |(major, minor)| format!("{major}:{minor}");
    let under_device = format!("{DEVICE_CLASS}/{}/device/infiniband_verbs", port.name());
    for class in [UVERBS_CLASS, &under_device] {
        let directory = format!("{class}/{DEVICE_NODE}");
        tree.text(&directory, "abi_version", 1);
        tree.text(&directory, "dev", number(uverbs::DEVICE_NUMBER));
        tree.text(&directory, "ibdev", port.name());
    }
    tree.text(CM_CLASS, "abi_version", 4);
    tree.text(CM_CLASS, "dev", number((10, 121)));
    tree.add(DEVICE_NODES, DEVICE_NODE, Content::Verbs);
    tree.add(DEVICE_NODES, "rdma_cm", Content::ConnectionManager);
}

fn add_device(tree: &mut Tree, port: &Port) {
    let device = &format!("{DEVICE_CLASS}/{}", port.name());
    let guid = hex_groups(&port.guid().to_be_bytes());
    tree.text(device, "node_type", "1: CA");
    tree.text(device, "node_desc", "ferroce");
    tree.text(device, "node_guid", &guid);
    tree.text(device, "sys_image_guid", &guid);
    tree.text(device, "fw_ver", env!("CARGO_PKG_VERSION"));
    tree.text(device, "hca_type", "ferroce");
    tree.text(device, "hw_rev", 0);
    tree.text(device, "device/numa_node", -1);

    let netdev = &port.gid_netdevs()[0];
    let interface = &format!("{device}/device/net/{}", netdev.name);
    tree.text(device, "parent", &netdev.name);
    tree.text(interface, "ifindex", netdev.index);
    tree.text(interface, "mtu", netdev.mtu);
    tree.text(interface, "dev_id", "0x0");
    tree.text(interface, "dev_port", 0);

    add_port(tree, &format!("{device}/ports/1"), port);
    add_counters(tree, &format!("{device}/ports/1"));
}

fn add_port(tree: &mut Tree, directory: &str, port: &Port) {
    tree.text(directory, "state", "4: ACTIVE");
    tree.text(directory, "phys_state", "5: LinkUp");
    tree.text(directory, "link_layer", "Ethernet");
    tree.text(directory, "rate", "100 Gb/sec (4X EDR)");
    tree.text(directory, "cap_mask", "0x04010000");
    tree.text(directory, "lid", "0x0");
    tree.text(directory, "lid_mask_count", 0);
    tree.text(directory, "sm_lid", "0x0");
    tree.text(directory, "sm_sl", 0);
    for (index, (gid, netdev)) in port.gids().iter().zip(port.gid_netdevs()).enumerate() {
        tree.text(directory, &format!("gids/{index}"), hex_groups(&gid.octets()));
        tree.text(directory, &format!("gid_attrs/types/{index}"), "RoCE v2");
        tree.text(directory, &format!("gid_attrs/ndevs/{index}"), &netdev.name);
    }
    for unused in port.gids().len()..port.gid_table_len() {
        tree.text(directory, &format!("gids/{unused}"), hex_groups(&[0; 16]));
        tree.text(directory, &format!("gid_attrs/types/{unused}"), "RoCE v2");
    }
    for (index, pkey) in port.pkeys().iter().enumerate() {
        tree.text(directory, &format!("pkeys/{index}"), format_args!("{pkey:#06x}"));
    }
}

fn add_counters(tree: &mut Tree, port: &str) {
    let (standard, own) = (&format!("{port}/counters"), &format!("{port}/hw_counters"));
    for (name, reading) in PORT_COUNTERS {
        tree.add(standard, name, Content::Counter(reading));
    }
    for name in ALWAYS_ZERO {
        tree.text(standard, name, 0);
    }
    for (counter, name) in Counter::ALL {
        tree.add(own, name, Content::Counter(Reading::Count(counter)));
    }
    for (reason, name) in DropReason::ALL {
        tree.add(own, &format!("dropped_{name}"), Content::Counter(Reading::DropsBy(reason)));
    }
}

/// As in `fe80:0000:…`.
fn hex_groups(bytes: &[u8]) -> String {
    let groups: Vec<_> =
        bytes.chunks(2).map(|pair| format!("{:02x}{:02x}", pair[0], pair[1])).collect();
    groups.join(":")
}
