"""`plan`: show what `apply` would change."""

from __future__ import annotations

import argparse
import json
from typing import Any

from tiny_ci.cli import apply, diffs
from tiny_ci.commands import applying, masking
from tiny_ci.engine.runner import CHANGED, Outcome
from tiny_ci.engine.session import Session
from tiny_ci.host import Host
from tiny_ci.host.fs.change import Change

EXAMPLE = "tiny-ci plan --root /mnt/image user-data"
WOULD = {"changed": "would change", "failed": "would fail"}


def configure(parser: argparse.ArgumentParser) -> None:
    apply.add_file_argument(parser)
    add = parser.add_argument
    add("--format", choices=("text", "json"), default="text", help="how to print the plan")
    add("--exit-code", action="store_true", help="exit with 2 if anything would change")


def run(args: argparse.Namespace) -> int:
    session, wanted = apply.begin(Host(args.root, dry=True), args)
    outcomes = list(apply.worth_telling(applying.everything(session, wanted)))
    secrets = {*masking.secrets_of(session.config), *masking.secrets_of(wanted.stored)}
    if args.format == "json":
        print(json.dumps(_as_data(session, outcomes, secrets), indent=2))
    else:
        _print(session.host, outcomes, secrets)
    if session.report.failed:
        return 1
    return 2 if args.exit_code and apply.counts(outcomes)[CHANGED] else 0


def _print(host: Host, outcomes: list[Outcome], secrets: set[str]) -> None:
    for outcome in outcomes:
        state = WOULD.get(outcome.state, outcome.state)
        print(f"{outcome.name}: {state}" + f" ({outcome.reason})" * bool(outcome.reason))
        for change in outcome.changes:
            print(apply.line(change))
            diffs.show(diffs.content(host, change, secrets), indent="    ")
    counts = apply.counts(outcomes).items()
    print(", ".join(f"{count} {WOULD.get(state, state)}" for state, count in counts))


def _as_data(session: Session, outcomes: list[Outcome], secrets: set[str]) -> dict[str, Any]:
    def described(change: Change) -> dict[str, Any]:
        content = "\n".join(diffs.content(session.host, change, secrets))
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
    problems = [{"level": level, "message": text} for level, text in session.report.problems]
    return {**apply.counts(outcomes), "modules": modules, "problems": problems}
