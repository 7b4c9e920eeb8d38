//! What librdmacm writes to `/dev/infiniband/rdma_cm` and gets back: `<rdma/rdma_user_cm.h>`.
//!
//! Only the IP commands are here. The library keeps to them once its AF_IB probe is refused.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, SocketAddrV6};

use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

use crate::verbs::{Gid, QpCap};

/// The Q_Key of the UDP port space.
pub const UDP_QKEY: u32 = 0x0123_4567;

pub mod command {
    pub const CREATE_ID: u32 = 0;
    pub const DESTROY_ID: u32 = 1;
    pub const BIND_IP: u32 = 2;
    pub const RESOLVE_IP: u32 = 3;
    pub const RESOLVE_ROUTE: u32 = 4;
    pub const QUERY_ROUTE: u32 = 5;
    pub const CONNECT: u32 = 6;
    pub const LISTEN: u32 = 7;
    pub const ACCEPT: u32 = 8;
    pub const REJECT: u32 = 9;
    pub const DISCONNECT: u32 = 10;
    pub const INIT_QP_ATTR: u32 = 11;
    pub const GET_EVENT: u32 = 12;
    pub const SET_OPTION: u32 = 14;
    pub const NOTIFY: u32 = 15;
    pub const JOIN_IP_MCAST: u32 = 16;
    pub const LEAVE_MCAST: u32 = 17;
    pub const MIGRATE_ID: u32 = 18;
    pub const BIND: u32 = 20;
    pub const WRITE_CM_EVENT: u32 = 24;
}

pub mod space {
    pub const IPOIB: u16 = 0x0002;
    pub const TCP: u16 = 0x0106;
    pub const UDP: u16 = 0x0111;
    pub const IB: u16 = 0x013f;
}

/// Options of the level `RDMA_OPTION_ID`, which is zero.
pub mod option {
    pub const TOS: u32 = 0;
    pub const REUSEADDR: u32 = 1;
    pub const AFONLY: u32 = 2;
    pub const ACK_TIMEOUT: u32 = 3;
}

pub mod event {
    pub const ADDR_RESOLVED: u32 = 0;
    pub const ROUTE_RESOLVED: u32 = 2;
    pub const CONNECT_REQUEST: u32 = 4;
    pub const CONNECT_RESPONSE: u32 = 5;
    pub const UNREACHABLE: u32 = 7;
    pub const REJECTED: u32 = 8;
    pub const ESTABLISHED: u32 = 9;
    pub const DISCONNECTED: u32 = 10;
    pub const DEVICE_REMOVAL: u32 = 11;
    pub const MULTICAST_JOIN: u32 = 12;
    pub const TIMEWAIT_EXIT: u32 = 15;
    pub const USER: u32 = 18;
    pub const INTERNAL: u32 = 19;
}

