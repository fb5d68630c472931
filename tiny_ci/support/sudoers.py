"""Users' sudo and doas rules, checked by those programs before they go live."""

from __future__ import annotations

import re
from contextlib import suppress

from tiny_ci.engine.context import Context, Kind
from tiny_ci.errors import ConfigError, Failure
from tiny_ci.host import Host, checkers
from tiny_ci.state.ledger import DONE
from tiny_ci.support import logins, secret_files

Rules = dict[str, tuple[str, ...]]

MAIN, VENDOR_MAIN, FOLDER = "/etc/sudoers", "/usr/etc/sudoers", "/etc/sudoers.d"
FILE = f"{FOLDER}/90-cloud-init-users"
DOAS = "/etc/doas.conf"
HEADER = "# Written by tiny-ci from the 'users' of the cloud-config.\n"
TITLE = "# User rules for {}\n"
SUDO_NOTE, DOAS_NOTE = "{}'s set of sudo rules", "{}'s set of doas rules"  # for `logins`
INCLUDE = re.compile(rf"^[#@]includedir\s+\"?{FOLDER}/?\"?\s*$", re.MULTILINE)
KEYWORD_OR_ALIAS = re.compile(r"[A-Z][A-Z0-9_]*|Defaults.*|\w+_Alias")
DOAS_RULE = r"(permit|deny)(\s+(nopass|nolog|persist|keepenv|setenv\s*\{{[^}}]*\}}))*\s+{}(\s.*)?"
LINE = r"(?:.*\\\n)*.*\n?"  # with those that continue it
NO_GRANT = r"\s*($|#(?!\d)|@|Defaults|\w+_Alias|deny\b)"
STOCK = r"\s*(root\s|%(sudo|wheel|admin)\s(?!.*NOPASSWD))"  # every distro's MAIN has these


def with_block(text: str, name: str, lines: list[str]) -> str:
    """`text` with these lines as the user's rules, in place of those that we wrote before."""
    block = TITLE.format(name) + "".join(f"{line}\n" for line in lines) if lines else ""
    if old := _block(text, name):
        return text[: old.start()] + block + text[old.end() :]
    return f"{text.rstrip() or HEADER.rstrip()}\n\n{block}" if block else text


def _block(text: str, name: str) -> re.Match[str] | None:
    title = TITLE.format(name)
    own_line = (
        rf"(?:(?:Defaults:)?\"?|(?:permit|deny)\b.*\s){re.escape(name)}\"?(?:[ \t].*)?(?:\n|\Z)"
    )
    pattern = rf"^{re.escape(title)}(?:{own_line})*"
    return re.search(pattern, text, re.MULTILINE) if title in text else None


def _block_text(text: str, name: str) -> str:
    return found[0] if (found := _block(text, name)) else ""


def grant(rules: Rules, context: Context) -> None:
    """Each user is an entry, so that a retry for one brings back nobody else's rules."""
    host = context.host
    old = host.text(FILE) if rules and context.mode.names_edits else ""
    due = {
        name: own
        for name, own in rules.items()
        if not context.is_done(f"sudo rules of {name}", {name: own})
        and not logins.is_kept(context, SUDO_NOTE.format(name), _block_text(old, name))
    }
    if not due:
        return
    written = False
    if all(context.state(f"sudo rules of {name}") in ("", DONE) for name in due):
        with suppress(Failure, OSError):  # each is then tried alone
            write(due, context)  # one check covers everyone
            written = True
    for name, own in due.items():
        context.attempt(f"sudo rules of {name}", _keep if written else write, {name: own})
    if not host.which("sudo") and "sudo" not in str(context.config["packages"].value):
        tell = context.warn if host.running else context.notice
        tell(
            "sudo is not installed, so its rules do nothing yet; add it to the image or 'packages'"
        )


def _keep(rules: Rules, context: Context) -> None:
    """Only record the entry: the rules are in place already."""


