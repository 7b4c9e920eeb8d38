//! What a kernel does for a provider: control commands, ring memory and a doorbell.
//!
//! Objects are named by handles that the back end chooses. A back end checks limits, attributes and
//! whether an object is still in use, and logs the reason whenever it refuses a command.

use std::os::fd::RawFd;
use std::sync::Arc;
use std::time::Duration;

use crate::ring::{Consumer, Producer};
use crate::rxe::{Cqe, RecvWqe, SendWqe};
use crate::state::StateCell;
use crate::verbs::{
    Access, Advice, AhAttr, DeviceCaps, DeviceLimits, Gid, MwType, OdpCaps, OdpOps, PortAttr,
    QpAttr, QpAttrMask, QpCap, QpType, SendOps, Sge, SrqAttr,
};
use crate::{Errno, Result};

/// A resize fails with this when the old ring is gone and the new one cannot be reached.
pub const RING_LOST: Errno = Errno::NOTRECOVERABLE;

/// Names an object to the back end that made it.
pub type Handle = u32;

/// One open context of a device. Dropping it destroys every object that is left.
///
/// A `user_handle` comes back in the object's events. Destroying an object discards its unread
/// events and returns how many were read, so that the caller can wait for their acknowledgement.
pub trait Backend: Send + Sync {
    /// Where [`AsyncEvent`](crate::event::AsyncEvent)s are read. The back end closes it.
    fn async_fd(&self) -> RawFd;
    fn completion_vectors(&self) -> u32;
    fn query_device(&self) -> Result<DeviceAttr>;
    fn query_port(&self, port: u8) -> Result<PortAttr>;
    /// The clock of completion timestamps, whose ticks are nanoseconds.
    fn clock(&self) -> Result<Duration> {
        Err(Errno::OPNOTSUPP)
    }

    fn alloc_pd(&self) -> Result<Handle>;
    fn dealloc_pd(&self, pd: Handle) -> Result<()>;

    fn reg_mr(&self, pd: Handle, source: MrSource, access: Access) -> Result<Mr>;
    /// Returns the region's keys from now on, under the same handle.
    fn rereg_mr(&self, mr: Handle, change: MrChange) -> Result<Mr>;
    fn dereg_mr(&self, mr: Handle) -> Result<()>;
    /// With `flush`, the pages are present when this returns.
    fn advise_mr(&self, pd: Handle, advice: Advice, flush: bool, ranges: &[Sge]) -> Result<()>;

    fn alloc_mw(&self, pd: Handle, mw_type: MwType) -> Result<Mw>;
    fn dealloc_mw(&self, mw: Handle) -> Result<()>;

    fn alloc_dm(&self, _length: usize, _log2_alignment: u32) -> Result<Handle> {
        Err(Errno::OPNOTSUPP)
    }
    fn free_dm(&self, _dm: Handle) -> Result<()> {
        Err(Errno::OPNOTSUPP)
    }
    fn write_dm(&self, _dm: Handle, _offset: u64, _from: &[u8]) -> Result<()> {
        Err(Errno::OPNOTSUPP)
    }
    fn read_dm(&self, _dm: Handle, _offset: u64, _into: &mut [u8]) -> Result<()> {
        Err(Errno::OPNOTSUPP)
    }

    fn create_ah(&self, pd: Handle, attr: &AhAttr) -> Result<Ah>;
    fn destroy_ah(&self, ah: Handle) -> Result<()>;

    fn create_cq(&self, init: &CqInit) -> Result<Cq>;
    /// Replaces `ring` with one that has the same content. Pollers are locked out meanwhile.
    fn resize_cq(&self, cq: Handle, entries: u32, ring: &mut Consumer<Cqe>) -> Result<()>;
    fn notify_cq(&self, cq: Handle, solicited_only: bool) -> Result<()>;
    fn destroy_cq(&self, cq: Handle) -> Result<CqEvents>;

    fn create_srq(&self, init: &SrqInit) -> Result<Srq>;
    /// A new size replaces `ring` with one that has the same content. Posters are locked out.
    fn modify_srq(
        &self,
        srq: Handle,
        change: SrqChange,
        ring: &mut Producer<RecvWqe>,
    ) -> Result<()>;
    fn query_srq(&self, srq: Handle) -> Result<SrqAttr>;
    fn destroy_srq(&self, srq: Handle) -> Result<u32>;

    /// The operations that a queue pair of this type can run.
    fn send_ops(&self, qp_type: QpType) -> SendOps;
    fn create_qp(&self, init: &QpInit) -> Result<Qp>;
    /// Adds a reference to an XRC receive queue pair; `destroy_qp` drops it.
    fn open_qp(&self, xrcd: Handle, number: u32, user_handle: u64) -> Result<Qp>;
    /// Also updates the queue pair's [`StateCell`], and runs sends that waited in SQD.
    fn modify_qp(&self, qp: Handle, attr: &QpAttr, mask: QpAttrMask) -> Result<()>;
    /// Every attribute but `cap`, which the caller knows.
    fn query_qp(&self, qp: Handle) -> Result<QpAttr>;
    fn destroy_qp(&self, qp: Handle) -> Result<u32>;
    fn attach_multicast(&self, qp: Handle, group: &Gid, lid: u16) -> Result<()>;
    fn detach_multicast(&self, qp: Handle, group: &Gid, lid: u16) -> Result<()>;

