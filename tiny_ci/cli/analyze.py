"""`analyze`: where the boot's time went, from the log's start and finish lines."""

from __future__ import annotations

import argparse
import json
import re
import sys
import time
from collections.abc import Iterator
from datetime import datetime, timezone
from typing import Any

from tiny_ci.errors import Failure
from tiny_ci.host import Host, kernel, services
from tiny_ci.state import logs, units
from tiny_ci.state.layout import LOG

Event = dict[str, Any]

EXAMPLE = "tiny-ci analyze blame"
LINE = re.compile(
    r"^(?P<time>\d{4}-\d\d-\d\d \d\d:\d\d:\d\d,\d{3}) - \S+\[\w+\]: (?:"
    r"(?P<edge>start|finish): (?P<name>\S+): (?:(?P<result>SUCCESS|WARN|FAIL): )?(?P<text>.*)"
    r"|Cloud-init v\. \S+ running '(?P<banner>init-local)'.*)$",
    re.MULTILINE,
)
STAGES = [stage.event for stage in units.STAGES]
LEGEND = "'@' gives the seconds since the first stage began.\n'+' gives the seconds that it took.\n"


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("report", choices=("show", "blame", "dump", "boot"),
        help="events in order; slowest first; as JSON; when the boot began")  # fmt: skip
    add("-i", "--infile", metavar="FILE", help="a log, or the output of dump; - is standard input")
    add("-o", "--outfile", metavar="FILE", default="-", help="where to write")
    add("-f", "--format", default="%I%D @%Es +%ds",
        help="a line of show: %%I indent, %%D description, %%E elapsed, %%d duration, "
        "%%n name, %%r result, %%t time")  # fmt: skip


def run(args: argparse.Namespace) -> int:
    host = Host(args.root, dry=True)
    events = _events(_input(host, args.infile))
    if not events:
        raise Failure(f"{args.infile or LOG} holds no boot", "give a cloud-init.log with --infile")
    if args.report == "dump":
        lines = [json.dumps(events, indent=1, sort_keys=True)]
    elif args.report == "boot":
        lines = _boot(host, events)
    else:
        lines, boots = [], _boots(events)
        for number, boot in enumerate(boots, 1):
            rows = _show(boot, args.format) if args.report == "show" else _blame(boot)
            lines += [f"-- Boot Record {number:02d} --", *rows, ""]
        lines.append(f"{len(boots)} boot records analyzed")
    if args.outfile == "-":
        print("\n".join(lines))
    else:
        with open(args.outfile, "w", encoding="utf-8") as file:
            print("\n".join(lines), file=file)
    return 0


def _input(host: Host, given: str | None) -> str:
    if given == "-":
        return sys.stdin.buffer.read().decode(errors="replace")
    with open(given, "rb") if given else host.open(LOG) as file:
        text = file.read().decode(errors="replace")
    return text if given else text + host.text(logs.HELD[LOG])


def _events(text: str) -> list[Event]:
    if text.lstrip().startswith("["):
        return _dumped(text)
    events: list[Event] = []
    for line in LINE.finditer(text.replace("\r\n", "\n")):
        when = datetime.strptime(line["time"], "%Y-%m-%d %H:%M:%S,%f").replace(tzinfo=timezone.utc)
        event = {
            "name": line["name"] or line["banner"],
            "description": line["text"] or "",
            "event_type": line["edge"] or "start",
            "origin": "cloudinit",
            "timestamp": when.timestamp(),
            **({"result": line["result"] or "SUCCESS"} if line["edge"] == "finish" else {}),
        }
        # cloud-init's log has only a banner where ours has a start line as well.
        if events and (events[-1]["name"], events[-1]["description"]) == (event["name"], ""):
            events.pop()
        events.append(event)
    return events


def _dumped(text: str) -> list[Event]:
    kinds = {"name": str, "description": str, "event_type": str, "timestamp": float}
    try:
        return [
            {**e, **{key: kind(e[key]) for key, kind in kinds.items()}} for e in json.loads(text)
        ]
    except (ValueError, TypeError, KeyError):
        return []


def _boots(events: list[Event]) -> list[list[Event]]:
    """A boot ends where the stages start over."""
    boots: list[list[Event]] = []
    reached = len(STAGES)
    for event in events:
        if event["name"] in STAGES and event["event_type"] == "start":
            position = STAGES.index(event["name"])
            if not boots or (position <= reached and position < 2):
                boots.append([])
            reached = position
        if boots and event["name"].partition("/")[0] in STAGES:
            boots[-1].append(event)
    return boots


def _timed(boot: list[Event]) -> Iterator[tuple[Event, float, float]]:
    """Each event, when its work began, and how long that had taken."""
    began: dict[str, float] = {}
    for event in boot:
        if event["event_type"] == "start":
            began[event["name"]] = event["timestamp"]
        if (start := began.get(event["name"])) is not None:
            yield event, start - boot[0]["timestamp"], round(max(event["timestamp"] - start, 0), 3)


def _show(boot: list[Event], form: str) -> list[str]:
    lines, total = [LEGEND], 0.0
    for event, elapsed, took in _timed(boot):
        name, is_start = event["name"], event["event_type"] == "start"
        if name in STAGES and is_start:
            lines.append(f"Starting stage: {name}")
        elif name in STAGES:
            lines.append(f"Finished stage: ({name}) {took:08.5f} seconds\n")
            total += took
        elif not is_start:
            fields = {
                "I": "|`->", "D": event["description"], "E": f"{elapsed:08.5f}",
                "d": f"{took:08.5f}", "n": name, "r": event.get("result"), "t": event["timestamp"],
            }  # fmt: skip
            pieces = re.split("(%.)", form)
            lines.append("".join(str(fields.get(p[1:], p)) if p[:1] == "%" else p for p in pieces))
    return [*lines, f"Total Time: {total:.5f} seconds"]


def _blame(boot: list[Event]) -> list[str]:
    ended = [(took, e["name"]) for e, _, took in _timed(boot) if e["event_type"] == "finish"]
    return [f"     {took:08.5f}s ({name})" for took, name in sorted(ended)[::-1] if "/" in name]


def _boot(host: Host, events: list[Event]) -> list[str]:
    if not services.is_booted(host):
        raise Failure("the times of a boot are known only while systemd runs")

    def seconds(name: str, *unit: str) -> float:
        shown = host.query(["systemctl", "show", "--value", f"--property={name}", *unit])
        if not shown.out.strip().isdecimal():
            raise Failure(f"systemd does not know {name}")
        return int(shown.out) / 1e6

    def date(when: float) -> datetime:
        return datetime.fromtimestamp(when, timezone.utc)

    power_on = time.time() - time.monotonic()
    userspace = seconds("UserspaceTimestampMonotonic")
    activated = seconds("InactiveExitTimestampMonotonic", units.LOCAL.unit)
    activation = {"Cloud-init activated by systemd at": date(power_on + activated)}
    kind, gap = "", round(activated - userspace, 6)
    rows: dict[str, object] = {
        "Kernel Started at": date(power_on),
        "Kernel ended boot at": date(power_on + userspace),
        "Kernel time to boot (seconds)": userspace,
        **activation,
        "Time between Kernel end boot and Cloud-init activation (seconds)": gap,
    }
    if kernel.in_container(host):
        kind = "Container "
        rows = {"Container started at": date(power_on + userspace), **activation}
    rows["Cloud-init start"] = date((_boots(events) or [events])[-1][0]["timestamp"])
    return [f"-- Most Recent {kind}Boot Record --", *(f"    {k}: {v}" for k, v in rows.items())]
