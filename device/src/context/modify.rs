//! `modify_qp` and `query_qp`.

use kernel_abi::backend::Handle;
use kernel_abi::verbs::{Mtu, QpAttr, QpAttrMask as Mask, QpState, QpType};
use kernel_abi::{Errno, Result};
use transport::qp::{MAX_READS, State};
use wire::Psn;

use super::{Context, Kind, Object, address, failed, limits, transitions};
use crate::engine::{Change, Record, Settings};
use crate::port::Port;

const MIGRATED: u32 = 0;

impl Context {
    pub(super) fn modify(&self, qp: Handle, attr: &QpAttr, mask: Mask) -> Result<()> {
        // A packet that came before this call may lie in a ring that is still on its way here.
        if self.device.read_notices() {
            self.device.platform.wakeup.kick();
        }
        let (port, mut objects) = (self.device.port(), self.objects());
        let is_ending =
            [QpState::Reset, QpState::Error].map(|end| end as u32).contains(&attr.qp_state);
        if self.device.has_failed() && !is_ending {
            return Err(refused!(
                IO,
                "modify_qp: the device has failed; close it and open it again"
            ));
        }
        match objects.get(self.id, Kind::Qp, qp)? {
            Object::Qp(qp) => {
                let outcome = self.device.lanes.get(qp.lane).with(|engine| {
                    engine.settle();
                    let now = engine.query_qp(qp.number).ok_or(Errno::INVAL)?;
                    let change = changed(port, qp.qp_type, now, attr, mask)?;
                    let has_new_address = mask.contains(Mask::AV);
                    engine
                        .modify_qp(qp.number, change, has_new_address)
                        .map_err(failed("modify_qp"))
                });
                outcome.unwrap_or(Err(Errno::IO))
            }
            Object::XrcQp(qp) => {
                self.settle();
                let record = Record::find(self.device.session(), qp.number).ok_or(Errno::IO)?;
                let change = changed(port, QpType::XrcRecv, record.query(), attr, mask)?;
                record.set_settings(change.settings);
                change.receive_psn.inspect(|&psn| record.connect(psn));
                record.set_state(change.state);
                Ok(())
            }
            _ => Err(Errno::INVAL),
        }
    }

    pub(super) fn query(&self, qp: Handle) -> Result<QpAttr> {
        let found = match self.objects().get(self.id, Kind::Qp, qp)? {
            Object::Qp(qp) => {
                let query = self.device.lanes.get(qp.lane).with(|engine| {
                    engine.settle();
                    engine.query_qp(qp.number)
                });
                query.flatten()
            }
            Object::XrcQp(qp) => Record::find(self.device.session(), qp.number).map(Record::query),
            _ => None,
        };
        let Change { state, settings, send_psn, receive_psn, is_draining } =
            found.ok_or(Errno::IO)?;
        Ok(QpAttr {
            qp_state: state as u32,
            cur_qp_state: state as u32,
            path_mtu: settings.path_mtu,
            qkey: settings.qkey,
            rq_psn: receive_psn.unwrap_or_default().get(),
            sq_psn: send_psn.unwrap_or_default().get(),
            dest_qp_num: settings.peer_qpn,
            qp_access_flags: settings.access,
            ah_attr: settings.address,
            pkey_index: settings.pkey_index,
            en_sqd_async_notify: settings.notifies_drained,
            sq_draining: is_draining.into(),
            max_rd_atomic: settings.max_reads,
            max_dest_rd_atomic: settings.max_peer_reads,
            min_rnr_timer: settings.min_rnr_timer,
            port_num: 1,
            timeout: settings.timeout,
            retry_cnt: settings.retry_count,
            rnr_retry: settings.rnr_retry,
            ..QpAttr::default()
        })
    }
}

