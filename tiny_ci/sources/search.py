"""Trying each detected datasource in turn. No failure makes a known machine a new instance."""

from __future__ import annotations

from collections.abc import Iterable

from tiny_ci import sources
from tiny_ci.config.problems import ERROR, NOTICE, WARNING
from tiny_ci.errors import MustWait, Skip, describe
from tiny_ci.host.storage import seed_disks
from tiny_ci.record import NONE_ID, Record
from tiny_ci.sources import Lookup, detection, nocloud_seeds, none
from tiny_ci.state.report import Report

HIDING = ("NoCloud", "ConfigDrive", "VMware", "OpenStack")  # these may hide a platform's data
WAITS = "timeout max_wait retries sec_between_retries"
SERVICE = f"{WAITS} metadata_url metadata_urls"
SETTINGS = {
    "NoCloud": f"{WAITS} seedfrom fs_label meta_data user_data vendor_data network_config",
    "ConfigDrive": "dsmode apply_network_config",
    "Azure": f"{SERVICE} wireserver_url apply_network_config",
    "GCE": SERVICE,
    "OpenStack": f"{SERVICE} apply_network_config",
    "Ec2": f"{SERVICE} strict_id apply_full_imds_network_config",
    "Hetzner": f"{SERVICE} userdata_url",
    "LXD": WAITS,
    "VMware": "timeout retries sec_between_retries",
    "OVF": "",
    "Oracle": f"{SERVICE} apply_network_config",
    "Akamai": SERVICE,
    "None": "userdata_raw metadata",
}


class Search:
    def __init__(self, lookup: Lookup, report: Report) -> None:
        self.lookup, self.report = lookup, report
        known = lookup.known
        self.known = known if known and known.instance_id != NONE_ID else None
        self.failures: list[str] = []
        self.tried: list[str] = []
        self.unsupported: list[str] = []
        self.must_wait = False

    def first_answer(self) -> Record | None:
        for name, found, why in self._verdicts():
            if why == detection.UNSUPPORTED:
                self.unsupported.append(name)
            if found:
                self.tried.append(name)
            before = len(self.failures)
            if why.startswith(detection.BROKEN):
                self.failures.append(f"datasource {name} {why}")
            elif found and name != "None" and (record := self._ask(name)):
                return _settled(self.lookup, record)
            # Another source would change the id. cloud-init stores names such as `Ec2Local`.
            is_in_doubt = len(self.failures) > before or self.lookup.obstacle or self.lookup.refused
            if is_in_doubt and self.known and self.known.source.startswith(name):
                return None
        if self.must_wait:
            raise MustWait
        return None

    def _verdicts(self) -> Iterable[tuple[str, bool, str]]:
        """While DMI shows the same machine on its cloud, no other seed is looked for."""
        known, lookup = self.known, self.lookup
        is_in_place = known and known.is_cloud and lookup.is_same_machine()
        if known and is_in_place and detection.is_chosen(lookup, known.source):
            return [(known.source, True, "")]
        return detection.verdicts(lookup)

    def _ask(self, name: str) -> Record | None:
        self.report.event("start", f"search-{name}", f"searching for {name}")
        record = None
        try:
            record = read(self.lookup, name)
        except MustWait:
            self.must_wait = True
        except Skip as reason:
            self.report.problem(NOTICE, f"datasource {name} is not tried: {reason}")
        except Exception as error:
            self.failures.append(f"datasource {name}: {describe(error)}")
        outcome = "found" if record else "no"
        self.report.event("finish", f"search-{name}", f"SUCCESS: {outcome} data from {name}")
        return record


def read(lookup: Lookup, name: str) -> Record | None:
    lookup.failed_download = ""
    record: Record | None = sources.source(name).read(lookup)
    if record and record.is_cloud:
        from tiny_ci.sources import replies

        replies.complete(lookup, record)
    return record


def _settled(lookup: Lookup, record: Record) -> Record:
    """What a source's answer means for this machine.

    A platform may have had an id all along, hidden by the seed that set the machine up. So when
    that seed goes, the platform's first answer changes nothing, and only a different one counts.
    """
    here = record.proof["machine"] = detection.mark(lookup)
    known, answer = lookup.known, [record.source, record.instance_id]
    if not known or lookup.stored(record) or not _could_hide(known, record):
        return record
    was = known.proof.get("machine")  # an older release stored none
    is_here = was == here and (here or "beside" in known.proof)
    is_here = is_here or (was is None and lookup.is_same_machine() is not False)
    is_wanted = known.source in detection.candidates(lookup)[0]
    if not (is_here and is_wanted) or known.proof.get("beside", answer) != answer:
        return record
    text = f"{known.source} set this machine up, so {record.source}'s data is not used"
    lookup.problems.notice("", f"{text} until its instance id changes, or `tiny-ci clean`")
    return known.but(proof={**known.proof, "machine": here, "beside": answer})


