"""keys_to_console: show the host keys, so that a first login can check them."""

from __future__ import annotations

import binascii
from collections.abc import Iterator

from tiny_ci.config.problems import Problems
from tiny_ci.config.values import Config
from tiny_ci.engine.context import Context
from tiny_ci.errors import Skip
from tiny_ci.host import Host, sshd_config
from tiny_ci.support.ssh import dropbear, fingerprint, host_keys

Hidden = tuple[list[str], list[str]]  # the types whose fingerprint, and whose key, stay unshown

RULE = "#" * 61
NAMES = {"ssh-ed25519": "ED25519", "ssh-rsa": "RSA", "ssh-dss": "DSA"}


def parse(config: Config, problems: Problems) -> Hidden | None:
    emit = config["ssh"].only("emit_keys_to_console")["emit_keys_to_console"].flag(True)
    hidden = config["ssh_fp_console_blacklist"].words(), config["ssh_key_console_blacklist"].words()
    return hidden if emit else None


def run(hidden: Hidden, context: Context) -> None:
    host = context.host
    if host.dry:
        return
    keys = [(_type(blob), blob, comment) for blob, comment in _public_keys(host) if _type(blob)]
    if not keys:
        raise Skip("there are no host keys")
    prints = [_fingerprint(*key) for key in keys if key[0] not in hidden[0]]
    lines = [f"{k} {_base64(blob)} {note}".strip() for k, blob, note in keys if k not in hidden[1]]
    framed = [RULE, *_between("FINGERPRINTS", prints), RULE] if prints else []
    text = "\n".join([*framed, *(_between("KEYS", lines) if lines else ())])
    try:
        context.show_on_console(text)  # the journal would put a prefix on each line
    except OSError:
        context.say(text)
    if host.live:
        _to_syslog(framed)


def _public_keys(host: Host) -> Iterator[tuple[bytes, str]]:
    for text in sshd_config.public_keys(host).values() if host_keys.for_openssh(host) else ():
        words = text.partition("\n")[0].split()
        try:
            yield binascii.a2b_base64("".join(words[1:2])), " ".join(words[2:])
        except ValueError:
            continue
    for path in dropbear.present_keys(host) if host_keys.for_dropbear(host) else ():
        yield dropbear.public_key(host.read(path) or b""), ""


def _type(blob: bytes) -> str:
    fields = dropbear.fields_of(blob)
    return fields[0].decode(errors="replace") if fields[1:] else ""


def _fingerprint(kind: str, blob: bytes, comment: str) -> str:
    """The line that `ssh-keygen -l` prints."""
    fields = dropbear.fields_of(blob)
    if kind in ("ssh-rsa", "ssh-dss"):
        bits = str(max(int.from_bytes(field, "big").bit_length() for field in fields[1:]))
    else:
        bits = kind.partition("nistp")[2] or "256"
    digest = _base64(fingerprint.of(blob)).rstrip("=")
    return f"{bits} SHA256:{digest} {comment or 'no comment'} ({NAMES.get(kind, 'ECDSA')})"


def _base64(data: bytes) -> str:
    return binascii.b2a_base64(data, newline=False).decode()


def _between(title: str, lines: list[str]) -> list[str]:
    return [f"-----BEGIN SSH HOST KEY {title}-----", *lines, f"-----END SSH HOST KEY {title}-----"]


def _to_syslog(lines: list[str]) -> None:
    try:
        import syslog
    except ImportError:
        return
    syslog.openlog("cloud-init", facility=syslog.LOG_USER)
    for line in lines:
        syslog.syslog(syslog.LOG_INFO, line)
    syslog.closelog()
