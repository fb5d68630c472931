"""None: no datasource, so the image's own config is all there is."""

from __future__ import annotations

from tiny_ci.config.text import encode
from tiny_ci.record import NONE_ID, Record
from tiny_ci.sources import Lookup, metadata


def read(lookup: Lookup) -> Record:
    settings = lookup.settings("None")
    record = Record("None", NONE_ID)
    record.subplatform = "config"
    record.user_data = encode(settings["userdata_raw"].text())
    metadata.fill(record, settings["metadata"])
    return record