def _unanswered(lookup: Lookup, known: Record) -> Record:
    """On VMware, note that guestinfo is empty, so that whatever is set there later counts."""
    if not known.whole or known.source not in HIDING or not detection.sign(lookup, "VMware"):
        return known
    from tiny_ci.sources import guestinfo

    is_first = "beside" not in known.proof and guestinfo.tools(lookup)
    return known.but(proof={**known.proof, "beside": []}) if is_first else known


def _could_hide(known: Record, record: Record) -> bool:
    order = list(sources.FILES)
    if not known.whole or known.source not in HIDING:
        return False
    if record.is_cloud and "without credentials" in known.proof:
        return True
    is_hidden = record.source in detection.HIDDEN
    return is_hidden and order.index(known.source) < order.index(record.source)


def _name_ignored_settings(lookup: Lookup) -> None:
    for name, settings in lookup.config["datasource"].pairs():
        if name not in SETTINGS:
            lookup.problems.notice(settings, f"is ignored: it is none of {', '.join(SETTINGS)}")
            continue
        for key, value in settings.pairs():
            if key.replace("-", "_") not in SETTINGS[name].split():
                lookup.problems.notice(value, "is no setting of this datasource, and is ignored")


def has_seed_disk(lookup: Lookup, expected: bool = False) -> bool:
    labels = {"NoCloud": nocloud_seeds.label(lookup), "ConfigDrive": sources.CONFIG_DRIVE_LABEL}
    wanted = [labels[name] for name in detection.candidates(lookup)[0] if name in labels]
    return seed_disks.any_labelled(lookup.host, wanted, expected)


def read_again(lookup: Lookup, report: Report) -> tuple[Record | None, list[str]]:
    """What a datasource says now, and why others said nothing.

    The stored record stands in only for the USB disk that gave it, which is not read again.
    """
    state = Search(lookup, report)
    record = state.first_answer()
    if not record and not state.known and "None" in state.tried and lookup.settings("None").given:
        record = none.read(lookup)
    known, refused = state.known, lookup.passed_over
    is_own = known and refused and ("usb" in known.proof or refused.keys() & known.seed_paths)
    if known and is_own and not record and not state.failures:
        record = known.but()
    reasons = lookup.name_passed_over()
    return record, reasons + state.failures


def search(lookup: Lookup, report: Report, force: bool) -> Record | None:
    _name_ignored_settings(lookup)
    state = Search(lookup, report)
    record, known = state.first_answer(), state.known
    # Last, so that no cloud's first boot pays for it. NoCloud waits by itself where it is named.
    may_be_late = not (record or lookup.known or state.failures or "NoCloud" in state.tried)
    if may_be_late and has_seed_disk(lookup, expected=True):
        state = Search(lookup, report)
        record = state.first_answer()
    state.failures += filter(None, [lookup.obstacle])
    for failure in state.failures:
        report.problem(WARNING if record or known else ERROR, failure)
    if record and record.user_data is None:
        stored = lookup.stored(record)
        level = WARNING if stored and stored.whole and stored.user_data is not None else ERROR
        text = f"datasource {record.source}: cannot get the user-data: {lookup.failed_download}"
        report.problem(level, f"{text}; the next boot tries again")
    if record:
        return record
    if known:
        report.problem(NOTICE, f"no datasource answered, so this is still {known.instance_id}")
        return known if state.failures else _unanswered(lookup, known)
    lookup.refused = dict.fromkeys(lookup.refused, ERROR)
    if state.unsupported:
        report.problem(NOTICE, f"not supported by tiny-ci: {', '.join(state.unsupported)}")
    if "None" not in state.tried and not force and not state.failures:
        return lookup.known
    if (state.tried != ["None"] or state.unsupported) and not (state.failures or lookup.refused):
        report.problem(WARNING, "Used fallback datasource: no seed or metadata was found")
    return none.read(lookup)
