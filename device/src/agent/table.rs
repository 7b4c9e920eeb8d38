//! The memory that the agent shares with all its clients.

use std::ops::RangeInclusive;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Acquire};

use super::BLOCK_SHIFT;
use crate::sys::shared::Shareable;

/// The blocks that number XRC_RECV QPs. No process owns them.
pub const XRC_BLOCKS: RangeInclusive<u16> = 4079..=4094;
pub(super) const FIRST_XRC_QPN: u32 = (*XRC_BLOCKS.start() as u32) << BLOCK_SHIFT;
pub(super) const XRC_QPS: usize = 16 << BLOCK_SHIFT;

#[repr(C)]
pub struct Table {
    /// Advances whenever a multicast group gains or loses a member.
    pub multicast_generation: AtomicU64,
    pub(super) xrc_records: [XrcRecord; XRC_QPS],
}

/// An XRC_RECV QP, which belongs to a domain and not to a process.
#[repr(C, align(128))]
pub struct XrcRecord {
    /// Zero while the record is free.
    pub qpn: AtomicU32,
    pub xrcd: AtomicU32,
    /// The QP's attributes and responder state; zero at creation.
    pub words: [AtomicU64; 15],
}

// SAFETY: it holds only atomic integers.
#[allow(unsafe_code)]
unsafe impl Shareable for Table {}

impl Table {
    #[inline]
    pub fn xrc_record(&self, qpn: u32) -> Option<&XrcRecord> {
        let record = self.xrc_records.get(qpn.checked_sub(FIRST_XRC_QPN)? as usize)?;
        (record.qpn.load(Acquire) == qpn).then_some(record)
    }
}
