"""Changing a setting of OpenSSH's server, in the place where it takes effect."""

from __future__ import annotations

import os

from tiny_ci.engine.context import Context, Kind
from tiny_ci.errors import Failure
from tiny_ci.host import Host, checkers, services, sshd_config
from tiny_ci.host.sshd_config import DROP_IN, FIRST_DROP_IN, MAIN, VENDOR_MAIN, effective
from tiny_ci.support import logins, secret_files
from tiny_ci.support.ssh import overrides

PASSWORDS, KEYBOARD = "PasswordAuthentication", "KbdInteractiveAuthentication"
UNSET = "-"


def allow_passwords(allow: bool, context: Context) -> None:
    host, wanted = context.host, {PASSWORDS: "yes" if allow else "no"}
    methods = [PASSWORDS]
    if not allow and sshd_config.uses_pam(host) and host.which("sshd"):
        # PAM asks for the password by this other method too, and it is on unless turned off.
        if _needs_keyboard(host):
            context.notice("keyboard-interactive stays on, since AuthenticationMethods needs it")
        else:
            methods.append(KEYBOARD)
            if effective(host, KEYBOARD)[0].lower() != "no":
                wanted[KEYBOARD] = "no"
    changes = [_set_option(context, keyword, value) for keyword, value in wanted.items()]
    context.remember(overrides.RIVALS, "", "\n".join(["", *overrides.overridden(host)]) + "\n")
    _verify(host, wanted)
    if any(changes):
        reload(context)
    _refuse_exceptions(methods, allow, context)


def _refuse_exceptions(methods: list[str], allow: bool, context: Context) -> None:
    """A `Match` block beats the setting, and `sshd -T` does not show it."""
    for key, value, path, criteria in sshd_config.exceptions(context.host):
        keyword = next((each for each in methods if each.lower() == key), "")
        names = criteria.replace(",", " ").split()
        # Where passwords are allowed, a block may refuse them to others than those who got one.
        matters = not allow or any(
            name in ("*", "all") or context.made(logins.PASSWORD, name) is not None
            for name in names
        )
        is_asked = any(
            each.is_mapping and each["path"].value == path
            for each in context.config["write_files"].items()
        )
        if keyword and (value.lower() == "yes") != allow and matters and not is_asked:
            said = f"sshd still has {keyword} {value} under `Match {criteria}` in {path}"
            raise Failure(said, "remove that line, or leave ssh_pwauth out")


def _needs_keyboard(host: Host) -> bool:
    every = sshd_config.settings(host, in_match=True)
    return any(key == "authenticationmethods" and "keyboard" in value for key, value, _ in every)


def _verify(host: Host, wanted: dict[str, str]) -> None:
    taken = {keyword.lower(): effective(host, keyword)[0].lower() for keyword in wanted}
    if host.live and host.has_tool("sshd"):
        with host.unreported():
            host.mkdir("/run/sshd")  # Debian's needs it, and only its unit makes it
        result = host.query(["sshd", "-T"])
        if result.code and "no hostkeys" not in result.err:
            said = next((x for x in result.err.splitlines() if " line " in x), result.err.strip())
            raise Failure(f"sshd refuses its config: {said}")
        shown = (line for line in result.out.splitlines() if "authentication " in line)
        taken.update(map(sshd_config.setting, shown))
    for keyword, value in wanted.items():
        if taken[keyword.lower()] != value:
            hint = "remove the line that overrides it, such as one under `Match all`"
            raise Failure(f"sshd still has {keyword} {taken[keyword.lower()]}", hint)


def with_setting(text: str, keyword: str, value: str, repeatable: bool = False) -> str:
    """`text` with the setting in force for everyone. `Match` blocks stay as they are."""
    lines = text.removesuffix("\n").split("\n") if text else []
    parsed = [sshd_config.setting(line) for line in lines]
    end = next((i for i, (key, _) in enumerate(parsed) if key == "match"), len(lines))
    same = [i for i in range(end) if parsed[i][0] == keyword.lower()]
    if repeatable:
        same = [i for i in same if parsed[i][1] == value]
    if same and all(parsed[i][1] == value for i in same):
        return text
    for index in same:
        lines[index] = f"{keyword} {value}"
    if not same:
        lines.insert(end, f"{keyword} {value}")
    return "\n".join(lines) + "\n"


