//! The link on the loopback interface of a network namespace of its own.

use std::convert::Infallible;
use std::net::{Ipv4Addr, Ipv6Addr, UdpSocket};
use std::process::Command;

use wire::{Header, Opcode, Operation, Path, Psn, Service, UDP_PORT};

use super::{Group, Receiver, Sender, socket};
use crate::counters::DropReason;

const LOOPBACK: u32 = 1;
const IPV4: Ipv6Addr = Ipv4Addr::LOCALHOST.to_ipv6_mapped();

type Received = Result<(Path, Header, Vec<u8>), DropReason>;

/// Runs the calling test again inside a new namespace, where `body` is called.
fn isolated(body: fn()) {
    const INSIDE: &str = "FERROCE_TEST_INSIDE_NAMESPACE";
    if std::env::var_os(INSIDE).is_some() {
        return body();
    }
    let output = Command::new("unshare")
        .args([
            "-rn",
            "sh",
            "-c",
            "PATH=$PATH:/usr/sbin:/sbin ip link set lo up && exec \"$@\"",
            "sh",
        ])
        .arg(std::env::current_exe().unwrap())
        .args(["--exact", std::thread::current().name().unwrap()])
        .env(INSIDE, "1")
        .output()
        .unwrap();
    let text = String::from_utf8_lossy(&output.stdout) + String::from_utf8_lossy(&output.stderr);
    assert!(text.contains("ok. 1 passed"), "{text}");
}

fn receiver(group: &Group, slot: usize) -> Receiver {
    Receiver::new(group.socket(slot).try_clone_to_owned().unwrap(), LOOPBACK).unwrap()
}

fn header(service: Service, operation: Operation, qpn: u32) -> Header {
    Header::new(Opcode::only(service, operation), 0xffff, qpn, Psn::new(1))
}

fn send(sender: &mut Sender, path: &Path, header: &Header, payload: &[u8]) {
    let route = sender.route(path, 0).unwrap();
    let Ok(()) = sender.send(route, header, payload.len(), |room| {
        room.copy_from_slice(payload);
        Ok::<_, Infallible>(())
    });
}

/// The packets of each system call, until none comes for a while.
fn drain(receiver: &mut Receiver) -> Vec<Vec<Received>> {
    use rustix::event::{PollFd, PollFlags, Timespec, poll};
    let wait = Timespec { tv_sec: 0, tv_nsec: 50_000_000 };
    let mut calls = Vec::new();
    while poll(&mut [PollFd::new(receiver, PollFlags::IN)], Some(&wait)) == Ok(1) {
        let mut packets = Vec::new();
        receiver.receive(|got| packets.push(got.map(|d| (d.path, d.header, d.payload.to_vec()))));
        calls.push(packets);
    }
    calls
}

#[test]
fn packets_travel_in_batches_with_their_path() {
    isolated(|| {
        let group = Group::bind("lo", LOOPBACK).unwrap();
        let (mut sender, mut receiver) = (Sender::new(LOOPBACK), receiver(&group, Group::AGENT));
        let ends = [(IPV4, 0), (Ipv6Addr::LOCALHOST, 0x12345)];
        // The first hop limit becomes the socket's own.
        let hops = [9, 200, 9].into_iter().flat_map(|limit| ends.map(|end| (end, limit)));
        for ((gid, flow_label), hop_limit) in hops {
            let path = Path { traffic_class: 0x6a, hop_limit, flow_label, ..Path::new(gid, gid) };
            let header = header(Service::Rc, Operation::Send, 5);
            let lengths = [[4096; 17].as_slice(), &[1, 1, 2, 0, 9], &[8; 70]].concat();
            let payloads = lengths.iter().zip(1..).map(|(&length, byte)| vec![byte; length]);
            let sent: Vec<Received> = payloads
                .inspect(|payload| send(&mut sender, &path, &header, payload))
                .map(|payload| Ok((path, header, payload)))
                .collect();
            sender.flush();
            let calls = drain(&mut receiver);
            assert_eq!(calls.iter().map(Vec::len).collect::<Vec<_>>(), [15, 3, 3, 2, 64, 5]);
            assert_eq!(calls.concat(), sent);
        }
        assert_eq!(sender.take_losses(), 0);
    });
}

