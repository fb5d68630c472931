"""write_files_deferred: write the files that wait for packages."""

from __future__ import annotations

from tiny_ci import table
from tiny_ci.config.problems import Problems
from tiny_ci.config.values import Config
from tiny_ci.engine.context import Context
from tiny_ci.modules import write_files
from tiny_ci.state.ledger import STARTED
from tiny_ci.support import file_entries


def parse(config: Config, problems: Problems) -> list[file_entries.File]:
    return file_entries.read(config, problems, deferred=True)


def waits(files: list[file_entries.File], context: Context) -> str:
    """A service may yet mount a file's folder, or make its owner."""
    if write_files.waits(files, context):
        return table.NETWORK
    early = context.on_behalf_of(write_files.NAME)
    others = write_files.parse(context.config, Problems()) or ()
    return table.SERVICES if files or any(early.state(f.path) == STARTED for f in others) else ""


def run(files: list[file_entries.File], context: Context) -> None:
    write_files.write_waiting(context, last_chance=True)
    for file in files:
        write_files.write(file, context)
