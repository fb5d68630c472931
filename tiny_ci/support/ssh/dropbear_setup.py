"""Giving Dropbear its host keys, and saying whether it takes passwords."""

from __future__ import annotations

import re

from tiny_ci.engine.context import Context, Kind
from tiny_ci.errors import Failure, Skip
from tiny_ci.host import Host, kernel, services
from tiny_ci.support.ssh import dropbear, keygen
from tiny_ci.support.ssh.host_keys import Wanted

# A word of flags that take no argument, which may be run together as in -sg.
FLAGS = re.compile(r"-[BEFRaegijkmstwz]+")


def replace(wanted: Wanted, context: Context, delete_old: bool = True) -> None:
    host = context.host
    files = _key_files(wanted, dropbear.key_paths(host, wanted.kinds), context)
    old = dropbear.present_keys(host) if delete_old else []
    _install(host, files, [path for path in old if path not in files])


def make_missing(wanted: Wanted, context: Context) -> None:
    missing = dropbear.incomplete(context.host, wanted.kinds)
    _install(context.host, _key_files(wanted, missing, context), [])


def _install(host: Host, files: dict[str, bytes], stale: list[str]) -> None:
    # Buildroot links the folder into /run, and its unit drops that link wherever it can.
    in_memory = (host.link(dropbear.FOLDER) or "").endswith("/run/dropbear")
    if files and in_memory and not kernel.is_read_only(host, "/etc"):
        host.remove(dropbear.FOLDER)
    changes = [host.write(path, key, 0o600, (0, 0)) for path, key in files.items()]
    changes += keygen.remove(host, stale, spared=files)
    if any(changes):
        _restart(host)


def _restart(host: Host) -> None:
    if services.is_active(host, "dropbear"):
        services.restart(host, "dropbear")


def _key_files(wanted: Wanted, paths: dict[str, str], context: Context) -> dict[str, bytes]:
    host = context.host
    if not paths:
        return {}
    if not host.running and not host.has_tool("dropbearkey"):
        raise Skip("dropbearkey is not installed")
    if host.dry:
        return dict.fromkeys(paths, b"(new)")
    kinds = sorted(set(paths.values()))
    with keygen.scratch(host) as folder:
        for kind in kinds:
            if private := wanted.given.get(f"{kind}_private"):
                try:
                    _convert(host, private, folder, kind)
                except Failure as error:
                    context.fail(f"ssh_keys.{kind}_private", error)
        new = [kind for kind in kinds if not host.read(f"{keygen.SCRATCH}/{kind}")]
        commands = [["dropbearkey", "-t", kind, "-f", f"{folder}/{kind}"] for kind in new]
        results = list(map(host.tool, commands))
        keys = {path: host.read(f"{keygen.SCRATCH}/{kind}") for path, kind in paths.items()}
    for kind, result in zip(new, results):
        if result.code and "Unknown key type" in result.err and any(keys.values()):
            context.notice(f"this Dropbear was built without {kind} keys; see ssh_genkeytypes")
        else:
            result.checked("dropbearkey")
    return {path: key for path, key in keys.items() if key}


def _convert(host: Host, private: str, folder: str, kind: str) -> None:
    host.write_volatile(f"{keygen.SCRATCH}/given", private, 0o600)
    argv = ["dropbearconvert", "openssh", "dropbear", f"{folder}/given", f"{folder}/{kind}"]
    if host.tool(argv).code:
        raise Failure("dropbearconvert cannot read it", "give it whole, with no passphrase")


def takes_passwords(host: Host) -> list[bool]:
    return [_takes_passwords(host, unit) for unit in dropbear.units(host)]


def allow_passwords(allow: bool, context: Context) -> None:
    is_switch = (not allow) in takes_passwords(context.host)
    with context.making(SWITCH, ["on" if allow else "off"] if is_switch else []):
        _allow_passwords(context.host, allow)


def _allow_passwords(host: Host, allow: bool) -> None:
    units = dropbear.units(host)
    if not units and not allow:
        raise Failure("Dropbear has no dropbear.service to turn passwords off in", "give it -s")
    for unit in units:
        if _has_flag(unit.words(), "t") and not allow:
            raise Failure(f"{unit.name} has -t, which needs a password at each login", "remove it")
        if _takes_passwords(host, unit) != allow and _switch(host, unit, allow):
            _restart(host)
        if _takes_passwords(host, unit) != allow:
            raise Failure(
                f"{unit.name} takes no arguments from an EnvironmentFile, "
                f"so passwords stay {'off' if allow else 'on'}",
                f"{'remove -s from' if allow else 'add -s to'} its ExecStart",
            )


def _has_flag(words: list[str], letter: str) -> bool:
    return any(letter in word for word in words if FLAGS.fullmatch(word))


def _takes_passwords(host: Host, unit: dropbear.Unit) -> bool:
    return not _has_flag(dropbear.Unit(host, unit.name).words(), "s")


def _switch(host: Host, unit: dropbear.Unit, allow: bool) -> bool:
    """Only a bare $NAME becomes several arguments. The last file has the last word."""
    names = [word[1:] for word in unit.command if re.fullmatch(r"\$\w*(ARGS|OPTS|OPTIONS)", word)]
    if not (names and unit.files and unit.command[0].endswith("/dropbear")):
        return False
    name, path = names[-1], unit.files[-1]
    words = [*unit.variables.get(name, "").split(), "-s"]
    if allow:
        words = [w.replace("s", "") if FLAGS.fullmatch(w) else w for w in words]
    line = f'{name}="{" ".join(word for word in words if word != "-")}"\n'
    old = host.text(path)
    text, count = re.subn(rf"(?m)^[ \t]*{name}[ \t]*=(?:.*\\\n)*.*\n?", lambda _: line, old)
    return host.write(path, text if count else f"{old.rstrip()}\n{line}".lstrip("\n"))


# If passwords were switched both ways, "on" is undone last, which leaves them off.
KINDS = (
    SWITCH := Kind("dropbear passwords", lambda host, how, _: _allow_passwords(host, how == "off")),
)