def reload(context: Context) -> None:
    service = context.config["system_info"]["ssh_svcname"].word("sshd")
    host = context.host
    if services.is_active(host, service):
        # Started by its socket, sshd dies of a reload: it cannot bind the port again.
        has_socket = services.is_active(host, f"{service.removesuffix('.service')}.socket")
        (services.restart if has_socket else services.reload)(host, service)


def add_certificate(context: Context, certificate: str) -> None:
    host, path = context.host, _usual_file(context.host)
    text = with_setting(host.text(path), "HostCertificate", certificate, repeatable=True)
    with context.making(CERTIFICATE, [f"{path} HostCertificate"], certificate):
        is_changed = host.write(path, text, new_mode=0o600, check=lambda draft: _check(host, draft))
    if is_changed:
        reload(context)


def _set_option(context: Context, keyword: str, value: str) -> bool:
    host, path = context.host, _usual_file(context.host)
    is_changed = _write(context, path, keyword, value)
    taken, winner = effective(host, keyword)
    if taken.lower() != value and winner not in ("", VENDOR_MAIN):
        is_beside = path == DROP_IN and os.path.dirname(winner) == os.path.dirname(path)
        first = FIRST_DROP_IN if is_beside and winner > FIRST_DROP_IN else winner
        is_changed = _write(context, first, keyword, value) or is_changed
    return is_changed


def _write(context: Context, path: str, keyword: str, value: str) -> bool:
    text = with_setting(context.host.text(path), keyword, value)
    with context.making(EDIT, [] if path in (DROP_IN, FIRST_DROP_IN) else [f"{path} {keyword}"]):
        return context.host.write(path, text, new_mode=0o600)


def _usual_file(host: Host) -> str:
    folder, name = os.path.split(DROP_IN)
    includes = (value for value, _ in sshd_config.values(host, "Include"))
    patterns = (os.path.split(each) for value in includes for each in sshd_config.patterns(value))
    has_drop_ins = any(place == folder and sshd_config.fits(name, p) for place, p in patterns)
    return DROP_IN if has_drop_ins or not host.exists(MAIN) else MAIN


def _check(host: Host, draft: str) -> None:
    if host.running and (said := checkers.complaint(host, "sshd", draft)):
        raise Failure(f"sshd refuses the setting: {said}")


def remove_drop_ins(host: Host) -> None:
    for path in (DROP_IN, FIRST_DROP_IN):
        host.remove(path)


def _value_before(host: Host, subject: str) -> str:
    path, _, keyword = subject.rpartition(" ")
    lines = sshd_config.settings(host, path)
    return next((v for key, v, file in lines if (key, file) == (keyword.lower(), path)), UNSET)


def _undo_edit(host: Host, subject: str, before: str) -> None:
    path, _, keyword = subject.rpartition(" ")
    if before == UNSET:
        ours = f"{keyword} {_value_before(host, subject)}\n"
        host.write(path, host.text(path).replace(f"\n{ours}", "\n", 1).removeprefix(ours))
    elif host.exists(path):
        host.write(path, with_setting(host.text(path), keyword, before))


def _undo_certificate(host: Host, subject: str, _: str) -> None:
    """Only HostCertificate lines go. Format 1 lists other settings here, without old values."""
    path, _, keyword = subject.rpartition(" ")
    if keyword == "HostCertificate":
        secret_files.keep_lines(
            host, path, lambda x: not (x.startswith(f"{keyword} ") and x.endswith("-cert.pub\n"))
        )


KINDS = CERTIFICATE, EDIT = (
    Kind("sshd", _undo_certificate),
    Kind("sshd edit", _undo_edit, found=_value_before),
)
