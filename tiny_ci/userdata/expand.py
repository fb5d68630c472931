"""From one blob to a flat list of parts: containers opened, templates rendered, URLs fetched."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from itertools import islice
from typing import Any

from tiny_ci import limits
from tiny_ci.config import document, locate, template
from tiny_ci.config.problems import ERROR, NOTICE, WARNING, Problems
from tiny_ci.config.text import encode
from tiny_ci.config.values import Config
from tiny_ci.errors import Failure, Skip, describe, may_pass
from tiny_ci.userdata import kinds
from tiny_ci.userdata.kinds import Part
from tiny_ci.userdata.packing import DEEPEST, MOST_PARTS, OverLimit, check_size, unpack

# Tools put these types on anything, so the content's own marker outranks them.
VAGUE = (kinds.UNKNOWN, kinds.PLAIN, kinds.SCRIPT, kinds.JINJA, "application/octet-stream")
GZIP_WORDS = ("gzip", "gunzip", "x-compress")
MOST_UNPACKED = 4 * limits.BYTES  # containers and all


class Expander:
    """`fetch(url, once)` gets an include, and `variables()` what templates can see."""

    def __init__(
        self,
        fetch: Callable[[str, bool], bytes],
        variables: Callable[[], dict[str, Any]],
        launch_index: int | None = None,
    ) -> None:
        self.fetch, self.variables, self.launch_index = fetch, variables, launch_index
        self.missing_variable = WARNING
        self.problems: list[tuple[str, str]] = []
        self.complete = True  # False: a later boot may get more
        self.parts: list[Part] = []
        self.urls: list[str] = []  # the includes that are open
        self.size = self.unpacked = self.includes = 0

    def expand(self, name: str, blobs: list[bytes]) -> list[Part]:
        try:
            for number, blob in enumerate(blobs, 1):
                own_name = name if len(blobs) == 1 else f"{name}[{number}]"
                self.add(Part(own_name, kinds.UNKNOWN, blob, {}, trail=f"{name}:{number}"))
        except OverLimit as error:
            self.problems.append((ERROR, str(error)))
            return []
        return self.parts

    def add(self, part: Part) -> None:
        """A part that cannot be read fails alone."""
        if not is_for(self.launch_index, part.headers.get("launch-index", "")):
            return
        try:
            part = _identified(part.but(body=unpack(part.body, part.name)))
            self.unpacked += len(part.body)
            if self.unpacked > MOST_UNPACKED:
                raise OverLimit(part.name)
            if part.trail.count("/") > limits.DEPTH:
                raise OverLimit(part.name, DEEPEST)
            OPENERS.get(part.kind, Expander.keep)(self, part)
        except OverLimit:
            raise
        except Failure as error:
            self.problems.append((ERROR, str(error)))

    def add_inside(self, parent: Part, children: Iterable[Part]) -> None:
        inherited = {key: text for key, text in parent.headers.items() if "merge-type" in key}
        for number, child in enumerate(children, 1):
            headers = {**inherited, **child.headers}
            self.add(child.but(headers=headers, trail=f"{parent.trail}/{number}"))

    def keep(self, part: Part) -> None:
        self.parts.append(part)
        self.size += len(part.body)
        check_size(self.size, part.name)
        if len(self.parts) > limits.PARTS:
            raise OverLimit(part.name, MOST_PARTS)

    def open_mime(self, part: Part) -> None:
        from tiny_ci.userdata import mime

        self.add_inside(part, mime.split(part.body, part.name))

    def open_archive(self, part: Part) -> None:
        text, problems = kinds.text_of(part.body), Problems()
        try:
            data = document.load_list(text, part.name, problems, limits.PARTS)
        except OverflowError:
            raise OverLimit(part.name, MOST_PARTS) from None
        items = Config(data, problems).items()
        children = [_archived(item, part.name, number) for number, item in enumerate(items, 1)]
        self.problems += locate.lines(problems, lambda: [(part.name, text)])
        self.add_inside(part, (child for child, item in zip(children, items) if item.ok))

    def open_template(self, part: Part) -> None:
        text = kinds.text_of(part.body)
        rendered = template.render(text, self.variables(), part.name)
        rendered = template.with_lines_kept(text, rendered)
        self.problems += template.missing(rendered, part.name, self.missing_variable)
        kind = part.headers.get("content-type", "").partition(";")[0].strip().lower()
        kind = kind if kind in kinds.ALL and kind != kinds.JINJA else kinds.UNKNOWN
        self.add_inside(part, [part.but(kind=kind, body=encode(rendered))])

    def open_includes(self, part: Part) -> None:
        from tiny_ci.fetch import shown
        from tiny_ci.userdata import includes

        urls = list(islice(includes.urls(part), limits.PARTS + 1))
        self.includes += len(urls)
        if self.includes > limits.PARTS:
            raise OverLimit(part.name, MOST_PARTS)
        for number, url, once in urls:
            if (body := self.included(url, once, f"{part.name}:{number}")) is not None:
                self.urls.append(url)
                place = part.but(trail=f"{part.trail}.{number}")
                self.add_inside(place, [Part(shown(url), kinds.UNKNOWN, body, {})])
                self.urls.pop()

    def included(self, url: str, once: bool, place: str) -> bytes | None:
        try:
            if url in self.urls or len(self.urls) >= limits.INCLUDE_DEPTH:
                over = f"it loops, or is over the limit of {limits.INCLUDE_DEPTH} deep"
                raise Failure(over, "include the files from one list")
            return self.fetch(url, once)
        except Skip as reason:
            self.problems.append((NOTICE, f"{place}: {reason}"))
        except (Failure, OSError) as error:
            self.complete = self.complete and not may_pass(error)
            self.problems.append((ERROR, f"{place}: cannot include: {describe(error)}"))
        return None


OPENERS = {
    kinds.MIME: Expander.open_mime,
    kinds.ARCHIVE: Expander.open_archive,
    kinds.JINJA: Expander.open_template,
    kinds.INCLUDE: Expander.open_includes,
    kinds.INCLUDE_ONCE: Expander.open_includes,
}


def is_for(launch_index: int | None, wanted: str) -> bool:
    typed = wanted.strip()
    if launch_index is None or not typed.isdecimal():
        return True
    return typed.lstrip("0") == str(launch_index).lstrip("0")


def _identified(part: Part) -> Part:
    marked = kinds.sniff(part.body)
    if any(word in part.kind for word in GZIP_WORDS):
        return part.but(kind=marked or kinds.UNKNOWN)
    if part.kind in VAGUE:
        is_script = part.kind == kinds.SCRIPT and marked == kinds.MIME
        return part if is_script else part.but(kind=marked or part.kind)
    is_subtype = part.kind == kinds.CONFIG and marked in (kinds.ARCHIVE, kinds.PATCH)
    if is_subtype or (marked == kinds.JINJA and part.kind in kinds.ALL):
        return part.but(kind=marked)
    return part


def _archived(item: Config, name: str, number: int) -> Part:
    content = item["content"].required() if item.is_mapping else item
    body = content.value if isinstance(content.value, bytes) else encode(content.text())
    fields = item.pairs() if item.is_mapping else []
    headers = {key.lower().replace("_", "-"): at.line() for key, at in fields if key != "content"}
    filename, kind = headers.pop("filename", ""), headers.pop("type", "").lower()
    if kind:
        headers["content-type"] = kind
    elif isinstance(content.value, bytes):
        kind = "application/octet-stream"
    else:
        kind = kinds.sniff(body) or kinds.CONFIG
    return Part(f"{name}[{filename or number}]", kind, body, headers, filename)
