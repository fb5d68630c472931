"""NoCloud: making one record of all the seeds."""

from __future__ import annotations

from tiny_ci.config import document, locate
from tiny_ci.config.problems import NOTICE, Problems
from tiny_ci.config.text import decode
from tiny_ci.config.values import Config
from tiny_ci.errors import ConfigError, Failure, Transient, describe
from tiny_ci.record import Record
from tiny_ci.sources import CREDENTIALS, Lookup, detection, metadata, nocloud_seeds
from tiny_ci.sources.nocloud_seeds import META, NEAR, NETWORK, OPTIONAL, USER, Seed

DEFAULT_ID = "nocloud"


class Parsed:
    """A seed's meta-data, parsed. Its text is kept to find the line of a mistake."""

    def __init__(self, seed: Seed, name: str = "") -> None:
        self.seed = seed
        self.name = name or (f"{seed.place}/{META}" if seed.keys is None else seed.place)
        self.text = decode(seed.files.get(META, b"").strip(b"\0") and seed.files[META])
        self.problems, self.broken = Problems(), ""
        data = seed.keys
        try:
            data = document.load(self.text, self.name, self.problems) if data is None else data
            if data is not None and not isinstance(data, dict):
                hint = "write 'key: value' lines, with a blank after the colon"
                raise ConfigError(f"{self.name}:1: not a mapping", hint)
        except ConfigError as error:
            data, self.broken = None, str(error)
            self.problems.error("", self.broken)
        self.config = Config(data or {}, self.problems)
        self.instance_id = metadata.spelled(self.config, "instance-id").line()

    def report(self) -> list[tuple[str, str]]:
        return locate.lines(self.problems, lambda: [(self.name, self.text)])


def read(lookup: Lookup) -> Record | None:
    parsed = [Parsed(seed) for seed in nocloud_seeds.image_seeds(lookup)]
    record = Record("NoCloud", DEFAULT_ID)
    setting = record.proof["setting"] = lookup.settings("NoCloud")["seedfrom"].text()
    url = setting.strip() or _first(parsed, "seedfrom")
    add_outer_seeds = _add_signed if lookup.needs_signature else _add_plain
    if not add_outer_seeds(lookup, parsed, url, record) or _is_disabled(parsed):
        return None
    seeds = [one.seed for one in parsed]
    is_empty = not any(seed.files or seed.keys for seed in seeds)
    if is_empty or nocloud_seeds.lacks_its_credentials(seeds, lookup.known):
        return None
    giver = next((one for one in _by_rank(parsed) if one.instance_id), None)
    _identify(lookup, record, parsed, giver)
    if giver and giver.seed.kind in NEAR and "signed" not in record.proof:
        record.proof["near"] = nocloud_seeds.marks([s for s in seeds if s.kind in NEAR])
    _fill(lookup, record, parsed)
    return record


def _identify(lookup: Lookup, record: Record, parsed: list[Parsed], giver: Parsed | None) -> None:
    """Set the record's id. `giver` is the seed whose meta-data gives one."""
    known, others = lookup.known, [one.seed for one in parsed if one.seed.place != CREDENTIALS]
    record.instance_id = _instance_id(known, giver) if giver else DEFAULT_ID
    given = giver.instance_id if giver else DEFAULT_ID
    if known and lookup.needs_signature and _keeps_its_id(known, parsed, giver):
        record.instance_id = known.instance_id
    if given != record.instance_id:
        record.proof["given id"] = given
    if len(others) < len(parsed):
        record.proof["without credentials"] = nocloud_seeds.marks(others)
        own = known and ("without credentials" in known.proof or known.instance_id == DEFAULT_ID)
        if not giver and all(one.config.ok and not one.broken for one in parsed):
            record.instance_id = detection.default_id(lookup, known if own else None, DEFAULT_ID)
            if record.instance_id != DEFAULT_ID:
                return
    _refuse_damage(lookup, record, parsed, giver)


def _keeps_its_id(known: Record, parsed: list[Parsed], giver: Parsed | None) -> bool:
    """Signers change which meta-data gives the id, and that alone makes no new instance."""
    if not known.whole:
        return any(one.seed.dropped_from.get("instance-id") == known.instance_id for one in parsed)
    unsigned = () if "signed" in known.proof else known.proof.get("marks", ())
    if (giver or parsed[-1]).seed.mark in unsigned:
        return True
    return bool(known.proof.get("given id") == (giver.instance_id if giver else DEFAULT_ID))


def _add_plain(lookup: Lookup, parsed: list[Parsed], url: str, record: Record) -> bool:
    """Add a labelled disk and the `seedfrom`. False if the machine is to stay as it is."""
    if url:
        lookup.has_seedfrom = True
    else:
        parsed += map(Parsed, nocloud_seeds.disk_seeds(lookup, [one.seed for one in parsed]))
        if nocloud_seeds.lacks_its_disk(lookup, [one.seed for one in parsed], lookup.known):
            return False
    if (url := url or _first(parsed, "seedfrom")) and not _is_disabled(parsed):
        from tiny_ci.sources import seedfrom

        if not (seed := seedfrom.read(lookup, url, record)):
            return False
        parsed.append(Parsed(seed))
    if not (known := lookup.known) or "signed" not in known.proof:
        return True
    from tiny_ci.sources import nocloud_signed

    seeds = [one.seed for one in parsed]
    return not nocloud_signed.was_outranked(lookup, known, seeds, record.remote)


