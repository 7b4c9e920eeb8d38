//! The classic BPF programs by which the kernel picks a socket for each packet.

use libc::{
    BPF_A, BPF_ABS, BPF_ALU, BPF_B, BPF_H, BPF_IMM, BPF_JEQ, BPF_JGE, BPF_JMP, BPF_LD, BPF_LDX,
    BPF_LEN, BPF_MISC, BPF_RET, BPF_RSH, BPF_TXA, sock_filter,
};
use wire::{Opcode, Operation, Position, Service};

use super::Group;

// Offsets from the BTH of the 16 bits that begin with a number's 12-bit block.
const DESTINATION_QPN: u32 = 5;
const SRQ_NUMBER: u32 = 13;
const UDP_HEADER_LEN: u32 = 8;

/// XRC requests go by the block of their SRQ number, all else by the block of the destination QP.
/// An unknown SRQ goes to some process, which can answer it; the rest of the unknown to the agent.
pub fn program(owners: &[(u16, usize)]) -> Vec<sock_filter> {
    let xrc = |operation, position| {
        u32::from(Opcode::new(Service::Xrc, operation, position, wire::Extra::None).to_byte())
    };
    let first_response = xrc(Operation::ReadResponse, Position::First);
    let last_response = xrc(Operation::AtomicAck, Position::Only);
    let any_process = owners.iter().map(|&(_, slot)| slot).find(|&slot| slot != Group::AGENT);
    let mut program = vec![
        step(BPF_LD | BPF_B | BPF_ABS, 0),
        jump(BPF_JGE, Service::Xrc as u32, 0, 5),
        jump(BPF_JGE, first_response, 0, 1),
        jump(BPF_JGE, last_response + 1, 0, 3),
        // An XRC request.
        step(BPF_LD | BPF_H | BPF_ABS, SRQ_NUMBER),
        step(BPF_LDX | BPF_IMM, any_process.unwrap_or(Group::AGENT) as u32),
        step(BPF_JMP, 2),
        // Anything else.
        step(BPF_LD | BPF_H | BPF_ABS, DESTINATION_QPN),
        step(BPF_LDX | BPF_IMM, Group::AGENT as u32),
        // Both.
        step(BPF_ALU | BPF_RSH, 4),
    ];
    for &(block, slot) in owners {
        program.extend([jump(BPF_JEQ, block.into(), 0, 1), step(BPF_RET, slot as u32)]);
    }
    program.extend([step(BPF_MISC | BPF_TXA, 0), step(BPF_RET | BPF_A, 0)]);
    program
}

/// A socket filter, which sees the UDP header too, that drops packets for the multicast QP.
pub fn multicast_filter() -> [sock_filter; 6] {
    [
        // A runt passes, to be counted.
        step(BPF_LD | BPF_LEN, 0),
        jump(BPF_JGE, UDP_HEADER_LEN + DESTINATION_QPN + 2, 0, 3),
        step(BPF_LD | BPF_H | BPF_ABS, UDP_HEADER_LEN + DESTINATION_QPN),
        jump(BPF_JEQ, wire::MULTICAST_QPN >> 8, 0, 1),
        step(BPF_RET, 0),
        step(BPF_RET, u32::MAX),
    ]
}

fn step(code: u32, k: u32) -> sock_filter {
    sock_filter { code: code as u16, jt: 0, jf: 0, k }
}

/// Skips `if_true` or `if_false` instructions.
fn jump(test: u32, k: u32, if_true: u8, if_false: u8) -> sock_filter {
    sock_filter { jt: if_true, jf: if_false, ..step(BPF_JMP | test, k) }
}
