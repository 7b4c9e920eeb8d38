//! Sending commands to the kernel over a context's command descriptor.

use std::marker::PhantomData;
use std::os::fd::{AsRawFd, BorrowedFd};

use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::backend::Handle;
use crate::uverbs::{self, Command, DRIVER_RXE, IoctlAttr, IoctlHeader, WriteHeader};
use crate::{Errno, Result};

const VERBS_IOCTL: libc::Ioctl = libc::_IOWR::<IoctlHeader>(0x1b, 1);
const MANDATORY: u16 = 1;
const MOST_ATTRS: usize = 9;

/// The method that carries a `write()` command, and its attributes.
mod invoke_write {
    pub const METHOD: (u16, u16) = (0, 0);
    pub const CORE_IN: u16 = 0;
    pub const CORE_OUT: u16 = 1;
    pub const COMMAND: u16 = 2;
    pub const DRIVER_IN: u16 = 0x1000;
    pub const DRIVER_OUT: u16 = 0x1001;
}

/// One argument of an ioctl method. It borrows the memory that the kernel will read or write.
#[repr(transparent)]
pub(super) struct Attr<'a>(IoctlAttr, PhantomData<&'a mut [u8]>);

impl<'a> Attr<'a> {
    fn new(attr_id: u16, len: u16, data: u64) -> Self {
        Self(IoctlAttr { attr_id, len, flags: MANDATORY, attr_data: 0, data }, PhantomData)
    }

    /// Up to 8 bytes travel in the attribute itself. The value must be shorter than 64 KiB.
    pub(super) fn input(id: u16, value: &'a (impl IntoBytes + Immutable + ?Sized)) -> Self {
        let bytes = value.as_bytes();
        let mut data = 0u64;
        match data.as_mut_bytes().get_mut(..bytes.len()) {
            Some(inline) => inline.copy_from_slice(bytes),
            None => data = bytes.as_ptr().expose_provenance() as u64,
        }
        Self::new(id, bytes.len() as u16, data)
    }

    pub(super) fn output<T: IntoBytes + FromBytes>(id: u16, value: &'a mut T) -> Self {
        Self::new(id, size_of::<T>() as u16, std::ptr::from_mut(value).expose_provenance() as u64)
    }

    /// An existing object, or the place where the kernel leaves a new one's [`handle`](Self::handle).
    pub(super) fn object(id: u16, handle: Handle) -> Self {
        Self::new(id, 0, handle.into())
    }

    pub(super) fn handle(&self) -> Handle {
        self.0.data as Handle
    }
}

/// A context's command descriptor, which libibverbs owns.
#[derive(Clone, Copy)]
pub(super) struct Channel(pub(super) BorrowedFd<'static>);

impl Channel {
    /// Calls the method `(object, method)`.
    pub(super) fn method(
        self,
        (object_id, method_id): (u16, u16),
        attrs: &mut [Attr],
    ) -> Result<()> {
        #[repr(C)]
        struct Request(IoctlHeader, [IoctlAttr; MOST_ATTRS]);

        let header = IoctlHeader {
            length: (size_of::<IoctlHeader>() + size_of_val(attrs)) as u16,
            object_id,
            method_id,
            num_attrs: attrs.len() as u16,
            driver_id: DRIVER_RXE,
            ..Default::default()
        };
        let mut request = Request(header, Default::default());
        request.1[..attrs.len()].iter_mut().zip(&*attrs).for_each(|(to, from)| *to = from.0);
        // SAFETY: the header states the request's length, and every attribute borrows the memory
        // that it points to, mutably if it is an output.
        if unsafe { libc::ioctl(self.0.as_raw_fd(), VERBS_IOCTL, &raw mut request) } != 0 {
            return Err(match Errno::from_io_error(&std::io::Error::last_os_error()) {
                // The kernel drops the methods that a driver cannot serve.
                Some(Errno::PROTONOSUPPORT) | None => Errno::OPNOTSUPP,
                Some(errno) => errno,
            });
        }
        attrs.iter_mut().zip(request.1).for_each(|(to, from)| to.0 = from);
        Ok(())
    }

    /// Runs a command and returns the core's response and the driver's; `()` stands for none.
    ///
    /// It goes by ioctl, which unlike `write()` still works after the program changes its user.
    pub(super) fn exchange<R, D>(
        self,
        command: Command,
        request: &(impl IntoBytes + Immutable),
        driver_request: &[u8],
    ) -> Result<(R, D)>
    where
        R: IntoBytes + FromBytes,
        D: IntoBytes + FromBytes,
    {
        use invoke_write::*;
        let (mut response, mut driver_response) = (R::new_zeroed(), D::new_zeroed());
        let number = command as u64;
        let mut attrs = [
            Attr::input(COMMAND, &number),
            Attr::input(CORE_IN, request),
            Attr::output(CORE_OUT, &mut response),
            Attr::input(DRIVER_IN, driver_request),
            Attr::output(DRIVER_OUT, &mut driver_response),
        ];
        attrs.sort_unstable_by_key(|attr| attr.0.len == 0);
        let present = attrs.partition_point(|attr| attr.0.len != 0);
        self.method(METHOD, &mut attrs[..present]).map_err(|errno| refused(command, errno))?;
        Ok((response, driver_response))
    }

    /// Runs a command in which the driver has no part.
    pub(super) fn run<R: IntoBytes + FromBytes>(
        self,
        command: Command,
        request: &(impl IntoBytes + Immutable),
    ) -> Result<R> {
        self.exchange(command, request, &[]).map(|(response, ())| response)
    }
}

pub(super) fn refused(what: impl std::fmt::Debug, errno: Errno) -> Errno {
    tracing::warn!("the kernel refused {what:?}: {errno}");
    errno
}

/// The ready-made `write()` that makes the kernel look at a send queue: a post of no requests.
#[derive(IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct DoorbellCommand {
    header: WriteHeader,
    body: uverbs::PostSend,
}

impl DoorbellCommand {
    pub(super) fn new(qp_handle: Handle) -> Self {
        /// Takes every doorbell's response, which nothing reads.
        static DISCARD: std::sync::atomic::AtomicU32 = std::sync::atomic::AtomicU32::new(0);
        Self {
            header: WriteHeader {
                command: Command::PostSend as u32,
                in_words: size_of::<Self>() as u16 / 4,
                out_words: 1,
            },
            body: uverbs::PostSend {
                response: DISCARD.as_ptr().expose_provenance() as u64,
                qp_handle,
                wqe_size: uverbs::SEND_WR_SIZE,
                ..Default::default()
            },
        }
    }

    #[inline]
    pub(super) fn ring(&self, channel: Channel) {
        if rustix::io::write(channel.0, self.as_bytes()).is_err() {
            self.ring_by_ioctl(channel);
        }
    }

    /// The slower way, for a program that changed its user. If this fails too, the queue pair has
    /// just been reset, which discards the work; the refusal is logged.
    #[cold]
    fn ring_by_ioctl(&self, channel: Channel) {
        let _ = channel.run::<u32>(Command::PostSend, &self.body);
    }
}
