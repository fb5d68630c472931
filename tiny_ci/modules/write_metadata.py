"""write_metadata: write files from the instance's metadata, as Amazon Linux does for dnf."""

from __future__ import annotations

from typing import Any, NamedTuple

from tiny_ci.config.problems import Problems
from tiny_ci.config.values import Config
from tiny_ci.engine.context import Context
from tiny_ci.support import file_entries

LITERAL, METADATA, IDENTITY = "literal", "metadata", "identity"


class Candidate(NamedTuple):
    source: str
    text: str  # the value itself, or the path to it
    separator: str = "/"
    allow_empty: bool = True


class File(NamedTuple):
    path: str
    candidates: list[Candidate]
    mode: int | None
    owner: str


def parse(config: Config, problems: Problems) -> list[File] | None:
    files = []
    for item in config["write_metadata"].items():
        file_entries.check_keys(item, ["path", "data", "permissions", "owner"])
        file = File(
            "/" + item["path"].required().line().lstrip("/"),
            [_candidate(one) for one in item["data"].required().items()],
            file_entries.mode(item["permissions"], problems),
            item["owner"].line(),
        )
        if item.ok:
            files.append(file)
    return files or None


def run(files: list[File], context: Context) -> None:
    for file in files:
        context.attempt(file.path, _write, file)


def _candidate(item: Config) -> Candidate:
    if not item.is_mapping:
        return Candidate(LITERAL, item.text())
    item.only(METADATA, IDENTITY, "separator", "allowempty")
    source = IDENTITY if IDENTITY in item else METADATA
    path = item[source].required().line()
    return Candidate(source, path, item["separator"].text() or "/", item["allowempty"].flag())


def _write(file: File, context: Context) -> None:
    for candidate in file.candidates:
        value = _look_up(candidate, context)
        if isinstance(value, (str, int, float)) and (value != "" or candidate.allow_empty):
            mode, owner = file_entries.access(context.host, file.path, file.mode, file.owner)
            context.host.write(file.path, str(value), mode, owner)
            return
    context.warn(f"the metadata has no value for {file.path}; end its data with a plain default")


def _look_up(candidate: Candidate, context: Context) -> Any:
    if candidate.source == LITERAL:
        return candidate.text
    found: Any = context.record.metadata
    steps = list(filter(None, candidate.text.split(candidate.separator)))
    if candidate.source == IDENTITY:
        found, steps = context.record.extra, ["dynamic", "instance-identity", "document", *steps]
    for step in steps:
        found = found.get(step) if isinstance(found, dict) else None
    return found