/// Checks a `modify_qp` against the QP as it is `now`, and returns what it makes of the QP.
fn changed(port: &Port, qp_type: QpType, now: Change, attr: &QpAttr, mask: Mask) -> Result<Change> {
    let mut state = now.state;
    if mask.contains(Mask::STATE) {
        let number = attr.qp_state;
        let unknown = |_| refused!(INVAL, "modify_qp: there is no state {number}");
        state = State::from_number(QpState::try_from(number).map_err(unknown)? as u32);
    }
    if mask.contains(Mask::CUR_STATE) && attr.cur_qp_state != now.state as u32 {
        return Err(refused!(
            INVAL,
            "modify_qp: cur_qp_state is wrong: the QP is in {}",
            now.state.name()
        ));
    }
    let mask = transitions::check(qp_type, now.state, state, mask)?;
    if now.is_draining && mask.contains(Mask::AV) {
        return Err(refused!(
            BUSY,
            "modify_qp: the address cannot change until the QP has drained"
        ));
    }
    let mut settings = if state == State::Reset { Settings::default() } else { now.settings };
    if qp_type == QpType::Ud {
        settings.path_mtu = limits::active_mtu(port);
    }
    set_path(port, &mut settings, attr, mask)?;
    set_numbers(&mut settings, attr, mask)?;
    if (now.state, state) == (State::ReadyToSend, State::SendDrain) {
        settings.notifies_drained =
            u8::from(mask.contains(Mask::EN_SQD_ASYNC_NOTIFY) && attr.en_sqd_async_notify != 0);
    }
    let send_psn = mask.contains(Mask::SQ_PSN).then_some(Psn::new(attr.sq_psn));
    let receive_psn = mask.contains(Mask::RQ_PSN).then_some(Psn::new(attr.rq_psn));
    Ok(Change { state, settings, send_psn, receive_psn, is_draining: false })
}

fn set_path(port: &Port, settings: &mut Settings, attr: &QpAttr, mask: Mask) -> Result<()> {
    if mask.contains(Mask::ALT_PATH)
        || mask.contains(Mask::PATH_MIG_STATE) && attr.path_mig_state != MIGRATED
    {
        return Err(refused!(OPNOTSUPP, "modify_qp: the device has no alternate paths"));
    }
    if mask.contains(Mask::PORT) {
        address::check_port("modify_qp", attr.port_num)?;
    }
    if mask.contains(Mask::PKEY_INDEX) {
        let (index, count) = (attr.pkey_index, port.pkeys().len());
        let unknown =
            || refused!(INVAL, "modify_qp: pkey_index is {index}, but there are {count} P_Keys");
        settings.pkey = *port.pkeys().get(usize::from(index)).ok_or_else(unknown)?;
        settings.pkey_index = index;
    }
    if mask.contains(Mask::AV) {
        let (source, is_near) = address::resolve_peer(port, &attr.ah_attr)?;
        if !mask.contains(Mask::PATH_MTU) && u8::from(is_near) != settings.is_near {
            return Err(refused!(INVAL, "modify_qp: a connection cannot move to another host"));
        }
        (settings.address, settings.source_gid) = (attr.ah_attr, source.octets());
        settings.is_near = is_near.into();
    }
    if mask.contains(Mask::PATH_MTU) {
        let unknown =
            |_| refused!(INVAL, "modify_qp: path_mtu {} is not an ibv_mtu", attr.path_mtu);
        let (bytes, most) =
            (Mtu::try_from(attr.path_mtu).map_err(unknown)?.bytes(), port.active_mtu());
        if bytes > most && settings.is_near == 0 {
            return Err(refused!(INVAL, "modify_qp: path_mtu is {bytes}, above the port's {most}"));
        }
        settings.path_mtu = attr.path_mtu;
    }
    if mask.contains(Mask::DEST_QPN) {
        settings.peer_qpn = attr.dest_qp_num & 0xff_ffff;
    }
    Ok(())
}

fn set_numbers(settings: &mut Settings, attr: &QpAttr, mask: Mask) -> Result<()> {
    if mask.contains(Mask::QKEY) {
        settings.qkey = attr.qkey;
    }
    if mask.contains(Mask::ACCESS_FLAGS) {
        settings.access = attr.qp_access_flags;
    }
    let reads = MAX_READS as u8;
    // Hardware keeps three bits of a retry count, and programs rely on its not refusing more.
    let numbers = [
        (Mask::TIMEOUT, "timeout", &mut settings.timeout, attr.timeout, 31),
        (Mask::RETRY_CNT, "retry_cnt", &mut settings.retry_count, attr.retry_cnt.min(7), 7),
        (Mask::RNR_RETRY, "rnr_retry", &mut settings.rnr_retry, attr.rnr_retry.min(7), 7),
        (Mask::MIN_RNR_TIMER, "min_rnr_timer", &mut settings.min_rnr_timer, attr.min_rnr_timer, 31),
        (
            Mask::MAX_QP_RD_ATOMIC,
            "max_rd_atomic",
            &mut settings.max_reads,
            attr.max_rd_atomic,
            reads,
        ),
        (
            Mask::MAX_DEST_RD_ATOMIC,
            "max_dest_rd_atomic",
            &mut settings.max_peer_reads,
            attr.max_dest_rd_atomic,
            reads,
        ),
    ];
    for (_, name, setting, value, most) in numbers.into_iter().filter(|row| mask.contains(row.0)) {
        if value > most {
            return Err(refused!(INVAL, "modify_qp: {name} is {value}, above {most}"));
        }
        *setting = value;
    }
    Ok(())
}
