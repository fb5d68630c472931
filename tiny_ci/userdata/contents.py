"""Folding the parts of one source into its cloud-config."""

from __future__ import annotations

from typing import Any

from tiny_ci.config import document, joining, keys, locate, merge
from tiny_ci.config.problems import ERROR, NOTICE, WARNING, Problems
from tiny_ci.config.scalars import as_typed, plain
from tiny_ci.config.stack import stack
from tiny_ci.config.values import Config
from tiny_ci.errors import ConfigError
from tiny_ci.userdata import kinds
from tiny_ci.userdata.expand import is_for
from tiny_ci.userdata.kinds import Part

RIGHTSCALE = b"CLOUD_INIT_REMOTE_HOOK="  # rightscale_userdata reads such user-data itself
CODE = (kinds.SCRIPT, kinds.BOOTHOOK, kinds.HANDLER, *kinds.PERIODIC)


class Contents:
    def __init__(self, launch_index: int | None, unmarked: str) -> None:
        self.launch_index = launch_index
        self.unmarked = unmarked  # the level for data of no known kind
        self.config: dict[str, Any] = {}
        self.joins: dict[str, Any] = {}  # the lists that are joined to the lower layers'
        self.documents: list[tuple[str, str]] = []  # the latest first
        self.problems: list[tuple[str, str]] = []
        self.tally = document.Tally()
        self.is_verbatim = True  # one document says it all

    def add(self, part: Part) -> None:
        if part.kind == kinds.CONFIG:
            self.merge(part)
        elif part.kind == kinds.PATCH:
            self.patch(part)
        elif part.kind in CODE or RIGHTSCALE in part.body or not kinds.text_of(part.body).strip():
            return
        elif part.kind in (kinds.UNKNOWN, kinds.PLAIN):
            level = self.unmarked if part.kind == kinds.UNKNOWN else WARNING
            hint = "start it with #cloud-config, or with #! for a script"
            if part.body.lstrip().startswith(b"```"):
                hint = "remove the ``` lines round it"
            self.problems.append((level, f"{part.name}:1: of no known kind, so ignored; {hint}"))
        else:
            hint = "see `tiny-ci devel make-mime --list-types`"
            problem = f"{part.name}: nothing handles type {part.kind[:80]!r}; {hint}"
            self.problems.append((WARNING, problem))

    def merge(self, part: Part) -> None:
        text, problems = kinds.text_of(part.body), Problems()
        config, found = keys.read(part.name, text, tally=self.tally)
        if not is_for(self.launch_index, _launch_index(config, part)):
            return
        header = part.headers.get("merge-type") or part.headers.get("x-merge-type")
        how, data, mistakes = merge.take_rules(config, part.name, text, header)
        for key, value in () if how else Config(data, problems).pairs():
            if key in joining.ADDS_UP:
                continue
            self.joins.pop(key, None)
            if key != "launch_index" and self.config.get(key) not in (None, value.value):
                problems.notice(value, "replaces an earlier part's; to join them, set merge_how")
        self.problems += found + mistakes + locate.lines(problems, lambda: [(part.name, text)])
        if text.startswith("#cloud-config") and "\n" not in text.strip() and ": " in text:
            hint = "restore its line ends, or give it in base64"
            self.problems.append((ERROR, f"{part.name}:1: all of it is one comment line; {hint}"))
        if "template:jinja" in text[:100].replace(" ", "").lower():
            hint = "make it the first line"
            self.problems.append((NOTICE, f"{part.name}: '## template: jinja' is ignored; {hint}"))
        self.config = merge.merge(self.config, data, how) if how else merge.parts(self.config, data)
        self.joins = stack(merge.joins(data, how), self.joins)
        self.is_verbatim = self.is_verbatim and not self.documents and bool(data)
        self.documents.insert(0, (part.name, text))

    def patch(self, part: Part) -> None:
        from tiny_ci.userdata import patch

        try:
            patched = patch.apply(self.config, kinds.text_of(part.body), part.name)
        except ConfigError as error:
            self.problems.append((ERROR, str(error)))
            return
        problems = Problems()
        added = keys.checked({k: v for k, v in patched.items() if k not in self.config}, problems)
        self.problems += [(level, f"{part.name}: {text}") for level, text in locate.lines(problems)]
        self.config = {**{k: v for k, v in patched.items() if k in self.config}, **added}
        self.is_verbatim = False

    def as_text(self) -> str:
        """What cloud-config.txt holds."""
        if not self.config:
            return ""
        if self.is_verbatim:
            text = self.documents[0][1]
            return text if text.startswith("#cloud-config\n") else f"#cloud-config\n{text}"
        names = "".join(f"# from {name!a}\n" for name, _ in reversed(self.documents))
        return f"#cloud-config\n{names}{document.dump(plain(self.config))}"


def _launch_index(config: dict[str, Any], part: Part) -> str:
    return part.headers.get("launch-index") or as_typed(config.get("launch_index"))
