"""`status`: how this boot has gone. Exits 0, 1 after an error, or 2 after a warning."""

from __future__ import annotations

import argparse
import json
import sys
import time
from typing import Any

from tiny_ci.errors import Failure
from tiny_ci.host import Host
from tiny_ci.state import lock, progress

Summary = dict[str, Any]

EXAMPLE = "tiny-ci status --wait --long"
POLL_SECONDS = 0.25
# A script that waits in the background is still our descendant for a moment.
SECONDS_INSIDE_A_STAGE = 2


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("-l", "--long", action="store_true", help="list errors, warnings and notices too")
    add("-w", "--wait", action="store_true", help="wait until the boot has ended")
    add("--timeout", type=float, metavar="SECONDS", help="give up waiting then, and exit 1")
    add("--format", choices=("tabular", "json", "yaml"), default="tabular", help="how to print it")


def run(args: argparse.Namespace) -> int:
    host = Host(args.root)
    found, timed_out = progress.summary(host, is_strict=not args.as_cloud_init), False
    if waits := args.wait or args.timeout is not None:
        found, timed_out = _wait(host, found, args)
    _print(found, args)
    if timed_out:
        raise Failure(f"the boot has not ended after {args.timeout:g} s")
    if waits and found["detail"] == progress.REBOOTING:
        text = "the machine is about to reboot, for its new settings"
        raise Failure(text, "ask again after that")
    return 1 if found["errors"] else 2 if found["extended_status"].startswith("degraded") else 0


def _wait(host: Host, found: Summary, args: argparse.Namespace) -> tuple[Summary, bool]:
    """The latest status, and whether the time ran out."""
    start, timed_out, has_dots = time.monotonic(), False, False
    while not progress.is_over(found) and found["detail"] != progress.REBOOTING:
        waited = time.monotonic() - start
        if timed_out := args.timeout is not None and waited >= args.timeout:
            break
        if waited > SECONDS_INSIDE_A_STAGE and lock.held_by_ancestor(host):
            print("tiny-ci: not waiting for the stage that called this", file=sys.stderr)
            break
        time.sleep(POLL_SECONDS)
        found = progress.summary(host, waiting=True, is_strict=not args.as_cloud_init)
        if args.format == "tabular":
            print(".", end="", flush=True)
            has_dots = True
    if has_dots:
        print()
    return found, timed_out


def _print(found: Summary, args: argparse.Namespace) -> None:
    if args.format == "json":
        print(json.dumps(found, indent=2, sort_keys=True))
    elif args.format == "yaml":
        from tiny_ci.config import document

        print(f"---\n{document.dump(found)}...")
    else:
        print(f"status: {found['status']}")
        if args.long:
            print("\n".join(_details(found)))


def _details(found: Summary) -> list[str]:
    def listed(title: str, texts: list[str]) -> list[str]:
        return [title, *(f"\t- {text}" for text in texts)]

    keys = ("extended_status", "boot_status_code", "last_update", "detail")
    lines = [f"{key}: {found[key]}" for key in keys if found[key]]
    lines += listed("errors:", found["errors"]) if found["errors"] else ["errors: []"]
    lines.append("recoverable_errors:" if found["recoverable_errors"] else "recoverable_errors: {}")
    for level, texts in found["recoverable_errors"].items():
        lines += listed(f"{level}:", texts)
    for key in ("failed_commands", "notices"):
        lines += listed(f"{key}:", found[key]) if found[key] else []
    return lines
