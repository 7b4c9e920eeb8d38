//! What the kernel says of a network interface.

#![allow(unsafe_code)]

use std::io;
use std::os::fd::AsRawFd;

use rustix::net::{AddressFamily, SocketFlags, SocketType, socket_with};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Netdev {
    pub name: String,
    pub index: u32,
    pub mtu: u32,
    pub is_up: bool,
}

impl Netdev {
    /// Asks by ioctl, because a mounted sysfs may show another namespace's interfaces.
    pub fn find(name: &str) -> io::Result<Self> {
        if name.len() >= libc::IFNAMSIZ {
            return Err(io::Error::from_raw_os_error(libc::ENODEV));
        }
        let socket =
            socket_with(AddressFamily::UNIX, SocketType::DGRAM, SocketFlags::CLOEXEC, None)?;
        // SAFETY: an `ifreq` is plain data, valid when zeroed and in each member of its union, and
        // these requests write nothing beyond it.
        unsafe {
            let ask = |question| {
                let mut request: libc::ifreq = std::mem::zeroed();
                for (slot, byte) in request.ifr_name.iter_mut().zip(name.bytes()) {
                    *slot = byte as libc::c_char;
                }
                match libc::ioctl(socket.as_raw_fd(), question, &raw mut request) {
                    0 => Ok(request.ifr_ifru),
                    _ => Err(io::Error::last_os_error()),
                }
            };
            Ok(Self {
                name: name.into(),
                index: ask(libc::SIOCGIFINDEX)?.ifru_ifindex as u32,
                mtu: ask(libc::SIOCGIFMTU)?.ifru_mtu as u32,
                is_up: i32::from(ask(libc::SIOCGIFFLAGS)?.ifru_flags) & libc::IFF_UP != 0,
            })
        }
    }

    pub(super) fn loopback() -> Self {
        Self { name: "lo".into(), index: 1, mtu: 65536, is_up: true }
    }
}
