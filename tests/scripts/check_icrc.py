"""Recomputes with scapy the ICRC of every IPv4 packet in a capture. Usage: check_icrc.py PCAP"""

import sys

from scapy.contrib.roce import BTH
from scapy.layers.inet import IP
from scapy.utils import PcapReader


def main() -> None:
    checked = later_segments = 0
    for frame in PcapReader(sys.argv[1]):
        if IP not in frame:
            continue
        packet = frame[IP]
        if packet[BTH].compute_icrc(b"") != bytes(packet)[-4:]:
            sys.exit(f"wrong ICRC in packet {checked + 1}: {packet!r}")
        checked += 1
        later_segments += packet.id > 0
    print(f"checked: {checked}, later segments: {later_segments}")


main()
