"""`devel hotplug-hook`: follow the datasource when a network device comes or goes."""

from __future__ import annotations

import argparse
import os
import time

from tiny_ci.boot import networking
from tiny_ci.engine.session import APPLY, Session
from tiny_ci.errors import Failure, Transient
from tiny_ci.host import Host, links
from tiny_ci.modules import install_hotplug
from tiny_ci.state import network_state
from tiny_ci.state.lock import RunLock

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
    session = _session(host)
    if args.action == "enable":
        host.write(
            f"{session.layout.cloud}/{install_hotplug.SWITCH}", '{"scopes": ["network"]}', 0o640
        )
        install_hotplug.install(host)
        host.flush()
    print("enabled" if install_hotplug.is_enabled(session) else "disabled")
    return 0


def _session(host: Host) -> Session:
    session = Session(host, APPLY)
    session.require_known_instance()
    return session


def _handle(host: Host, mac: str) -> int:
    for pause in PAUSES if host.live else ():
        try:
            return _follow(host, mac)
        except Transient:
            time.sleep(pause)
    return _follow(host, mac)


def _follow(host: Host, mac: str) -> int:
    with RunLock(host):
        session = _session(host)
        session.report.start_log()
        if not install_hotplug.is_enabled(session):
            session.report.say("hotplug is not enabled, so nothing is done")
            return 0
        if networking.winner(session)[0] != network_state.DATASOURCE:
            session.report.say("the datasource's network config is not in use, so nothing is done")
            return 0
        if not session.record.whole:
            raise Failure("the datasource's record is lost", "reboot")
        networking.read_again(session, online=True)
        networking.apply_now(session)
        host.flush()
        macs = network_state.stored(session).get("macs")
    if mac and macs and mac not in macs and not session.report.failed:
        raise Transient(f"the datasource's network config does not name {mac}")
    return int(session.report.failed)
