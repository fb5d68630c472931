"""Importing this keeps a process off the live root and off every host but loopback.

Of Unix sockets, it may reach only those in a scratch folder.
"""

import ipaddress
import os
import sys

from tests.support import byte_code

os.environ["TINY_CI_REFUSE_LIVE_ROOT"] = "1"
byte_code.use_if_asked()
refused = []


class OutsideHost(BaseException):
    """Not an Exception, so that no error handling in the product can swallow it."""


def is_loopback(host):
    host = host.decode() if isinstance(host, bytes) else host
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host in ("localhost", None)


def is_scratch(path):
    folders = (os.environ.get("TMPDIR") or "/tmp", "/dev/shm")
    inside = tuple(f"{os.path.realpath(folder)}/" for folder in folders)
    return not path.startswith("\0") and os.path.realpath(path).startswith(inside)


def watch(event, arguments):
    if event in ("socket.connect", "socket.sendto"):
        address = arguments[1]
        if isinstance(address, (str, bytes)) and not is_scratch(os.fsdecode(address)):
            refused.append(address)
            raise OutsideHost(address)
        host = address[0] if isinstance(address, tuple) and isinstance(address[0], str) else None
    elif event in ("socket.getaddrinfo", "socket.gethostbyname", "socket.gethostbyaddr"):
        host = arguments[0]
    else:
        return
    if not is_loopback(host):
        refused.append(host)
        raise OutsideHost(host)


sys.addaudithook(watch)
