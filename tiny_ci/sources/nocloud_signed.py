"""NoCloud, where the image has allowed signers: which seeds from outside the image count."""

from __future__ import annotations

from tiny_ci.errors import Failure, Transient, describe
from tiny_ci.record import Record
from tiny_ci.sources import SIGNERS, Lookup
from tiny_ci.sources.nocloud_seeds import MANIFEST, SIGNATURE, WORDS, Seed, marks
from tiny_ci.state import cache, instances

HEAD = ""  # the role of the first seed; one that a `seedfrom` names has its place as role
# After a reset without a login, a seed must be as new as any from its kind of place or an earlier
# kind. So a device can go back from a stick to its boot partition, and to no other old seed.
PLACES = ("path or URL", "disk", "USB")


class Outdated(Failure):
    """A seed that is left over, and so is no sign of trouble."""


def newest(lookup: Lookup, seeds: list[Seed]) -> Seed | None:
    """The newest seed with a valid signature. The others are named in the status."""
    valid = [seed for seed in seeds if seed.time or accepts(lookup, seed)]
    best = max(valid, key=lambda seed: seed.time, default=None)
    for seed in valid:
        if best and seed.seal != best.seal:
            lookup.passed_over[seed.place] = "another signed seed is used"
    return best


def accepts(lookup: Lookup, seed: Seed, role: str = HEAD) -> bool:
    try:
        check(lookup, seed, role)
    except (Failure, OSError) as error:
        if isinstance(error, Transient) and not seed.pattern:
            raise  # the server is down
        # A stranger's stick must not be able to degrade the status of a machine in use.
        is_harmless = isinstance(error, Outdated) or seed.is_on_usb(lookup)
        lookup.refuse(seed.place, describe(error), is_harmless)
        return False
    return True


def check(lookup: Lookup, seed: Seed, role: str = HEAD) -> None:
    """Set the seed's `time`, or raise why no part of it counts."""
    for error in seed.unread.values():
        if isinstance(error, Transient) and not seed.pattern:
            raise error
        raise Failure(f"a file cannot be read: {describe(error)}")
    if seed.is_erased:
        raise Outdated("its signature is erased or empty")
    if not (seed.files.get(MANIFEST) and seed.files.get(SIGNATURE)):
        hint = "sign it with `tiny-ci make-seed --sign KEY`"
        raise Failure(f"it is not signed, and the image has {SIGNERS}", hint)
    from tiny_ci.sources import signatures

    time, digests = signatures.parse(seed.files[MANIFEST])
    if not (lookup.known and seed.seal in lookup.known.proof.get("seals", ())):
        signatures.verify(lookup.host, seed.files[MANIFEST], seed.files[SIGNATURE], time)
    # A server's answer for a missing file is taken as an empty one.
    files = {n: raw for n, raw in seed.files.items() if raw or seed.pattern or n in digests}
    signatures.check_files(digests, files)
    times = times_in_use(lookup)
    # What a seed has named could be copied to a stick, so a new first seed must outdate that too.
    rivals = times.values() if role == HEAD and time != times.get(HEAD) else [times.get(role, "")]
    if time < max(rivals, default=""):
        raise Outdated("it is older than the seed in use")
    before = _stored_times(lookup, instances.NEWEST)
    kinds = PLACES[: PLACES.index(_kind(lookup, seed)) + 1] if role == HEAD else ()
    if time != times.get(role) and any(time < before.get(at, "") for at in (seed.place, *kinds)):
        raise Outdated("it is older than a seed that this device has used")
    seed.time = time


def own_seeds_suffice(lookup: Lookup, own: list[Seed]) -> bool:
    """The image's seed must not take the machine back because another is gone or refused."""
    if not (known := lookup.known):
        return True
    if (before := known.proof.get("marks")) is None:
        return not (times_in_use(lookup) or (lookup.has_owner and lookup.refused))
    if any(seed.mark not in before for seed in own if seed.kind not in WORDS):
        return True
    return "signed" not in known.proof and {*before} <= {*marks(own)}


def was_outranked(lookup: Lookup, known: Record, seeds: list[Seed], is_remote: bool) -> bool:
    """Whether a signed seed has replaced `seeds`. A root without signers must not undo that."""
    seen = [*known.proof["marks"], *known.proof.get("outranked", {}).values()]
    is_old = is_remote or all(seed.mark in seen for seed in seeds)
    if not (seeds and is_old) or known.subplatform.endswith(f"({seeds[-1].place})"):
        return False
    lookup.passed_over[seeds[-1].place] = "a signed seed has taken its place, until `tiny-ci clean`"
    return True


def note_times(lookup: Lookup, record: Record, head: Seed, named: list[Seed]) -> None:
    times = {seed.place: seed.time for seed in named}
    record.proof["signed"] = {HEAD: head.time, **times}
    before = _stored_times(lookup, instances.NEWEST)
    record.proof["newest"] = {**before, _kind(lookup, head): head.time, **times}


def _kind(lookup: Lookup, seed: Seed) -> str:
    if seed.is_on_usb(lookup):
        return "USB"
    return "disk" if seed.kind == "config-disk" else "path or URL"


def times_in_use(lookup: Lookup) -> dict[str, str]:
    """Each signature's time, by role. The copy in data/ outlasts a damaged or replaced record."""
    times: dict[str, str] = lookup.known.proof.get("signed", {}) if lookup.known else {}
    return times or _stored_times(lookup, instances.SIGNED)


def _stored_times(lookup: Lookup, name: str) -> dict[str, str]:
    stored = cache.load(lookup.host, f"{lookup.cloud_dir}/data/{name}") or {}
    return dict(stored.get("times", {}))
