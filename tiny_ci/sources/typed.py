"""Meta-data that a person typed into a hypervisor's settings, as YAML or JSON."""

from __future__ import annotations

from tiny_ci.config.text import encode
from tiny_ci.errors import Failure
from tiny_ci.record import Record
from tiny_ci.sources import Lookup, metadata
from tiny_ci.sources.nocloud_record import Parsed
from tiny_ci.sources.nocloud_seeds import META, Seed
from tiny_ci.sources.replies import from_json


class Document(Parsed):
    def __init__(self, text: str, name: str) -> None:
        seed = Seed("settings", name)
        seed.files[META] = encode(text)
        try:  # not all JSON is YAML, such as that which is indented with tabs
            seed.keys = from_json(seed.files[META], name)
        except Failure:
            pass
        super().__init__(seed, name)
        self.is_unsure = not self.instance_id and bool(self.broken or not self.config.ok)

    def fill(self, lookup: Lookup, record: Record) -> None:
        """A mistake is an error that costs only its own key; or all, if it is one of syntax."""
        metadata.fill(record, self.config)
        lookup.problems.add_lines(self.report())
