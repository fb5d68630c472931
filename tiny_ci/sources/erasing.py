"""`tiny_ci: {erase_seed: true}`: empty the files of a seed that may hold secrets."""

from __future__ import annotations

import errno

from tiny_ci.config.text import decode
from tiny_ci.errors import Skip
from tiny_ci.host.storage import seed_disks
from tiny_ci.record import Record
from tiny_ci.sources import Lookup, nocloud, nocloud_seeds
from tiny_ci.sources.nocloud_seeds import MANIFEST, NETWORK, SIGNATURE, USER


def erase(lookup: Lookup, record: Record) -> list[str]:
    """Empty each file that the record holds a copy of, and name them."""
    if record.source != "NoCloud" or record.remote:
        raise Skip("only a local NoCloud seed can be erased")
    stored = {USER: decode(record.user_data or b""), NETWORK: record.network_config}
    erased = []
    if "usb" in record.proof:
        lookup.usb_refusal = ""
    seeds = nocloud_seeds.stored_seeds(lookup, record)
    if "signed" in record.proof and lookup.needs_signature:  # other seeds may lie beside it
        marks, seals = record.proof["marks"], filter(None, record.proof["seals"])
        own = {b"", *seals}
        seeds = [seed for seed in seeds if seed.mark in marks and seed.seal in own]
    elif "usb" in record.proof and not nocloud.is_as_stored(seeds, lookup, record):
        raise Skip("the USB disk that set this machine up is gone or has changed")
    for seed in seeds:
        names = [n for n, text in stored.items() if text and decode(seed.files.get(n, b"")) == text]
        if names and not seed.pattern:
            raise Skip("the seed is part of the image's config")
        if names and SIGNATURE in seed.files:
            # A digest would let someone test guesses at a password. A later boot takes an empty
            # signature for this erasing, so that goes first.
            names = [SIGNATURE, MANIFEST, *names]
        if names:
            _empty(lookup, seed, names)
            erased += [f"{seed.place}/{name}" for name in names]
    return erased


def _empty(lookup: Lookup, seed: nocloud_seeds.Seed, names: list[str]) -> None:
    with seed_disks.Mounted(lookup.host, seed.device, writable=True) as top:
        for name in names:
            try:
                seed_disks.empty(lookup.host, top + seed.pattern.replace("%s", name))
            except OSError as error:
                if error.errno == errno.EROFS:
                    raise Skip(f"{seed.place} is read-only") from None
                raise
