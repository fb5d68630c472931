"""Extended attributes: ACLs, capabilities and the SELinux label."""

from __future__ import annotations

import errno
import os

ACL = "system.posix_acl_access"
# These sign the old content, so they are not copied.
SIGNATURES = ("security.ima", "security.evm")
IGNORED_ERRNOS = (errno.ENOTSUP, errno.EPERM, errno.EACCES)
# An ACL is a 4-byte version, then 8-byte entries: tag, rights, id. These tags mirror the mode.
MODE_SHIFT_OF_TAG = {0x01: 6, 0x10: 3, 0x20: 0}


def carry_over(old_path: str, descriptor: int, mode: int) -> None:
    """Copy the old file's attributes to its replacement. The ACL grants no more than `mode`."""
    try:
        names = os.listxattr(old_path, follow_symlinks=False)
    except OSError as error:
        if error.errno not in IGNORED_ERRNOS:
            raise
        return
    for name in (name for name in names if name not in SIGNATURES):
        try:
            value = os.getxattr(old_path, name, follow_symlinks=False)
            os.setxattr(descriptor, name, _acl_with_mode(value, mode) if name == ACL else value)
        except OSError as error:
            if error.errno not in IGNORED_ERRNOS:
                raise


def _acl_with_mode(acl: bytes, mode: int) -> bytes:
    entries = bytearray(acl)
    for start in range(4, len(entries), 8):
        if entries[start] in MODE_SHIFT_OF_TAG:
            entries[start + 2] = mode >> MODE_SHIFT_OF_TAG[entries[start]] & 7
    return bytes(entries)
