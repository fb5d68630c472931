"""`schema`: the checks of a boot, without the boot."""

from __future__ import annotations

from typing import Any

from tiny_ci import limits, table
from tiny_ci.commands.by_hand import BY_HAND
from tiny_ci.config import layers, locate
from tiny_ci.config.problems import NOTICE, Problems
from tiny_ci.config.text import MISSING
from tiny_ci.engine import runner
from tiny_ci.engine.machine import Machine
from tiny_ci.engine.run import Run, new_run
from tiny_ci.record import UserData
from tiny_ci.state import instance_data, output
from tiny_ci.userdata.packing import check_size
from tiny_ci.userdata.reading import Reader

Found = list[tuple[str, str]]


def read(path: str) -> bytes:
    """A file of the running system, or standard input for `-`."""
    with open(0 if path == "-" else path, "rb", closefd=path != "-") as file:
        raw = file.read(limits.BYTES + 1)
    check_size(len(raw), path)
    return raw


def user_data(
    machine: Machine, name: str, raw: bytes, variables: dict[str, Any], is_signed: bool = False
) -> tuple[UserData, Found]:
    """One file and its problems. Without `variables`, a missing one is no fault of the file."""
    host, system = machine.host, machine.system
    reader = Reader(host, lambda: variables or instance_data.variables(host, None, system.config))
    reader.is_signed = is_signed
    if not variables:
        reader.missing_variable = NOTICE
    given = reader.read_file(name, raw, needs_marker=True)
    unknowable = tuple(
        f"{document}:{number}:"
        for document, text in (() if variables else reader.documents)
        if MISSING in text
        for number, line in enumerate(text.split("\n"), 1)
        if MISSING in line
    )
    found = settings(new_run(machine, None, BY_HAND, [given]), given.layers[0])
    found = [each for each in found if not each[1].startswith(unknowable)]
    unread = [(NOTICE, text) for _, text in system.problems if layers.LEFT_OUT in text]
    return given, [*unread, *given.problems, *found]


def settings(run: Run, config: dict[str, Any]) -> Found:
    """The problems that the modules woken by `config` find in the run's merged config."""
    problems = Problems()
    merged = run.settings(problems)
    for stage, key in table.LIST_KEYS.items():
        if key in config:
            runner.listed(merged, stage)
        output.targets(merged["output"], stage)
    rows = ((row, row.frequency) for row in table.ROWS)
    for job in runner.jobs(run._replace(asked=frozenset(config)), rows):
        problems.found += job.problems.found
    return locate.lines(problems, run.documents)
