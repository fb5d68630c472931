"""`devel hotplug-hook`: follow the datasource when a network device comes or goes."""

from __future__ import annotations

import argparse
import os
import time

from tiny_ci.boot import networking
from tiny_ci.commands import by_hand
from tiny_ci.engine.context import Context
from tiny_ci.engine.machine import open_machine
from tiny_ci.engine.run import Run, new_run
from tiny_ci.errors import Failure, Transient
from tiny_ci.host import Host, links
from tiny_ci.state import network_state
from tiny_ci.state.lock import RunLock
from tiny_ci.support import hotplug

EXAMPLE = "tiny-ci devel hotplug-hook -s net handle -d /sys/class/net/eth1 -u add"
PAUSES = (1, 3, 5, 10, 30)  # a cloud's metadata lags behind its hardware


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("-s", "--subsystem", required=True, choices=["net"], help="the kind of device")
    add("action", choices=["query", "enable", "handle"], help="what to do")
    add("-d", "--devpath", metavar="PATH", help="for handle: the device's path in /sys")
    add("-u", "--udevaction", choices=["add", "remove"], help="for handle: what happened")


def run(args: argparse.Namespace) -> int:
    host = Host(args.root)
    if args.action == "handle":
        if not args.devpath or not args.udevaction:
            args.parser.error("handle needs --devpath and --udevaction")
        name = os.path.basename(args.devpath.rstrip("/"))
        return _handle(host, links.Link(host, name).mac if args.udevaction == "add" else "")
    stored = _stored(host)
    if args.action == "enable":
        switch = f"{stored.machine.layout.cloud}/{hotplug.SWITCH}"
        host.write(switch, '{"scopes": ["network"]}', 0o640)
        hotplug.install(host)
        host.flush()
    print("enabled" if _is_enabled(stored) else "disabled")
    return 0


def _stored(host: Host) -> Run:
    machine = open_machine(host)
    machine.keep_originals()
    return new_run(machine, by_hand.stored_instance(machine), by_hand.BY_HAND)


def _is_enabled(stored: Run) -> bool:
    return hotplug.is_enabled(Context(stored, "hotplug"))


def _handle(host: Host, mac: str) -> int:
    for pause in PAUSES if host.live else ():
        try:
            return _follow(host, mac)
        except Transient:
            time.sleep(pause)
    return _follow(host, mac)


def _follow(host: Host, mac: str) -> int:
    with RunLock(host):
        stored = _stored(host)
        report = stored.machine.report
        report.start_log()
        if not _is_enabled(stored):
            report.say("hotplug is not enabled, so nothing is done")
            return 0
        if networking.winner(stored)[0] != network_state.DATASOURCE:
            report.say("the datasource's network config is not in use, so nothing is done")
            return 0
        if not stored.instance.record.whole:
            raise Failure("the datasource's record is lost", "reboot")
        networking.read_again(stored, online=True)
        networking.apply_now(stored)
        host.flush()
        macs = network_state.stored(host, stored.machine.layout).get("macs")
    if mac and macs and mac not in macs and not report.failed:
        raise Transient(f"the datasource's network config does not name {mac}")
    return int(report.failed)
