"""Packages: the database is read first, and the package manager starts only for what is missing."""

from __future__ import annotations

import os
import re
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple, Union

from tiny_ci.errors import Failure, Transient
from tiny_ci.host import NOT_RUNNING, Host
from tiny_ci.host.packages import package_db
from tiny_ci.host.packages.installers import (
    WAITS,
    Show,
    Wait,
    failure_of,
    run_shown,
    without_passwords,
)
from tiny_ci.host.packages.package_db import Installed

Name = Union[str, tuple[str, str]]  # a name, or a name and a version


class Manager(NamedTuple):
    family: str
    command: str
    refresh: str
    upgrade: str
    install: str
    pin: str  # between a name and its version
    database: Callable[[Host], Installed]
    sources: str = ""  # where its repositories are set, if it does not refresh by itself

    @property
    def program(self) -> str:
        return self.command.split()[0]


# Without Pattern-Only, an unknown name with a dot in it installs all that it matches as a regex.
APT_GET = (
    "apt-get --assume-yes --quiet -o Dpkg::Options::=--force-confold -o Dpkg::Use-Pty=0 "
    "-o APT::Cmd::Pattern-Only=true -o APT::Update::Error-Mode=any"
)
# By default yum passes over an unknown name, and exits with 0, if it knows another.
YUM = "yum -y --setopt=skip_missing_names_on_install=False"
# fmt: off
MANAGERS = (
    Manager("debian", APT_GET, "update", "dist-upgrade", "install", "=", package_db.dpkg,
            "/etc/apt/sources.list /etc/apt/sources.list.d /etc/apt/trusted.gpg.d"),
    Manager("redhat", "dnf -y", "makecache", "upgrade", "install", "-", package_db.rpm),
    Manager("redhat", YUM, "makecache", "upgrade", "install", "-", package_db.rpm),
    Manager("suse", "zypper --non-interactive", "refresh", "update",
            "install --auto-agree-with-licenses", "=", package_db.rpm),
    Manager("arch", "pacman --noconfirm", "-Sy", "-Su", "-S --needed", "=",
            package_db.pacman, "/etc/pacman.conf /etc/pacman.d"),
    # opkg has no family: a Yocto image names itself as it likes, and may have no manager at all.
    Manager("", "opkg", "update", "upgrade", "install", "=", package_db.opkg, package_db.OPKG_CONF),
)
# fmt: on
ZYPPER_SUCCESS = (100, 101, 102, 103, 106)  # exit codes of work that succeeded
UNKNOWN = (
    "No match for argument|No package .* available|in package names|target not found|"
    "find anything to satisfy|Unknown package"
)
PACMAN_LOCK = "/var/lib/pacman/db.lck"
REFRESHED = "/run/cloud-init/packages-refreshed"
SECONDS_FRESH = 600


def find_manager(host: Host, family: str) -> Manager | None:
    own = [manager for manager in MANAGERS if manager.family == family]
    found = next((manager for manager in own or MANAGERS if host.which(manager.program)), None)
    return found or (own[0] if own and not host.running else None)


