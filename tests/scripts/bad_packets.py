"""Sends malformed and unauthorised packets to tests/cases/network/target.c, and checks the answers.

Usage: bad_packets.py TARGET PEER STRANGER, where the last two are IPv4 addresses of this host.
"""

import socket
import struct
import sys
from typing import NamedTuple

from scapy.contrib.roce import BTH
from scapy.layers.inet import IP, UDP

TARGET, PEER, STRANGER = sys.argv[1:]
PORT, FIRST_PSN, QKEY, REGION_BYTES = 4791, 0xFFFFF0, 0x11223344, 4096
IP_MTU_DISCOVER, IP_PMTUDISC_DO = 10, 2
WRITE_MIDDLE, WRITE, READ, ACK, FETCH_ADD, UC, UD_SEND = 0x07, 0x0A, 0x0C, 0x11, 0x14, 0x20, 0x64
ACCEPTED, SEQUENCE_ERROR, INVALID_REQUEST, ACCESS_ERROR = 0x1F, 0x60, 0x61, 0x62


class End(NamedTuple):
    qpn: int
    address: int
    key: int

    def reth(self, length: int, offset: int = 0, key_change: int = 0) -> bytes:
        return struct.pack("!QII", self.address + offset, self.key ^ key_change, length)


class Sender:
    def __init__(self, address: str) -> None:
        self.address = address
        self.socket = socket.socket(type=socket.SOCK_DGRAM)
        self.socket.setsockopt(socket.IPPROTO_IP, IP_MTU_DISCOVER, IP_PMTUDISC_DO)
        self.socket.bind((address, PORT))
        self.socket.settimeout(10)

    def build(self, end: End, opcode: int, rest: bytes, **changes: int) -> bytes:
        fields = {"opcode": opcode, "dqpn": end.qpn, "psn": FIRST_PSN, "ackreq": 1} | changes
        outer = IP(src=self.address, dst=TARGET, id=0, flags="DF") / UDP(sport=PORT, dport=PORT)
        return bytes(outer / BTH(**fields) / rest)[len(outer) :]

    def send_bytes(self, packet: bytes) -> None:
        self.socket.sendto(packet, (TARGET, PORT))

    def send(self, end: End, opcode: int, rest: bytes, **changes: int) -> None:
        self.send_bytes(self.build(end, opcode, rest, **changes))

    def expect(self, syndrome: int) -> None:
        answer = self.socket.recv(9000)
        found = (answer[0], int.from_bytes(answer[9:12], "big"), answer[12])
        assert found == (ACK, FIRST_PSN, syndrome), f"{answer.hex()} is not {syndrome:#x}"


def send_what_is_dropped(peer: Sender, rc: End, uc: End, ud: End) -> None:
    write = rc.reth(4) + b"evil"
    whole = peer.build(rc, WRITE, write)
    for packet in (b"", whole[:11], whole[:-1], whole + bytes(5000)):
        peer.send_bytes(packet)
    peer.send(rc, WRITE, write[:8])
    peer.send(rc, WRITE, write, version=1)
    peer.send(rc, 0x1F, write)
    peer.send_bytes(whole.replace(b"evil", b"vile"))
    peer.send(rc, WRITE, write, dqpn=rc.qpn ^ 0x800)
    peer.send(rc, WRITE, write, dqpn=2)
    peer.send(rc, WRITE, write, pkey=0x8001)
    peer.send(rc, UC | WRITE, write)
    peer.send(uc, UC | WRITE, uc.reth(4, key_change=1) + b"evil")
    peer.send(ud, UD_SEND, struct.pack("!II", QKEY + 1, 5) + b"evil")
    stranger = Sender(STRANGER)
    stranger.send(rc, WRITE, write)
    stranger.send(uc, UC | WRITE, uc.reth(4) + b"evil")


def send_what_is_refused(peer: Sender, ends: list[End]) -> None:
    """Each of these fails its QP."""
    peer.send(ends[0], WRITE, ends[0].reth(4, key_change=1) + b"evil")
    peer.expect(ACCESS_ERROR)
    peer.send(ends[1], READ, ends[1].reth(REGION_BYTES + 1))
    peer.expect(ACCESS_ERROR)
    peer.send(ends[2], WRITE, ends[2].reth(4, offset=REGION_BYTES - 4) + b"too long")
    peer.expect(INVALID_REQUEST)
    peer.send(ends[3], WRITE_MIDDLE, b"evil" * 1024)
    peer.expect(INVALID_REQUEST)
    peer.send(ends[4], FETCH_ADD, ends[4].reth(0, offset=4)[:12] + struct.pack("!QQ", 1, 0))
    peer.expect(INVALID_REQUEST)


def main() -> None:
    meeting = socket.create_connection((TARGET, 18515)).makefile("rwb")
    meeting.write(bytes(10) + b"\xff\xff" + socket.inet_aton(PEER))
    meeting.flush()
    meeting.read(16)
    rc, *doomed, uc, ud = (End(*struct.unpack("=3Q", meeting.read(24))) for _ in range(8))

    peer = Sender(PEER)
    send_what_is_dropped(peer, rc, uc, ud)
    # An answer to any of those would come before this one.
    peer.send(rc, WRITE, rc.reth(4) + b"evil", psn=FIRST_PSN + 1)
    peer.expect(SEQUENCE_ERROR)
    for data in (b"good", b"evil"):
        peer.send(rc, WRITE, rc.reth(4, offset=8) + data)
        peer.expect(ACCEPTED)
    send_what_is_refused(peer, doomed)
    meeting.write(bytes(8))
    meeting.flush()


main()