def _add_signed(lookup: Lookup, parsed: list[Parsed], url: str, record: Record) -> bool:
    """Add the newest signed seed, and the one that it names. Otherwise as `_add_plain`."""
    from tiny_ci.sources import nocloud_signed, seedfrom

    if _is_disabled(parsed):
        return False
    own = [one.seed for one in parsed]
    if not (head := _newest_signed(lookup, own, url, record)):
        return not url and nocloud_signed.own_seeds_suffice(lookup, own)
    parsed.append(Parsed(head))
    if head.kind != "seedfrom" and (url := _first(parsed[-1:], "seedfrom")):
        seed = seedfrom.read(lookup, url, record)
        if not seed or not nocloud_signed.accepts(lookup, seed, seed.place):
            return False
        parsed.append(Parsed(seed))
    nocloud_signed.note_times(lookup, record, head, [one.seed for one in parsed[len(own) + 1 :]])
    for place in lookup.refused.keys() & lookup.on_usb:
        lookup.refused[place] = NOTICE
    record.proof["seals"] = [one.seed.seal for one in parsed]
    return True


def _newest_signed(lookup: Lookup, own: list[Seed], url: str, record: Record) -> Seed | None:
    """A signed disk takes the place of the image's `seedfrom`, and needs no server."""
    from tiny_ci.sources import nocloud_signed, seedfrom

    is_alone = not url and not any(seed.files for seed in own)
    offered = nocloud_seeds.offered_seeds(lookup, True, is_alone and not lookup.known)
    best = nocloud_signed.newest(lookup, offered)
    try:
        is_due = url and (seedfrom.is_local(url) or not best)
        named = seedfrom.read(lookup, url, record) if is_due else None
    except (Failure, OSError):
        if not best:
            raise
        named = None
    if named:
        best = nocloud_signed.newest(lookup, [named, best] if best else [named])
    others = (seed for seed in (named, *offered) if seed and seed is not best and seed.pattern)
    if best and (outranked := {s.place: s.mark for s in others if not s.is_on_usb(lookup)}):
        record.proof["outranked"] = outranked
    return best


def _by_rank(parsed: list[Parsed]) -> list[Parsed]:
    """A signed seed's meta-data comes before the image's, so that it can set a device up again."""
    return sorted(parsed, key=lambda one: not one.seed.time)


def _instance_id(known: Record | None, giver: Parsed) -> str:
    """cloud-init ignores `instance_id`, so a machine that it set up keeps the default id."""
    if known and known.instance_id == DEFAULT_ID and not giver.config["instance-id"].given:
        is_same_seed = not known.whole or giver.instance_id == known.proof.get("given id")
        return DEFAULT_ID if is_same_seed else giver.instance_id
    return giver.instance_id


def _fill(lookup: Lookup, record: Record, parsed: list[Parsed]) -> None:
    seeds, stored = [one.seed for one in parsed], lookup.stored(record)
    interfaces = ""
    for one in _by_rank(parsed):
        metadata.fill(record, one.config)
        interfaces = one.config["network_interfaces"].text() or interfaces
        lookup.problems.add_lines(one.report())
    metadata.find_devices(record, lookup.host)
    record.metadata["instance-id"] = record.instance_id
    marks = record.proof["marks"] = nocloud_seeds.marks(seeds)
    if lookup.needs_signature and stored and stored.proof.get("marks") == marks:
        record.hostname = stored.hostname  # `h=` may have given it before there were signers
    kept = None if "signed" in record.proof else stored  # a signature covers what is absent too
    record.user_data, record.vendor_data, record.network_config = nocloud_seeds.payload(seeds, kept)
    if interfaces and not any(seed.files.get(NETWORK) for seed in seeds):
        record.network_config = interfaces
    for name, error in nocloud_seeds.unread(seeds).items():
        if name == USER:
            lookup.failed_download = describe(error)
        elif name in OPTIONAL and isinstance(error, Transient):
            from tiny_ci.sources.replies import do_without

            do_without(lookup, record, error, OPTIONAL[name])
        else:
            lookup.ignore(error)
    last = seeds[-1]
    if lookup.failed_download:
        record.user_data = None
    elif last.pattern and not stored and not any(USER in seed.files for seed in seeds):
        lookup.problems.warn(last.place, "has no user-data file; check its name, or add it empty")
    if any(seed.is_on_usb(lookup) for seed in seeds):
        record.proof["usb"] = True
    places = ",".join(seed.place for seed in seeds if seed.files or seed.keys)
    record.description += f"Net [seed={places}]" if record.remote else f" [seed={places}]"
    record.seed_paths = [last.place] if last.place.startswith("/") else []
    record.subplatform = f"{last.kind.replace('seedfrom', 'seed-dir')} ({last.place})"


def _is_disabled(parsed: list[Parsed]) -> bool:
    return metadata.is_disabled(*(one.config["dsmode"] for one in parsed))


def _first(parsed: list[Parsed], key: str) -> str:
    return next(filter(None, (one.config[key].line() for one in parsed)), "")


def _refuse_damage(
    lookup: Lookup, record: Record, parsed: list[Parsed], giver: Parsed | None
) -> None:
    """On a known machine, meta-data that has lost its id does not make a new instance."""
    known = lookup.known
    if not known or not known.source.startswith("NoCloud") or lookup.stored(record):
        return
    for one in parsed:
        if not giver and not one.config.ok:
            raise Failure(one.report()[0][1])
        if not giver and one.broken:
            raise Failure(one.broken)
    if not giver and known.remote and record.remote:  # a proxy's error page can pass for YAML
        raise Failure(f"{parsed[-1].name} has no instance-id", "for a new instance, give it one")
    before = known.proof.get("marks", [])
    now = [one.seed.mark.rstrip(b"\0") for one in ([giver] if giver else parsed)]
    cut = all(not mark.strip() or any(old.startswith(mark) for old in before) for mark in now)
    if cut and not (giver and now[0] in before):
        hint = "for a new instance, give it a new instance-id and end the line"
        raise Failure(f"{(giver or parsed[-1]).name} is empty or cut short", hint)