/// A C structure as its name, its size and its fields' offsets, for comparing with the header.
#[cfg(test)]
type Layout = (&'static str, usize, &'static [(&'static str, usize)]);

macro_rules! structures {
    ($($name:ident = $c_name:literal { $($field:ident: $type:ty),* $(,)? })*) => {
        $(
            #[doc = concat!("`struct ", $c_name, "`.")]
            #[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable)]
            #[repr(C)]
            pub struct $name {
                $(pub $field: $type),*
            }

            impl Default for $name {
                fn default() -> Self {
                    Self::new_zeroed()
                }
            }
        )*

        #[cfg(test)]
        const LAYOUTS: &[Layout] = &[$((
            $c_name,
            size_of::<$name>(),
            &[$((stringify!($field), std::mem::offset_of!($name, $field))),*],
        )),*];
    };
}

// A field whose name starts with an underscore has no namesake in C.
structures! {
    Header = "rdma_ucm_cmd_hdr" { cmd: u32, _in: u16, out: u16 }
    CreateId = "rdma_ucm_create_id" {
        uid: u64, response: u64, ps: u16, qp_type: u8, reserved: [u8; 5],
    }
    DestroyId = "rdma_ucm_destroy_id" { response: u64, id: u32, reserved: u32 }
    BindIp = "rdma_ucm_bind_ip" { response: u64, addr: Address, id: u32 }
    ResolveIp = "rdma_ucm_resolve_ip" {
        src_addr: Address, dst_addr: Address, id: u32, timeout_ms: u32,
    }
    ResolveRoute = "rdma_ucm_resolve_route" { id: u32, timeout_ms: u32 }
    Query = "rdma_ucm_query" { response: u64, id: u32, option: u32 }
    Connect = "rdma_ucm_connect" { conn_param: ConnParam, id: u32, reserved: u32, ece: [u32; 2] }
    Listen = "rdma_ucm_listen" { id: u32, backlog: u32 }
    Accept = "rdma_ucm_accept" {
        uid: u64, conn_param: ConnParam, id: u32, reserved: u32, ece: [u32; 2],
    }
    Reject = "rdma_ucm_reject" {
        id: u32, private_data_len: u8, reason: u8, reserved: [u8; 2], private_data: [u8; 256],
    }
    Disconnect = "rdma_ucm_disconnect" { id: u32 }
    InitQpAttr = "rdma_ucm_init_qp_attr" { response: u64, id: u32, qp_state: u32 }
    GetEvent = "rdma_ucm_get_event" { response: u64 }
    SetOption = "rdma_ucm_set_option" {
        optval: u64, id: u32, level: u32, optname: u32, optlen: u32,
    }
    Notify = "rdma_ucm_notify" { id: u32, event: u32 }
    JoinIpMcast = "rdma_ucm_join_ip_mcast" { response: u64, uid: u64, addr: Address, id: u32 }
    MigrateId = "rdma_ucm_migrate_id" { response: u64, id: u32, fd: u32 }
    WriteEvent = "rdma_ucm_write_cm_event" {
        id: u32, reserved: u32, event: u32, status: u32, param: [u64; 38],
    }

    Event = "rdma_ucm_event_resp" {
        uid: u64, id: u32, event: u32, status: i32, param: [u8; 304], reserved: u32, ece: [u32; 2],
    }
    ConnParam = "rdma_ucm_conn_param" {
        qp_num: u32, qkey: u32, private_data: [u8; 256], private_data_len: u8, srq: u8,
        responder_resources: u8, initiator_depth: u8, flow_control: u8, retry_count: u8,
        rnr_retry_count: u8, valid: u8,
    }
    UdParam = "rdma_ucm_ud_param" {
        qp_num: u32, qkey: u32, ah_attr: AhAttr, private_data: [u8; 256], private_data_len: u8,
        reserved: [u8; 7],
    }
    Route = "rdma_ucm_query_route_resp" {
        node_guid: u64, ib_route: [PathRecord; 2], src_addr: Address, dst_addr: Address,
        num_paths: u32, port_num: u8, reserved: [u8; 3], ibdev_index: u32, reserved1: u32,
    }
    PathRecord = "ib_user_path_rec" {
        dgid: Gid, sgid: Gid, dlid: u16, slid: u16, raw_traffic: u32, flow_label: u32,
        reversible: u32, mtu: u32, pkey: u16, hop_limit: u8, traffic_class: u8, numb_path: u8,
        sl: u8, mtu_selector: u8, rate_selector: u8, rate: u8, packet_life_time_selector: u8,
        packet_life_time: u8, preference: u8,
    }
    GlobalRoute = "ib_uverbs_global_route" {
        dgid: Gid, flow_label: u32, sgid_index: u8, hop_limit: u8, traffic_class: u8, reserved: u8,
    }
    AhAttr = "ib_uverbs_ah_attr" {
        grh: GlobalRoute, dlid: u16, sl: u8, src_path_bits: u8, static_rate: u8, is_global: u8,
        port_num: u8, reserved: u8,
    }
    QpAttr = "ib_uverbs_qp_attr" {
        qp_attr_mask: u32, qp_state: u32, cur_qp_state: u32, path_mtu: u32, path_mig_state: u32,
        qkey: u32, rq_psn: u32, sq_psn: u32, dest_qp_num: u32, qp_access_flags: u32,
        ah_attr: AhAttr, alt_ah_attr: AhAttr, _cap: QpCap, pkey_index: u16, alt_pkey_index: u16,
        en_sqd_async_notify: u8, sq_draining: u8, max_rd_atomic: u8, max_dest_rd_atomic: u8,
        min_rnr_timer: u8, port_num: u8, timeout: u8, retry_cnt: u8, rnr_retry: u8,
        alt_port_num: u8, alt_timeout: u8, reserved: [u8; 5],
    }
    Address = "sockaddr_in6" {
        sin6_family: u16, sin6_port: [u8; 2], sin6_flowinfo: [u8; 4], sin6_addr: [u8; 16],
        sin6_scope_id: u32,
    }
}

impl Address {
    /// `None` for a family that is not IP. An IPv4 address lies where IPv6 has its flow label.
    pub fn to_socket_address(self) -> Option<SocketAddr> {
        let port = u16::from_be_bytes(self.sin6_port);
        match i32::from(self.sin6_family) {
            libc::AF_INET => Some((Ipv4Addr::from(self.sin6_flowinfo), port).into()),
            libc::AF_INET6 => {
                let ip = Ipv6Addr::from(self.sin6_addr);
                Some(SocketAddrV6::new(ip, port, 0, self.sin6_scope_id).into())
            }
            _ => None,
        }
    }
}

impl From<SocketAddr> for Address {
    fn from(address: SocketAddr) -> Self {
        let common = Self { sin6_port: address.port().to_be_bytes(), ..Self::default() };
        match address {
            SocketAddr::V4(address) => Self {
                sin6_family: libc::AF_INET as u16,
                sin6_flowinfo: address.ip().octets(),
                ..common
            },
            SocketAddr::V6(address) => Self {
                sin6_family: libc::AF_INET6 as u16,
                sin6_addr: address.ip().octets(),
                sin6_scope_id: address.scope_id(),
                ..common
            },
        }
    }
}

#[test]
fn layouts_match_the_c_header() {
    use std::io::Write;
    use std::process::{Command, Stdio};

    let mut source = String::from("#include <stddef.h>\n#include <rdma/rdma_user_cm.h>\n");
    // Older headers lack one structure.
    source += "#ifndef RDMA_USER_CM_IB_SERVICE_NAME_SIZE\n#define OLD 1\n#endif\n";
    for (name, size, fields) in LAYOUTS {
        source += if name.ends_with("write_cm_event") { "#if !OLD\n" } else { "#if 1\n" };
        source += &format!("_Static_assert(sizeof(struct {name}) == {size}, \"\");\n");
        for (field, at) in fields.iter().filter(|(field, _)| !field.starts_with('_')) {
            source += &format!("_Static_assert(offsetof(struct {name}, {field}) == {at}, \"\");\n");
        }
        source += "#endif\n";
    }
    let mut compiler = Command::new("cc");
    let compiler = compiler.args(["-fsyntax-only", "-xc", "-"]).stdin(Stdio::piped());
    let mut compiler = compiler.spawn().expect("a C compiler");
    compiler.stdin.take().unwrap().write_all(source.as_bytes()).unwrap();
    assert!(compiler.wait().unwrap().success());
}