    /// The domain of `file`'s inode, or a private one; `open_flags` has `O_CREAT` and `O_EXCL`.
    fn open_xrcd(&self, file: Option<RawFd>, open_flags: i32) -> Result<Handle>;
    fn close_xrcd(&self, xrcd: Handle) -> Result<()>;
}

/// Tells the device about one queue pair's new work. It is called with no queue locked.
pub trait Doorbell: Send + Sync {
    /// Sends were published.
    fn ring_send(&self);
    /// Receives were published while the queue pair was in ERR.
    fn flush_receives(&self);
}

/// Lets a device work in the thread that polls.
pub trait Progress: Send + Sync {
    /// Returns how many completions the queue has been given so far, which wraps. If that is still
    /// `drained_at`, the count when it was last emptied, it is empty and its lock can be spared.
    /// It is called with no queue locked.
    fn progress(&self, drained_at: u32) -> u32;
}

/// The answer to `ibv_query_device_ex`.
#[derive(Clone, Debug, Default)]
pub struct DeviceAttr {
    pub firmware: String,
    pub limits: DeviceLimits,
    /// All 64 bits; the low half is repeated in `limits`.
    pub caps: DeviceCaps,
    pub odp: OdpCaps,
    pub xrc_odp: OdpOps,
    /// Zero if completions have no timestamps.
    pub timestamp_mask: u64,
    pub clock_khz: u64,
    pub max_dm_size: u64,
}

/// A range of the process's memory, and the address by which work requests name its first byte.
#[derive(Clone, Copy, Debug)]
pub struct HostRange {
    pub addr: u64,
    pub length: u64,
    pub iova: u64,
}

/// What a memory region covers.
#[derive(Clone, Copy, Debug)]
pub enum MrSource {
    /// With `ON_DEMAND`, address 0 and length `u64::MAX` mean the whole address space.
    Host(HostRange),
    /// `fd` is the program's, and may be any number.
    DmaBuf {
        fd: RawFd,
        offset: u64,
        length: u64,
        iova: u64,
    },
    DeviceMemory {
        dm: Handle,
        offset: u64,
        length: u64,
    },
    /// Reads as zeros and discards writes; local only.
    Null,
}

/// The parts of a region that `rereg_mr` replaces.
#[derive(Clone, Copy, Debug)]
pub struct MrChange {
    pub range: Option<HostRange>,
    pub pd: Option<Handle>,
    pub access: Option<Access>,
}

#[derive(Clone, Copy, Debug)]
pub struct Mr {
    pub handle: Handle,
    pub lkey: u32,
    pub rkey: u32,
}

#[derive(Clone, Copy, Debug)]
pub struct Mw {
    pub handle: Handle,
    pub rkey: u32,
}

#[derive(Clone, Copy, Debug)]
pub struct Ah {
    pub handle: Handle,
    /// Goes in each send's `ah_num`. If it is zero, the send carries the route itself.
    pub index: u32,
}

#[derive(Clone, Copy, Debug)]
pub struct CqInit {
    pub user_handle: u64,
    pub entries: u32,
    pub channel: Option<RawFd>,
    pub vector: u32,
    pub timestamps: bool,
    pub ignore_overrun: bool,
}

pub struct Cq {
    pub handle: Handle,
    /// Its capacity is the size that the program is told.
    pub ring: Consumer<Cqe>,
    pub progress: Option<Arc<dyn Progress>>,
}

/// How many of a completion queue's events the program has read.
#[derive(Clone, Copy, Debug, Default)]
pub struct CqEvents {
    pub completion: u32,
    pub asynchronous: u32,
}

#[derive(Clone, Copy, Debug)]
pub struct SrqInit {
    pub user_handle: u64,
    pub pd: Handle,
    pub attr: SrqAttr,
    pub xrc: Option<XrcSrq>,
}

/// What only an XRC shared receive queue has.
#[derive(Clone, Copy, Debug)]
pub struct XrcSrq {
    pub xrcd: Handle,
    pub cq: Handle,
}

pub struct Srq {
    pub handle: Handle,
    /// What XRC requests name it by.
    pub number: u32,
    pub max_sge: u32,
    /// Its capacity is the size that the program is told.
    pub ring: Producer<RecvWqe>,
}

#[derive(Clone, Copy, Debug)]
pub struct SrqChange {
    pub max_wr: Option<u32>,
    pub limit: Option<u32>,
}

/// The front end has checked that the objects suit the type. XRC_RECV has only `xrcd`; XRC_SEND has
/// `pd` and `send_cq`; the others have `pd`, both completion queues and perhaps `srq`.
#[derive(Clone, Copy, Debug)]
pub struct QpInit {
    pub user_handle: u64,
    pub qp_type: QpType,
    pub pd: Option<Handle>,
    pub xrcd: Option<Handle>,
    pub send_cq: Option<Handle>,
    pub recv_cq: Option<Handle>,
    pub srq: Option<Handle>,
    /// The sizes of a queue that the queue pair lacks are zero.
    pub cap: QpCap,
    pub signal_all: bool,
    /// `IBV_QP_CREATE_BLOCK_SELF_MCAST_LB`.
    pub block_own_multicast: bool,
}

pub struct Qp {
    pub handle: Handle,
    pub number: u32,
    /// What was granted. The front end holds programs to its SGE and inline limits.
    pub cap: QpCap,
    /// Its slots have room for at least one SGE, whatever `cap` says.
    pub send: Option<Producer<SendWqe>>,
    pub recv: Option<Producer<RecvWqe>>,
    pub state: Arc<StateCell>,
    pub doorbell: Arc<dyn Doorbell>,
}
