"""From a datasource's record, or from one file, to layers of cloud-config and scripts."""

from __future__ import annotations

from collections.abc import Callable, Collection
from typing import Any

from tiny_ci.config import joining, locate
from tiny_ci.config.problems import ERROR, NOTICE, WARNING, Problems
from tiny_ci.config.stack import stack
from tiny_ci.config.values import Config
from tiny_ci.errors import Failure
from tiny_ci.host import Host
from tiny_ci.record import Record, Script, UserData
from tiny_ci.userdata import kinds
from tiny_ci.userdata.contents import CODE, Contents
from tiny_ci.userdata.expand import Expander
from tiny_ci.userdata.kinds import Part

USER, VENDOR, VENDOR2 = "user-data", "vendor-data", "vendor-data2"


def _refuse_include(url: str, once: bool) -> bytes:
    hint = "put its text in the seed, or name a signed seedfrom in the meta-data"
    raise Failure("the seed's signature does not cover it", hint)


class Reader:
    """It saves nothing and runs no code. A boot does both, by replacing `fetch` and `take`."""

    def __init__(
        self,
        host: Host,
        variables: Callable[[], dict[str, Any]],
        launch_index: int | None = None,
        folder: str = "",
    ) -> None:
        """`folder` is the instance's. Without one, only the image's own files are included."""
        self.host, self.folder = host, folder
        self.variables, self.launch_index = variables, launch_index
        self.missing_variable = WARNING  # the level for a template's undefined variable
        self.layers: list[dict[str, Any]] = []
        self.joins: list[dict[str, Any]] = []  # for each layer that a source gave
        self.sources: list[str] = []  # the names of those sources
        self.documents: list[tuple[str, str]] = []
        self.problems: list[tuple[str, str]] = []
        self.scripts: list[Script] = []
        self.complete = True
        self.is_signed = False  # so nothing may be included

    def read_file(self, name: str, raw: bytes, needs_marker: bool = False) -> UserData:
        self._read(name, [raw], is_vendors=False, needs_marker=needs_marker)
        return self.result()

    def read_record(self, record: Record, image_config: dict[str, Any]) -> UserData:
        """User-data, then the vendor-data that it does not switch off."""
        problems = Problems()
        self.is_signed = "signed" in record.proof

        def settings() -> Config:
            return Config(stack(*self.layers, record.config, image_config), problems)

        if record.user_data is None:
            self.complete = False
            self.problems.append((ERROR, f"{USER}: it could not be read"))
        is_allowed = settings()["allow_userdata"].flag(True)
        if record.user_data and not is_allowed:
            self.problems.append((NOTICE, f"{USER}: ignored, because allow_userdata is false"))
        self._read(USER, [record.user_data or b""] if is_allowed else [], is_vendors=False)
        without_vendors = settings()  # a vendor cannot switch itself on
        for name, blobs in ((VENDOR, record.vendor_data), (VENDOR2, record.vendor_data2)):
            switches = without_vendors[name.replace("-", "_")]
            if blobs and switches["enabled"].flag(True):
                self._read(name, blobs, True, disabled=switches["disabled_handlers"].words())
            else:
                self.pass_over(name)
        self._name_replaced_lists([record.config, image_config], problems)
        self.problems += locate.lines(problems, lambda: self.documents)
        return self.result()

    def result(self) -> UserData:
        found = UserData(self.layers, self.problems, self.documents, self.scripts, self.complete)
        return found._replace(joins=self.joins if any(self.joins) else ())

    def fetch(self, url: str, once: bool) -> bytes:
        """An `#include-once` URL may answer only once: use the boot's copy, and no dry run asks."""
        from tiny_ci.userdata import includes

        if not self.folder:
            return includes.get_if_local(self.host, url)
        kept = self.host.read(includes.cache_path(self.folder, url)) if once else None
        get = includes.get_if_local if once and self.host.dry else includes.get
        return get(self.host, url) if kept is None else kept

    def take(self, source: str, parts: list[Part], contents: Contents) -> None:
        """Give each part of one source to `contents`, or deal with its code."""
        has_handler = False
        for number, part in enumerate(parts, 1):
            if part.kind in (kinds.BOOTHOOK, kinds.HANDLER):
                has_handler = has_handler or part.kind == kinds.HANDLER
                contents.problems.append((NOTICE, f"{part.name}: a {part.kind} runs only at boot"))
            elif part.kind in CODE:
                name, is_vendors = part.saved_as(number), source in (VENDOR, VENDOR2)
                self.scripts.append(Script(name, kinds.tidy(part.body), is_vendors))
            elif part.kind in kinds.ALL or not has_handler:
                contents.add(part)

    def pass_over(self, source: str) -> None:
        """The source is empty, or switched off."""

    def _name_replaced_lists(self, lowest: list[dict[str, Any]], problems: Problems) -> None:
        layers = joining.across([*self.layers, *lowest], self.joins)
        extra = ["cloud-config-url"] if len(self.layers) > len(self.sources) else []
        names = [*self.sources, *extra, "the datasource's config", "the image's config"]
        for at in range(1, len(layers)):
            higher = Config(stack(*layers[: min(at, len(self.sources))]), problems)
            for value, count in joining.replaced(higher, layers[at]):
                problems.notice(value, f"replaces {count} of {names[at]}; {joining.TO_KEEP_BOTH}")

    def _read(
        self,
        source: str,
        blobs: list[bytes],
        is_vendors: bool,
        needs_marker: bool = True,
        disabled: Collection[str] = (),
    ) -> None:
        index = None if is_vendors else self.launch_index
        fetch = _refuse_include if self.is_signed else self.fetch
        expander = Expander(fetch, self.variables, index)
        expander.missing_variable = self.missing_variable
        parts = expander.expand(source, list(filter(None, blobs)))
        for number, part in enumerate(parts, 1):
            part.filename = part.filename or f"part-{number:03}"
            if part.kind == kinds.UNKNOWN and part.name == source and not needs_marker:
                part.kind = kinds.CONFIG
        contents = Contents(index, WARNING if is_vendors else ERROR)
        self.take(source, [part for part in parts if part.kind not in disabled], contents)
        place = 1 if is_vendors else 0
        self.layers.insert(place, contents.config)
        self.joins.insert(place, contents.joins)
        self.sources.insert(place, source)
        self.documents += contents.documents
        self.problems += expander.problems + contents.problems
        self.complete = self.complete and expander.complete
