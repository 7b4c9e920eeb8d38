//! The socket calls that rustix lacks: any option, and any control message.
//!
//! They are raw system calls, because libc's are cancellation points and can be interposed.

#![allow(unsafe_code)]

use std::io;
use std::mem::{offset_of, zeroed};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

use libc::{c_int, c_long, cmsghdr, sockaddr_in, sockaddr_in6};
use rustix::net::{AddressFamily, SocketFlags, SocketType, sockopt};
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// The kernel grants what `rmem_max` and `wmem_max` allow of this, and uses it only as needed.
const BUFFER_WANTED: usize = 4 << 20;

/// A socket option or a control message: its level and its name.
pub type Name = (c_int, c_int);

/// A UDP socket that sends and receives on one interface only.
pub fn open(family: AddressFamily, interface: u32) -> io::Result<OwnedFd> {
    let socket = rustix::net::socket_with(family, SocketType::DGRAM, SocketFlags::CLOEXEC, None)?;
    set(&socket, (libc::SOL_SOCKET, libc::SO_BINDTOIFINDEX), interface)?;
    sockopt::set_socket_recv_buffer_size(&socket, BUFFER_WANTED)?;
    sockopt::set_socket_send_buffer_size(&socket, BUFFER_WANTED)?;
    Ok(socket)
}

pub fn set(socket: impl AsFd, name: Name, value: impl IntoBytes + Immutable) -> io::Result<()> {
    let value = value.as_bytes();
    // SAFETY: the kernel reads only `value`; none of our callers' options holds a pointer.
    unsafe { set_raw(socket.as_fd(), name, value.as_ptr(), value.len()) }
}

/// Sets an option that takes a classic BPF program.
pub fn attach(
    socket: BorrowedFd<'_>,
    option: c_int,
    program: &[libc::sock_filter],
) -> io::Result<()> {
    let len = u16::try_from(program.len()).map_err(|_| io::ErrorKind::OutOfMemory)?;
    let program = libc::sock_fprog { len, filter: program.as_ptr().cast_mut() };
    let name = (libc::SOL_SOCKET, option);
    // SAFETY: `program` describes a live slice, which the kernel only copies.
    unsafe { set_raw(socket, name, (&raw const program).cast(), size_of_val(&program)) }
}

/// # Safety
/// `value` must be `len` readable bytes, and valid for whatever the option does with them.
unsafe fn set_raw(socket: BorrowedFd, name: Name, value: *const u8, len: usize) -> io::Result<()> {
    let socket = socket.as_raw_fd();
    // SAFETY: the caller's promise.
    outcome(unsafe { libc::syscall(libc::SYS_setsockopt, socket, name.0, name.1, value, len) })?;
    Ok(())
}

/// Control messages, to send or as received.
#[repr(C, align(8))]
pub struct Control {
    bytes: [u8; 192],
    len: usize,
}

impl Control {
    const LEVEL: usize = offset_of!(cmsghdr, cmsg_level);
    const HEADER_LEN: usize = size_of::<cmsghdr>();

    #[inline]
    pub fn new() -> Self {
        Self { bytes: [0; _], len: 0 }
    }

    #[inline]
    pub fn push(&mut self, (level, kind): Name, value: impl IntoBytes + Immutable) {
        let length = Self::HEADER_LEN + size_of_val(&value);
        let message = &mut self.bytes[self.len..][..length];
        message[..Self::LEVEL].copy_from_slice(length.as_bytes());
        message[Self::LEVEL..Self::HEADER_LEN].copy_from_slice([level, kind].as_bytes());
        message[Self::HEADER_LEN..].copy_from_slice(value.as_bytes());
        self.len += length.next_multiple_of(size_of::<usize>());
    }

