"""write_files_deferred: write the files that wait for packages."""

from __future__ import annotations

from tiny_ci.config.problems import Problems
from tiny_ci.config.values import Config
from tiny_ci.engine.context import Context
from tiny_ci.modules import write_files
from tiny_ci.support import file_entries

waits = write_files.waits


def parse(config: Config, problems: Problems) -> list[file_entries.File]:
    return file_entries.read(config, problems, deferred=True)


def run(files: list[file_entries.File], context: Context) -> None:
    write_files.write_waiting(context, last_chance=True)
    for file in files:
        write_files.write(file, context)
