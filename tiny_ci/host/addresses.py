"""The running kernel's addresses and routes, asked for over netlink."""

from __future__ import annotations

import _socket
import sys

GET_LINKS, GET_ADDRESSES, GET_ROUTES = 18, 22, 26
DUMP, ERROR, DONE = 0x301, 2, 3
FAMILIES = {_socket.AF_INET: 4, _socket.AF_INET6: 6}
SCOPES = {0: "global", 200: "site", 253: "link", 254: "host"}
MAIN_TABLE, UNICAST = 254, 1
IFA_ADDRESS, IFA_LOCAL, IFLA_PERM_ADDRESS = 1, 2, 54
RTA_DST, RTA_OIF, RTA_GATEWAY = 1, 4, 5


def addresses() -> list[tuple[int, str, int, str]]:
    """The device index, address, prefix length and scope of each."""
    return [
        (
            _number(head[4:8]),
            _text(head[0], more.get(IFA_LOCAL) or more[IFA_ADDRESS]),
            head[1],
            SCOPES.get(head[3], "."),
        )
        for head, more in _dump(GET_ADDRESSES, 8)
    ]


def routes() -> list[tuple[int, str, int, str]]:
    """The device index, destination, prefix length and gateway of each in the main table."""
    return [
        (
            _number(more.get(RTA_OIF, b"")),
            _text(head[0], more.get(RTA_DST)),
            head[1],
            _text(head[0], more.get(RTA_GATEWAY)),
        )
        for head, more in _dump(GET_ROUTES, 12)
        if head[4] == MAIN_TABLE and head[7] == UNICAST
    ]


def permanent() -> dict[int, bytes]:
    """Each card's own MAC address, by its device index. Linux tells them since 5.6."""
    found = ((head, more.get(IFLA_PERM_ADDRESS)) for head, more in _dump(GET_LINKS, 16))
    return {_number(head[4:8]): address for head, address in found if address}


def _number(raw: bytes) -> int:
    return int.from_bytes(raw, sys.byteorder)


def _text(family: int, raw: bytes | None) -> str:
    return _socket.inet_ntop(family, raw or bytes(4 if FAMILIES[family] == 4 else 16))


def _dump(request: int, head_size: int) -> list[tuple[bytes, dict[int, bytes]]]:
    """Each reply's fixed part and its attributes."""
    fields = ((16 + head_size, 4), (request, 2), (DUMP, 2), (0, 8 + head_size))
    channel = _socket.socket(_socket.AF_NETLINK, _socket.SOCK_RAW)
    found: list[tuple[bytes, dict[int, bytes]]] = []
    try:
        channel.settimeout(2)
        channel.send(b"".join(value.to_bytes(size, sys.byteorder) for value, size in fields))
        while True:
            for message in _records(channel.recv(1 << 16), 4):
                if _number(message[4:6]) in (ERROR, DONE):
                    return found
                if message[16] in FAMILIES or request == GET_LINKS:
                    more = {_number(r[2:4]): r[4:] for r in _records(message[16 + head_size :], 2)}
                    found.append((message[16 : 16 + head_size], more))
    finally:
        channel.close()


def _records(raw: bytes, length_size: int) -> list[bytes]:
    """Each starts with its own length, and on a multiple of four."""
    records, start = [], 0
    while length := _number(raw[start : start + length_size]):
        records.append(raw[start : start + length])
        start += (length + 3) & ~3
    return records