#[test]
fn a_refusal_to_segment_loses_nothing() {
    isolated(|| {
        let group = Group::bind("lo", LOOPBACK).unwrap();
        let (mut sender, mut receiver) = (Sender::new(LOOPBACK), receiver(&group, Group::AGENT));
        let (path, header) = (Path::new(IPV4, IPV4), header(Service::Rc, Operation::Send, 5));
        send(&mut sender, &path, &header, b"data");
        // The kernel does not segment for a socket without checksums.
        socket::set(&sender.sockets[0], (libc::SOL_SOCKET, libc::SO_NO_CHECK), 1).unwrap();
        (0..99).for_each(|_| send(&mut sender, &path, &header, b"data"));
        sender.flush();
        assert_eq!(drain(&mut receiver), vec![vec![Ok((path, header, b"data".to_vec()))]; 100]);
        assert_eq!(sender.take_losses(), 0);
    });
}

#[test]
fn bad_packets_are_named_and_refused_ones_counted() {
    isolated(|| {
        let group = Group::bind("lo", LOOPBACK).unwrap();
        let (mut sender, mut receiver) = (Sender::new(LOOPBACK), receiver(&group, Group::AGENT));
        let header = header(Service::Rc, Operation::Send, 5);
        let route = sender.route(&Path::new(IPV4, IPV4), 0).unwrap();
        assert_eq!(sender.send(route, &header, 4, |_| Err("unreadable")), Err("unreadable"));
        let Ok(()) = sender.send_corrupted(route, &header, 4, |_| Ok::<_, Infallible>(()));
        let stranger = UdpSocket::bind("127.0.0.1:0").unwrap();
        for length in [0, 15, 17, 9000] {
            stranger.send_to(&vec![0; length], ("127.0.0.1", UDP_PORT)).unwrap();
        }
        let received = drain(&mut receiver).concat();
        assert_eq!(received[0], Err(DropReason::BadIcrc));
        assert_eq!(received[1..], vec![Err(DropReason::Malformed); 4]);

        assert!(sender.route(&Path::new(IPV4, Ipv6Addr::LOCALHOST), 0).is_err());
        let unrouted = Path::new(Ipv6Addr::LOCALHOST, "fd00::1".parse().unwrap());
        (0..3).for_each(|_| send(&mut sender, &unrouted, &header, b""));
        sender.flush();
        assert_eq!([sender.take_losses(), sender.take_losses()], [3, 0]);
    });
}

#[test]
fn each_packet_reaches_the_owner_of_its_block() {
    isolated(|| {
        use Operation::*;
        let mut group = Group::bind("lo", LOOPBACK).unwrap();
        let [a, b] = [(); 2].map(|()| group.acquire().unwrap());
        group.steer([(0x123, a), (0xffe, b)]).unwrap();
        let xrc = |operation, srq_number| {
            let request = header(Service::Xrc, operation, 0x123000);
            Header { srq_number, ..request }
        };
        let cases = [
            (header(Service::Ud, Send, 1), Group::AGENT),
            (header(Service::Rc, Send, 0x123fff), a),
            (header(Service::Uc, Write, 0xffe000), b),
            (header(Service::Rc, Ack, 0x124000), Group::AGENT),
            (header(Service::Xrc, Ack, 0xffe001), b),
            (header(Service::Xrc, AtomicAck, 0xffe002), b),
            (xrc(Send, 0xffe003), b),
            (xrc(Read, 0xffe004), b),
            (xrc(CompareSwap, 0xffe005), b),
            (xrc(Send, 0x555000), a),
        ];
        let mut sender = Sender::new(LOOPBACK);
        for gid in [IPV4, Ipv6Addr::LOCALHOST] {
            for (header, _) in &cases {
                send(&mut sender, &Path::new(gid, gid), header, b"");
                sender.flush();
            }
            let key = |header: &Header| (header.destination_qpn, header.srq_number);
            for slot in [Group::AGENT, a, b] {
                let got = drain(&mut receiver(&group, slot)).concat();
                let wanted = cases.iter().filter(|case| case.1 == slot).map(|case| key(&case.0));
                assert!(got.iter().map(|got| key(&got.as_ref().unwrap().1)).eq(wanted), "{got:?}");
            }
        }

        send(&mut sender, &Path::new(IPV4, IPV4), &cases[1].0, b"stale");
        sender.flush();
        group.release(a, []);
        assert_eq!(group.acquire().unwrap(), a);
        assert!(drain(&mut receiver(&group, a)).is_empty());
    });
}

#[test]
fn a_taken_port_is_explained() {
    isolated(|| {
        let _first = Group::bind("lo", LOOPBACK).unwrap();
        let text = Group::bind("lo", LOOPBACK).err().unwrap().to_string();
        assert!(text.contains("4791 on lo") && text.contains("network namespace"), "{text}");
    });
}