class Packages:
    def __init__(self, host: Host, family: str, show: Show) -> None:
        manager = find_manager(host, family)
        if manager is None:
            raise Failure("this image has no package manager", "build the packages into the image")
        self.host, self.manager, self.show = host, manager, show
        self.refresh_failure: Failure | None = None
        self.expired_waits: set[Wait] = set()
        self.last_output = ""

    def missing(self, names: Sequence[Name]) -> list[str]:
        """Those of `names` that are not installed, as the manager spells them."""
        installed, pin = self.manager.database(self.host), self.manager.pin
        return [
            pin.join(filter(None, pair))
            for pair in dict.fromkeys(map(_pair, names))
            if not package_db.holds(installed, *pair)
        ]

    def install(self, names: Sequence[Name]) -> None:
        wanted = self.missing(names)
        if not self.host.live:
            self._report_only(wanted, "install")
            return
        self._mark_manual(names)
        if wanted:
            if self.manager.sources:
                self._try_refresh()
            self._transact(lambda: self._install_all(wanted, names))

    def refresh(self) -> None:
        """Fetch the indexes, unless that was just done. This is not reported as a change."""
        if not self.host.running:
            self.host.skipped("package", "(indexes)", NOT_RUNNING)
        elif self.host.live and not self._is_fresh():
            try:
                self._run(self.manager.refresh)
            except Failure as failure:
                self.refresh_failure = failure
                raise
            self.host.mkdir(os.path.dirname(REFRESHED))
            self.host.write_volatile(REFRESHED, self._sources_stamp())

    def upgrade(self, verb: str = "") -> None:
        if self.host.live:
            self._try_refresh()
            self._transact(lambda: self._run(verb or self.manager.upgrade))
        else:
            self._report_only(["(all)"], "upgrade")

    def _report_only(self, names: list[str], verb: str) -> None:
        for name in map(without_passwords, names):
            if self.host.running:
                self.host.changed("package", name, f"would {verb}")
            else:
                self.host.skipped("package", name, NOT_RUNNING)

    def _mark_manual(self, names: Sequence[Name]) -> None:
        """Mark the named packages as manually installed, so that autoremove keeps them."""
        if self.manager.command == APT_GET:
            plain = {_pair(name)[0] for name in names}
            for name in sorted(plain & package_db.automatic(self.host)):
                change = ("package", name, "marked as manually installed")
                self.host.run(["apt-mark", "manual", name], change=change)

    def _try_refresh(self) -> None:
        try:
            if not self.refresh_failure:
                self.refresh()
        except Failure:
            return  # the repositories that did answer may be enough

    def _is_fresh(self) -> bool:
        note = self.host.stat(REFRESHED)
        is_recent = note is not None and abs(time.time() - note.st_mtime) < SECONDS_FRESH
        return is_recent and self.host.text(REFRESHED) == self._sources_stamp()

    def _sources_stamp(self) -> str:
        tops = self.manager.sources.split()
        paths = [*tops, *(f"{top}/{name}" for top in tops for name in self.host.names(top))]
        return repr([(path, info.st_ctime_ns) for path in paths if (info := self.host.stat(path))])

    def _transact(self, work: Callable[[], None]) -> None:
        before = self.manager.database(self.host)
        self.host.unflushed.update(("/", "/etc", "/usr", "/var"))
        try:
            work()
        finally:
            found = package_db.differences(before, self.manager.database(self.host))
            for name, detail in found:
                self.host.changed("package", name, detail)

    def _install_all(self, wanted: list[str], names: Sequence[Name]) -> None:
        if refused := self._install_some(wanted):
            # A package whose script fails makes later calls fail too, though they do their work.
            left = self.missing(names)
            refused = {name: why for name, why in refused.items() if name in left} or refused
            causes = [*refused.values(), self.refresh_failure]
            transient = next((cause for cause in causes if isinstance(cause, Transient)), None)
            message = f"cannot install {without_passwords(', '.join(refused))}"
            raise (Transient if transient else Failure)(f"{message}: {transient or causes[0]}")

    def _install_some(self, wanted: list[str]) -> dict[str, Failure]:
        """Install, and bisect a list that fails. Return each failed name with its error."""
        try:
            self._run(self.manager.install, wanted)
        except Failure as failure:
            is_outage = isinstance(failure, Transient) and not re.search(UNKNOWN, self.last_output)
            if len(wanted) == 1 or is_outage:
                return dict.fromkeys(wanted, failure)
            half = len(wanted) // 2
            return {**self._install_some(wanted[:half]), **self._install_some(wanted[half:])}
        return {}

    def _run(self, verb: str, names: Sequence[str] = ()) -> None:
        program = self.manager.program
        argv = [*self.manager.command.split(), *verb.split(), *names]
        if program == "pacman":
            _drop_stale_lock(self.host)
        code, output = self._run_with_waits(argv)
        if code and "dpkg was interrupted" in output:  # by a power cut
            self._run_with_waits(["dpkg", "--force-confold", "--configure", "--pending"])
            code, output = self._run_with_waits(argv)
        self.last_output = output
        if code and not (program == "zypper" and code in ZYPPER_SUCCESS):
            raise failure_of(program, code, output)

    def _run_with_waits(self, argv: Sequence[str]) -> tuple[int, str]:
        began, pause = time.monotonic(), 0.5
        while True:
            code, output = run_shown(argv, self.show)
            wait = next((wait for wait in WAITS if code and re.search(wait.pattern, output)), None)
            if wait is None or wait in self.expired_waits:
                return code, output
            self.show(f"Waiting for {wait.subject}\n")
            time.sleep(pause)
            pause = min(pause * 2, 10)
            if time.monotonic() - began > wait.seconds:
                self.expired_waits.add(wait)


def _drop_stale_lock(host: Host) -> None:
    """pacman's lock is a file that it keeps open, and that outlasts a power cut."""
    if host.exists(PACMAN_LOCK):
        holders = ["find", "/proc", "-maxdepth", "3", "-lname", host.resolve(PACMAN_LOCK)]
        if host.has_tool("find") and not host.query(holders).out:
            host.discard(PACMAN_LOCK)


def _pair(given: Name) -> tuple[str, str]:
    name, version = (given, "") if isinstance(given, str) else given
    # A URL or a path may hold a `=` that pins nothing.
    return (name, version) if version or "/" in name else name.partition("=")[::2]