    #[inline]
    pub fn messages(&self) -> impl Iterator<Item = (Name, &[u8])> {
        let mut rest = &self.bytes[..self.len];
        std::iter::from_fn(move || {
            let (length, after) = usize::read_from_prefix(rest).ok()?;
            let ([level, kind], _) = <[c_int; 2]>::read_from_prefix(after).ok()?;
            let value = rest.get(Self::HEADER_LEN..length)?;
            rest = rest.get(length.next_multiple_of(size_of::<usize>())..).unwrap_or_default();
            Some(((level, kind), value))
        })
    }
}

/// Either kind of socket address.
#[repr(C)]
union Address {
    v4: sockaddr_in,
    v6: sockaddr_in6,
}

#[inline]
pub fn send(socket: BorrowedFd, to: SocketAddr, bytes: &[u8], control: &Control) -> io::Result<()> {
    // SAFETY: zeros are valid for these C structures.
    let (mut address, mut message): (Address, libc::msghdr) = unsafe { zeroed() };
    match to {
        SocketAddr::V4(to) => {
            address.v4.sin_family = libc::AF_INET as _;
            address.v4.sin_port = to.port().to_be();
            address.v4.sin_addr.s_addr = to.ip().to_bits().to_be();
        }
        SocketAddr::V6(to) => {
            address.v6.sin6_family = libc::AF_INET6 as _;
            address.v6.sin6_port = to.port().to_be();
            address.v6.sin6_flowinfo = to.flowinfo().to_be();
            address.v6.sin6_addr.s6_addr = to.ip().octets();
        }
    }
    let mut data = libc::iovec { iov_base: bytes.as_ptr().cast_mut().cast(), iov_len: bytes.len() };
    message.msg_name = (&raw mut address).cast();
    message.msg_namelen = size_of::<Address>() as _;
    (message.msg_iov, message.msg_iovlen) = (&raw mut data, 1);
    message.msg_control = control.bytes.as_ptr().cast_mut().cast();
    message.msg_controllen = control.len as _;
    loop {
        // SAFETY: `message` points to live buffers of the lengths that it states, which are only read.
        let sent = unsafe { libc::syscall(libc::SYS_sendmsg, socket.as_raw_fd(), &message, 0) };
        match outcome(sent) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            other => return other.map(drop),
        }
    }
}

/// Takes what is waiting, without blocking. Returns its length, its source GID and source port.
#[inline]
pub fn receive(
    socket: BorrowedFd<'_>,
    bytes: &mut [u8],
    control: &mut Control,
) -> io::Result<(usize, Ipv6Addr, u16)> {
    // SAFETY: zeros are valid for these C structures.
    let (mut address, mut message): (Address, libc::msghdr) = unsafe { zeroed() };
    let mut data = libc::iovec { iov_base: bytes.as_mut_ptr().cast(), iov_len: bytes.len() };
    message.msg_name = (&raw mut address).cast();
    message.msg_namelen = size_of::<Address>() as _;
    (message.msg_iov, message.msg_iovlen) = (&raw mut data, 1);
    message.msg_control = control.bytes.as_mut_ptr().cast();
    message.msg_controllen = control.bytes.len() as _;
    // SAFETY: `message` points to exclusively borrowed buffers of the lengths that it states.
    let length = outcome(unsafe {
        libc::syscall(libc::SYS_recvmsg, socket.as_raw_fd(), &raw mut message, libc::MSG_DONTWAIT)
    })?;
    control.len = message.msg_controllen as _;
    // SAFETY: every byte of the union was zeroed, and both kinds are plain integers.
    let (v4, v6) = unsafe { (address.v4, address.v6) };
    let source = match c_int::from(v4.sin_family) {
        libc::AF_INET => Ipv4Addr::from_bits(u32::from_be(v4.sin_addr.s_addr)).to_ipv6_mapped(),
        _ => v6.sin6_addr.s6_addr.into(),
    };
    Ok((length, source, u16::from_be(v4.sin_port)))
}

#[inline]
fn outcome(result: c_long) -> io::Result<usize> {
    usize::try_from(result).map_err(|_| io::Error::last_os_error())
}
