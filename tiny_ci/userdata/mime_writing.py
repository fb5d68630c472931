"""Writing MIME, without `email`, whose import would slow every first boot."""

from __future__ import annotations

from binascii import b2a_base64
from collections.abc import Sequence

from tiny_ci.userdata.kinds import Part

BOUNDARY = "==tiny-ci-boundary=="  # no line of base64 starts with a dash
OWN_HEADERS = ("content-type", "content-disposition", "content-transfer-encoding", "mime-version")
BYTES_A_LINE = 57


def join(parts: Sequence[Part]) -> bytes:
    lines = [
        f'Content-Type: multipart/mixed; boundary="{BOUNDARY}"',
        "MIME-Version: 1.0",
        f"Number-Attachments: {len(parts)}",
        "",
    ]
    for part in parts:
        filename = part.filename.replace("\\", "\\\\").replace('"', '\\"')
        charset = '; charset="utf-8"' if part.kind.startswith("text/") else ""
        headers = {
            "Content-Type": part.kind + charset,
            "MIME-Version": "1.0",
            "Content-Transfer-Encoding": "base64",
            "Content-Disposition": f'attachment; filename="{filename}"',
            **{key.title(): text for key, text in part.headers.items() if key not in OWN_HEADERS},
        }
        lines.append(f"--{BOUNDARY}")
        lines += (" ".join(f"{key}: {text}".splitlines()) for key, text in headers.items())
        starts = range(0, len(part.body), BYTES_A_LINE)
        encoded = (b2a_base64(part.body[at : at + BYTES_A_LINE]).decode() for at in starts)
        lines += ("", "".join(encoded))
    return "\n".join([*lines, f"--{BOUNDARY}--", ""]).encode(errors="replace")
