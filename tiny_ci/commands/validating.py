"""The checks of a boot, without the boot."""

from __future__ import annotations

from typing import Any

from tiny_ci import table
from tiny_ci.config import layers, template
from tiny_ci.config.problems import NOTICE, Problems
from tiny_ci.engine import runner
from tiny_ci.engine.session import Session
from tiny_ci.state import output
from tiny_ci.userdata import reading

Found = list[tuple[str, str]]


def user_data(session: Session, name: str, raw: bytes, variables: dict[str, Any]) -> Found:
    """The problems of one file. Without `variables`, a missing one is no fault of the file."""
    host, system = session.host, session.system["config"]
    expander = reading.expander_for(host, lambda: variables or layers.variables(host, None, system))
    if not variables:
        expander.missing_variable = NOTICE
    read = reading.read_with(expander, name, raw, needs_marker=True)
    session.use(read)
    unknowable = tuple(
        f"{document}:{number}:"
        for document, text in (() if variables else read["documents"])
        if template.MISSING in text
        for number, line in enumerate(text.split("\n"), 1)
        if template.MISSING in line
    )
    found = settings(session, read["layers"][0])
    found = [each for each in found if not each[1].startswith(unknowable)]
    unread = [(NOTICE, text) for _, text in session.system["problems"] if layers.LEFT_OUT in text]
    return [*unread, *read["problems"], *found]


def settings(session: Session, config: dict[str, Any]) -> Found:
    """The problems that the modules woken by `config` find in the session's merged config."""
    problems = Problems()
    merged = session.settings(problems)
    for group, key in table.LIST_KEYS.items():
        if key in config:
            runner.listed(merged, group)
        output.targets(merged["output"], group)
    for row in table.ROWS:
        if any(key in config for key in row.keys):
            problems.found += runner.Job(row, row.frequency, session).problems.found
    return problems.report(session.documents)
