"""Asking systemd for its jobs. Starting systemctl costs five times as much as the question itself.

So root makes the D-Bus call ListJobs on the socket that systemctl uses, which needs no bus daemon.
That socket is private to systemd, so systemctl is asked whenever it does not answer as expected.
"""

from __future__ import annotations

import _socket
import os
import time
from collections.abc import Sequence

from tiny_ci.host import Host, services

SOCKET = "/run/systemd/private"
SECONDS_TO_ANSWER, SECONDS_TO_COME_BACK = 25, 60
GREETING = b"\0AUTH EXTERNAL 30\r\nBEGIN\r\n"  # "30" is uid 0
WELCOME_SIZE = 37  # "OK", the server's id and a line end. A signal may follow at once.
# A method call with no body, and three header fields: the path, the interface and the member.
CALL = (
    b"l\1\0\1\0\0\0\0\1\0\0\0\x69\0\0\0"
    b"\1\1o\0\x19\0\0\0/org/freedesktop/systemd1\0\0\0\0\0\0\0"
    b"\2\1s\0\x20\0\0\0org.freedesktop.systemd1.Manager\0\0\0\0\0\0\0\0"
    b"\3\1s\0\x08\0\0\0ListJobs\0\0\0\0\0\0\0\0"
)
METHOD_RETURN, SIGNAL = 2, 4


def read(host: Host, patient: bool = True) -> list[list[str]]:
    """Each job's number, unit, type and state."""
    host.require_running()
    try:
        return _jobs(_ask())
    except OSError:
        listed = from_systemctl(host, ["list-jobs", "--no-legend", "--full"], patient)
        rows = (line.split() for line in listed.splitlines())
        return [row for row in rows if len(row) == 4 and row[0].isdigit()]


def from_systemctl(host: Host, words: list[str], patient: bool = True) -> str:
    """systemd is silent while it re-executes itself, which must not pass for an empty queue."""
    may_answer = patient and os.geteuid() == 0 and services.is_booted(host)  # others need a bus
    end = time.monotonic() + (SECONDS_TO_COME_BACK if may_answer else 0)
    while (result := host.query(["systemctl", *words], SECONDS_TO_ANSWER)).code:
        if time.monotonic() >= end:
            break
        time.sleep(0.1)
    return result.out


def _ask() -> bytes:
    """The body of the reply."""
    link = _socket.socket(_socket.AF_UNIX)
    try:
        link.settimeout(SECONDS_TO_ANSWER)
        link.connect(SOCKET)
        link.sendall(GREETING)
        if not _receive(link, WELCOME_SIZE).startswith(b"OK "):
            raise ConnectionError
        link.sendall(CALL)
        kind = SIGNAL
        while kind == SIGNAL:  # systemd sends them unasked
            head = _receive(link, 16)
            _, body_size, _, fields_size = _words(head)
            _receive(link, fields_size + -fields_size % 8)
            kind, body = head[1], _receive(link, body_size)
        if kind != METHOD_RETURN:
            raise ConnectionError
        return body
    finally:
        link.close()


def _receive(link: _socket.socket, size: int) -> bytes:
    raw = b""
    while len(raw) < size:
        if not (more := link.recv(size - len(raw))):
            raise ConnectionError
        raw += more
    return raw


def _jobs(body: bytes) -> list[list[str]]:
    """Its signature is a(usssoo): an array of structs, each a number and five strings.

    A struct starts at an even word. A string has its length, its bytes, a NUL and padding.
    """
    found, words, at = [], _words(body), 2
    while at < len(words):
        row, at = [str(words[at])], at + 1
        for _ in range(5):
            start, size = 4 * at + 4, words[at]
            row.append(body[start : start + size].decode())
            at += 2 + size // 4
        found.append(row[:4])
        at += at % 2
    return found


def _words(raw: bytes) -> Sequence[int]:
    """Of 32 bits, in this machine's byte order, which systemd uses."""
    return memoryview(raw + bytes(-len(raw) % 4)).cast("I")
