//! What `modify_qp` has set, as plain data that can also live in shared memory.

use kernel_abi::verbs::{AhAttr, Gid, GlobalRoute};
use transport::qp::{Attributes, Rights, State};
use wire::{Path, Service};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::block_of;
use crate::link::{Destination, shm};
use crate::status::{Depth, PeerReport, QpReport};

/// A READ over the wire is asked for in parts of 64 KiB, but of at most 32 packets.
const READ_PART_SHIFT: u8 = 16;
const MOST_READ_PACKETS_SHIFT: u8 = 5;
/// On one host a part is as large as a message can be.
const NEAR_READ_PART_SHIFT: u8 = 20;
/// About 17 ms. Adapters have a minimum too, and a peer in software may have to wait for a core.
const LEAST_TIMEOUT: u8 = 12;

#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Settings {
    pub address: AhAttr,
    pub source_gid: Gid,
    pub qkey: u32,
    pub peer_qpn: u32,
    pub access: u32,
    /// An `ibv_mtu`; for UD, the port's.
    pub path_mtu: u32,
    pub pkey: u16,
    pub pkey_index: u16,
    pub max_reads: u8,
    pub max_peer_reads: u8,
    pub min_rnr_timer: u8,
    pub timeout: u8,
    pub retry_count: u8,
    pub rnr_retry: u8,
    pub notifies_drained: u8,
    pub is_near: u8,
    pub reserved: u32,
}

impl Settings {
    pub fn attributes(&self, service: Service, qpn: u32) -> Attributes {
        let is_near = self.is_near != 0;
        let mtu_shift = 7 + self.path_mtu.clamp(1, 5) as u8;
        let (packet_shift, read_part_shift) = match is_near {
            true => (shm::PACKET_SHIFT, NEAR_READ_PART_SHIFT),
            false => (mtu_shift, (READ_PART_SHIFT - mtu_shift).min(MOST_READ_PACKETS_SHIFT)),
        };
        Attributes {
            service,
            qpn,
            peer_qpn: self.peer_qpn,
            pkey: self.pkey,
            qkey: self.qkey,
            rights: Rights::from_bits_truncate(self.access),
            packet_shift,
            read_part_shift,
            timeout: match self.timeout {
                1..LEAST_TIMEOUT => LEAST_TIMEOUT,
                timeout => timeout,
            },
            retry_count: self.retry_count,
            rnr_retry: self.rnr_retry,
            min_rnr_timer: self.min_rnr_timer,
            max_reads: self.max_reads,
            max_peer_reads: self.max_peer_reads,
            is_near,
        }
    }

    /// Leaves the queues' depths at zero.
    pub fn report(&self, kind: &str, number: u32, state: State) -> QpReport {
        let Destination { path, is_near, .. } = self.destination(number);
        let peer = PeerReport { gid: path.destination, qpn: self.peer_qpn, same_host: is_near };
        QpReport {
            number,
            kind: kind.into(),
            state: state.name().into(),
            pkey: self.pkey,
            peer: (self.peer_qpn != 0).then_some(peer),
            send_queue: Depth::default(),
            receive_queue: Depth::default(),
        }
    }

    /// A QP with no GRH addresses its own host.
    pub fn destination(&self, qpn: u32) -> Destination {
        let own = GlobalRoute { dgid: self.source_gid, ..GlobalRoute::default() };
        let route = if self.address.is_global != 0 { &self.address.grh } else { &own };
        Destination {
            path: path(self.source_gid, route),
            block: block_of(self.peer_qpn),
            is_near: self.is_near != 0,
            source_qpn: qpn,
            is_stream: false,
        }
    }
}

#[inline]
pub fn path(source: Gid, route: &GlobalRoute) -> Path {
    Path {
        source: source.into(),
        destination: route.dgid.into(),
        flow_label: route.flow_label,
        traffic_class: route.traffic_class,
        hop_limit: route.hop_limit,
    }
}
