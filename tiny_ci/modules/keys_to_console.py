"""keys_to_console: show the host keys, so that a first login can check them."""

from __future__ import annotations

from tiny_ci.config.problems import Problems
from tiny_ci.config.values import Config
from tiny_ci.engine.context import Context
from tiny_ci.errors import Skip
from tiny_ci.support.ssh import public_keys

Hidden = tuple[list[str], list[str]]  # the types whose fingerprint, and whose key, stay unshown

RULE = "#" * 61


def parse(config: Config, problems: Problems) -> Hidden | None:
    emit = config["ssh"].only("emit_keys_to_console")["emit_keys_to_console"].flag(True)
    hidden = config["ssh_fp_console_blacklist"].words(), config["ssh_key_console_blacklist"].words()
    return hidden if emit else None


def run(hidden: Hidden, context: Context) -> None:
    host = context.host
    if host.dry:
        return
    keys = public_keys.of_host(host)
    if not keys:
        raise Skip("there are no host keys")
    prints = [public_keys.describe(*key) for key in keys if key[0] not in hidden[0]]
    lines = [
        f"{k} {public_keys.base64(blob)} {note}".strip()
        for k, blob, note in keys
        if k not in hidden[1]
    ]
    framed = [RULE, *_between("FINGERPRINTS", prints), RULE] if prints else []
    text = "\n".join([*framed, *(_between("KEYS", lines) if lines else ())])
    try:
        context.show_on_console(text)  # the journal would put a prefix on each line
    except OSError:
        context.say(text)
    if host.live:
        _to_syslog(framed)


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
