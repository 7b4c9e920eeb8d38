//! The two verbs that exist only as ioctl methods, numbered as in `<rdma/ib_user_ioctl_cmds.h>`.

use std::os::fd::RawFd;

use super::channel::{Attr, Channel, refused};
use crate::Result;
use crate::backend::{Handle, Mr};
use crate::verbs::{Access, Advice, Sge};

const ADVISE_MR: (u16, u16) = (7, 2);
const REG_DMABUF_MR: (u16, u16) = (7, 4);

/// As many as an attribute's 16-bit length can describe.
const RANGES_PER_CALL: usize = u16::MAX as usize / size_of::<Sge>();

impl Channel {
    pub(super) fn advise_mr(
        self,
        pd: Handle,
        advice: Advice,
        flush: bool,
        ranges: &[Sge],
    ) -> Result<()> {
        let (advice, flags) = (advice as u64, u32::from(flush));
        ranges.chunks(RANGES_PER_CALL).try_for_each(|ranges| {
            let mut attrs = [
                Attr::object(0, pd),
                Attr::input(1, &advice),
                Attr::input(2, &flags),
                Attr::input(3, ranges),
            ];
            self.method(ADVISE_MR, &mut attrs)
                .map_err(|errno| refused(format_args!("AdviseMr"), errno))
        })
    }

    pub(super) fn reg_dmabuf_mr(
        self,
        pd: Handle,
        fd: RawFd,
        [offset, length, iova]: [u64; 3],
        access: Access,
    ) -> Result<Mr> {
        let (access, mut lkey, mut rkey) = (access.bits(), 0, 0);
        let mut attrs = [
            Attr::object(0, 0),
            Attr::object(1, pd),
            Attr::input(2, &offset),
            Attr::input(3, &length),
            Attr::input(4, &iova),
            Attr::input(5, &fd),
            Attr::input(6, &access),
            Attr::output(7, &mut lkey),
            Attr::output(8, &mut rkey),
        ];
        self.method(REG_DMABUF_MR, &mut attrs)
            .map_err(|errno| refused(format_args!("RegDmabufMr"), errno))?;
        Ok(Mr { handle: attrs[0].handle(), lkey, rkey })
    }
}
