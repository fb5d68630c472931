"""`plan`: show what `apply` would change."""

from __future__ import annotations

import argparse
import json
from typing import Any

from tiny_ci.cli import apply, diffs
from tiny_ci.commands import applying, by_hand, masking
from tiny_ci.engine.machine import Machine
from tiny_ci.engine.runner import CHANGED, Outcome
from tiny_ci.host import Host
from tiny_ci.host.fs.change import Change

EXAMPLE = "tiny-ci plan --root /mnt/image user-data"
WOULD = {"changed": "would change", "failed": "would fail"}


def configure(parser: argparse.ArgumentParser) -> None:
    apply.add_shared_arguments(parser)
    add = parser.add_argument
    add("--format", choices=("text", "json"), default="text", help="how to print the plan")
    add("--exit-code", action="store_true", help="exit with 2 if anything would change")


def run(args: argparse.Namespace) -> int:
    file = apply.file_argument(args)
    with by_hand.locked_machine(Host(args.root, dry=True), args.debug) as machine:
        request = applying.request(machine, file, args.restore)
        outcomes = list(apply.worth_showing(applying.execute(request)))
    secrets = {*masking.secrets_of(request.config), *masking.secrets_of(request.under_file)}
    if args.format == "json":
        print(json.dumps(_as_data(machine, outcomes, secrets), indent=2))
    else:
        _print(machine.host, outcomes, secrets)
    if machine.report.failed:
        return 1
    return 2 if args.exit_code and apply.counts(outcomes)[CHANGED] else 0


def _print(host: Host, outcomes: list[Outcome], secrets: set[str]) -> None:
    for outcome in outcomes:
        print(outcome._replace(state=WOULD.get(outcome.state, outcome.state)).heading)
        for change in outcome.changes:
            print(apply.line(change))
            diffs.show(diffs.content(host, change, secrets), indent="    ")
    counts = apply.counts(outcomes).items()
    print(", ".join(f"{count} {WOULD.get(state, state)}" for state, count in counts))


def _as_data(machine: Machine, outcomes: list[Outcome], secrets: set[str]) -> dict[str, Any]:
    def described(change: Change) -> dict[str, Any]:
        content = "\n".join(diffs.content(machine.host, change, secrets))
        fields = {key: getattr(change, key) for key in ("kind", "subject", "detail", "skipped")}
        return {**fields, "content": content or None}

    modules = [
        {
            "name": outcome.name,
            "state": outcome.state,
            "reason": outcome.reason or None,
            "changes": [described(change) for change in outcome.changes],
        }
        for outcome in outcomes
    ]
    problems = [{"level": level, "message": text} for level, text in machine.report.problems]
    return {**apply.counts(outcomes), "modules": modules, "problems": problems}