def write(rules: Rules, context: Context, path: str = FILE) -> None:
    host = context.host
    text = host.text(path)
    for name, own in rules.items():
        who = f'"{name}"' if KEYWORD_OR_ALIAS.fullmatch(name) else name
        lines = [_line(rule, name, who) for rule in own]
        text = with_block(text, name, _as_edited(SUDO_NOTE.format(name), lines, context))
    host.mkdir(FOLDER, 0o750)
    with context.making(RULES, rules if path == FILE else [f"{n} {path}" for n in rules], path):
        host.write(path, text, 0o440, (0, 0), check=lambda draft: _check(host, "visudo", draft))
    for name in rules if path == FILE else ():  # a platform's rules follow the platform alone
        logins.note(context, SUDO_NOTE.format(name), _block_text(text, name))
    main = host.text(MAIN) or host.text(VENDOR_MAIN)
    thing, is_included = f"sudo's reading of {FOLDER}", bool(INCLUDE.search(main))
    # With no sudoers yet, the package will bring its own.
    if main and not logins.is_kept(context, thing, is_included):
        if not is_included:
            host.write(MAIN, f"{main.rstrip()}\n\n#includedir {FOLDER}\n", new_mode=0o440)
        logins.note(context, thing, True)


def _as_edited(thing: str, lines: list[str], context: Context) -> list[str]:
    edits = logins.edits(context)
    return (edits[thing] or "").splitlines()[1:] if thing in edits else lines


def sets_of(host: Host, name: str) -> dict[str, str]:
    """The user's rules, by the names of their notes."""
    paths = {SUDO_NOTE.format(name): FILE, DOAS_NOTE.format(name): DOAS}
    return {thing: _block_text(host.text(path), name) for thing, path in paths.items()}


def _line(rule: str, name: str, who: str) -> str:
    settings = rule.removeprefix(f"Defaults:{name}")
    return f"{who} {rule}" if settings == rule else f"Defaults:{who}{settings}"


def grant_doas(wanted: tuple[str, tuple[str, ...]], context: Context) -> None:
    (name, rules), host = wanted, context.host
    if not all(re.fullmatch(DOAS_RULE.format(re.escape(name)), rule) for rule in rules):
        raise ConfigError("a rule does not fit", f"write 'permit [options] {name} [as USER] ...'")
    thing, old = DOAS_NOTE.format(name), host.text(DOAS)
    if not logins.is_kept(context, thing, _block_text(old, name)):
        text = with_block(old, name, _as_edited(thing, list(rules), context))
        with context.making(RULES, [f"{name} doas"], DOAS):
            host.write(DOAS, text, new_mode=0o440, check=lambda draft: _check(host, "doas", draft))
        logins.note(context, thing, _block_text(text, name))


def _check(host: Host, checker: str, draft: str) -> None:
    if said := checkers.complaint(host, checker, draft):
        raise ConfigError(f"{checker} refuses it ({said})", "correct it")


def named(host: Host, path: str = FILE) -> list[str]:
    """The users who have rules in our file, which was cloud-init's too."""
    return re.findall(rf"(?m)^{TITLE.format('(.+)')}", host.text(path))


def _rules_of(host: Host, subject: str, path: str) -> str:
    return _block_text(host.text(path), subject.partition(" ")[0])


def _remove_rules(host: Host, subject: str, path: str) -> None:
    text, name = host.text(path), subject.partition(" ")[0]
    while _block(text, name):  # cloud-init adds one for each instance
        text = with_block(text, name, [])
    rest = re.sub(r"(?m)^# (Created|Added) by cloud-init .*\n?", "", text)
    text = text if TITLE.partition("{")[0] in text else rest
    secret_files.keep_text(host, path, text if rest.replace(HEADER, "").strip() else "")


def granted(path: str, text: str) -> list[str]:
    """The WRITTEN_RULE subjects of this text in this file."""
    if path not in (MAIN, DOAS) and path.rpartition("/")[0] != FOLDER:
        return []
    spared = f"{NO_GRANT}|{STOCK}" if path == MAIN else NO_GRANT
    return [_subject(path, line) for line in re.findall(LINE, text) if not re.match(spared, line)]


def _subject(path: str, line: str) -> str:
    return f"{path} {secret_files.line_mark(line)}"


def _has_rule(host: Host, subject: str, _: str) -> bool:
    path = subject.rpartition(" ")[0]
    return subject in granted(path, host.text(path))


def _remove_rule(host: Host, subject: str, _: str) -> None:
    path = subject.rpartition(" ")[0]
    kept = (line for line in re.findall(LINE, host.text(path)) if _subject(path, line) != subject)
    secret_files.keep_text(host, path, "".join(kept))


KINDS = RULES, WRITTEN_RULE = (
    Kind("sudo", _remove_rules, login=_rules_of),
    Kind("written rule", _remove_rule, login=_has_rule),  # by `write_files`
)
