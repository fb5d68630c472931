"""Users' sudo and doas rules, checked by those programs before they go live."""

from __future__ import annotations

import re
from contextlib import suppress

from tiny_ci.engine.context import Context
from tiny_ci.errors import ConfigError, Failure
from tiny_ci.host import Host, checkers

Rules = dict[str, tuple[str, ...]]

MAIN, VENDOR_MAIN, FOLDER = "/etc/sudoers", "/usr/etc/sudoers", "/etc/sudoers.d"
FILE = f"{FOLDER}/90-cloud-init-users"
DOAS = "/etc/doas.conf"
HEADER = "# Written by tiny-ci from the 'users' of the cloud-config.\n"
INCLUDE = re.compile(rf"^[#@]includedir\s+\"?{FOLDER}/?\"?\s*$", re.MULTILINE)
KEYWORD_OR_ALIAS = re.compile(r"[A-Z][A-Z0-9_]*|Defaults.*|\w+_Alias")
DOAS_RULE = r"(permit|deny)(\s+(nopass|nolog|persist|keepenv|setenv\s*\{{[^}}]*\}}))*\s+{}(\s.*)?"


def with_block(text: str, name: str, lines: list[str]) -> str:
    """`text` with these lines as the user's rules, in place of those that we wrote before."""
    title = f"# User rules for {name}\n"
    block = title + "".join(f"{line}\n" for line in lines) if lines else ""
    own_line = rf"(?:\"?|(?:permit|deny)\b.*\s){re.escape(name)}\"?(?:[ \t].*)?(?:\n|\Z)"
    pattern = rf"^{re.escape(title)}(?:{own_line})*"
    if title in text and (old := re.search(pattern, text, re.MULTILINE)):
        return text[: old.start()] + block + text[old.end() :]
    return f"{text.rstrip() or HEADER.rstrip()}\n\n{block}" if block else text


def grant(rules: Rules, context: Context) -> None:
    """Each user is an entry, so that a retry for one brings back nobody else's rules."""
    host = context.host
    due = {
        n: own for n, own in rules.items() if not context.is_done(f"sudo rules of {n}", {n: own})
    }
    if not due:
        return
    written = False
    if not any(context.ledger.get(context.name, f"sudo rules of {name}") for name in due):
        with suppress(Failure, OSError):  # each is then tried alone
            _write(due, context)  # one check covers everyone
            written = True
    for name, own in due.items():
        context.attempt(f"sudo rules of {name}", _keep if written else _write, {name: own})
    if not host.which("sudo") and "sudo" not in str(context.session.config.get("packages")):
        tell = context.warn if host.running else context.notice
        tell(
            "sudo is not installed, so its rules do nothing yet; add it to the image or 'packages'"
        )


def _keep(rules: Rules, context: Context) -> None:
    """They are in place already."""


def begin(rules: Rules, host: Host) -> None:
    """Have the rules checked while their users are made."""
    if (text := _with_rules(host, rules)) != host.text(FILE):
        checkers.begin(host, "visudo", text)


def _with_rules(host: Host, rules: Rules) -> str:
    text = host.text(FILE)
    for name, own in rules.items():
        who = f'"{name}"' if KEYWORD_OR_ALIAS.fullmatch(name) else name
        text = with_block(text, name, [f"{who} {rule}" for rule in own])
    return text


def _write(rules: Rules, context: Context) -> None:
    host = context.host
    text = _with_rules(host, rules)
    host.mkdir(FOLDER, 0o750)
    host.write(FILE, text, 0o440, (0, 0), check=lambda draft: _check(host, "visudo", text, draft))
    for name in rules:
        context.made("sudo", name, FILE)
    main = host.text(MAIN) or host.text(VENDOR_MAIN)
    if main and not INCLUDE.search(main):  # with no sudoers yet, the package will bring its own
        host.write(MAIN, f"{main.rstrip()}\n\n#includedir {FOLDER}\n", new_mode=0o440)


def grant_doas(wanted: tuple[str, tuple[str, ...]], context: Context) -> None:
    (name, rules), host = wanted, context.host
    if not all(re.fullmatch(DOAS_RULE.format(re.escape(name)), rule) for rule in rules):
        raise ConfigError("a rule does not fit", f"write 'permit [options] {name} [as USER] ...'")
    text = with_block(host.text(DOAS), name, list(rules))
    host.write(DOAS, text, new_mode=0o440, check=lambda draft: _check(host, "doas", text, draft))
    context.made("sudo", f"{name} doas", DOAS)


def _check(host: Host, checker: str, text: str, draft: str) -> None:
    if said := checkers.complaint(host, checker, text, draft):
        raise ConfigError(f"{checker} refuses it ({said})", "correct it")
