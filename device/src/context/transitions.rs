//! Which state a QP may move to, and with which attributes (IBTA volume 1, 11.2.5.2).

use kernel_abi::Result;
use kernel_abi::verbs::{QpAttrMask as Mask, QpType};
use transport::qp::State;

const RESPONDER: Mask = Mask::MAX_DEST_RD_ATOMIC.union(Mask::MIN_RNR_TIMER);
const REQUESTER: Mask = Mask::MAX_QP_RD_ATOMIC.union(Mask::RETRY_CNT).union(Mask::RNR_RETRY);

/// Returns `mask` without the bits of the half that an XRC QP lacks, which are ignored.
pub fn check(qp_type: QpType, from: State, to: State, mask: Mask) -> Result<Mask> {
    let (from_name, to_name) = (from.name(), to.name());
    let Some((required, optional)) = attributes(qp_type, from, to) else {
        return Err(refused!(INVAL, "modify_qp: a QP cannot go from {from_name} to {to_name}"));
    };
    let ignored = match qp_type {
        QpType::XrcSend => RESPONDER,
        QpType::XrcRecv => REQUESTER,
        _ => Mask::empty(),
    };
    let (mask, required) = (mask - ignored, required - ignored);
    let faults =
        [("lacks", required - mask), ("cannot take", mask - required - optional - Mask::STATE)];
    let faults: Vec<_> = (faults.into_iter().filter(|(_, bits)| !bits.is_empty()))
        .map(|(fault, bits)| format!("{fault} {}", names(bits)))
        .collect();
    if !faults.is_empty() {
        let faults = faults.join(", and ");
        return Err(refused!(
            INVAL,
            "modify_qp: {qp_type:?} from {from_name} to {to_name} {faults}"
        ));
    }
    Ok(mask)
}

fn names(mask: Mask) -> String {
    let mut names: Vec<_> = mask.iter_names().map(|(name, _)| format!("IBV_QP_{name}")).collect();
    let unknown = mask.bits() & !Mask::all().bits();
    names.extend((unknown != 0).then(|| format!("{unknown:#x}")));
    names.join(" | ")
}

/// The required and the optional attributes of a legal transition.
fn attributes(qp_type: QpType, from: State, to: State) -> Option<(Mask, Mask)> {
    use State::*;
    let none = Mask::empty();
    let by_type = |datagram, connected, reliable: Mask| match qp_type {
        QpType::Ud => datagram,
        QpType::Uc => connected,
        _ => connected | reliable,
    };
    let (access, paths) = (Mask::ACCESS_FLAGS, Mask::ALT_PATH | Mask::PATH_MIG_STATE);
    let initial = Mask::PKEY_INDEX | Mask::PORT | by_type(Mask::QKEY, access, none);
    let running = Mask::CUR_STATE | by_type(Mask::QKEY, access | paths, Mask::MIN_RNR_TIMER);
    Some(match (from, to) {
        (_, Reset) => (none, none),
        (Reset, Init) => (initial, none),
        (Reset, _) => return None,
        (_, Error) => (none, none),
        (Init, Init) => (none, initial),
        (Init, ReadyToReceive) => (
            by_type(none, Mask::AV | Mask::PATH_MTU | Mask::DEST_QPN | Mask::RQ_PSN, RESPONDER),
            Mask::PKEY_INDEX | by_type(Mask::QKEY, access | Mask::ALT_PATH, none),
        ),
        (ReadyToReceive, ReadyToSend) => {
            (Mask::SQ_PSN | by_type(none, none, Mask::TIMEOUT | REQUESTER), running)
        }
        (ReadyToSend | SendDrain, ReadyToSend) => (none, running),
        (ReadyToSend, SendDrain) => (none, Mask::EN_SQD_ASYNC_NOTIFY),
        (SendDrain, SendDrain) => {
            let reliable = Mask::PORT | Mask::TIMEOUT | REQUESTER | RESPONDER;
            (none, Mask::PKEY_INDEX | by_type(Mask::QKEY, Mask::AV | access | paths, reliable))
        }
        (SendError, ReadyToSend) => (none, Mask::CUR_STATE | by_type(Mask::QKEY, access, none)),
        _ => return None,
    })
}
