"""Which datasources to try, and why. Nothing here uses the network."""

from __future__ import annotations

from collections.abc import Iterator

from tiny_ci import sources
from tiny_ci.errors import describe
from tiny_ci.record import Record
from tiny_ci.sources import Lookup

NOVA = ("openstack nova", "openstack compute")
OPENSTACK_CLOUDS = ("opentelekomcloud", "sap ccloud vm", "huaweicloud", "samsung cloud platform")
# For each platform, DMI fields and their values in lower case. `*` stands for the start or the end.
SIGNS: dict[str, dict[str, tuple[str, ...]]] = {
    "Azure": {"chassis_asset_tag": ("7783-7084-3265-9085-8269-3286-77",)},
    "GCE": {"product_name": ("google compute engine",), "product_serial": ("googlecloud-*",)},
    "OpenStack": {"product_name": NOVA, "chassis_asset_tag": (*NOVA, *OPENSTACK_CLOUDS)},
    "Hetzner": {"sys_vendor": ("hetzner",)},
    "VMware": {"sys_vendor": ("vmware, inc.",), "product_name": ("vmware*",)},
    "Oracle": {"chassis_asset_tag": ("oraclecloud.com",)},
    "Akamai": {"sys_vendor": ("linode", "akamai")},
    "aws": {"sys_vendor": ("amazon ec2",)},
    "brightbox": {"product_serial": ("*.brightbox.com",)},
    "zstack": {"chassis_asset_tag": ("*.zstack.io",)},
    "e24cloud": {"sys_vendor": ("e24cloud",)},
    "tilaa": {"sys_vendor": ("tilaa",)},
    "outscale": {"sys_vendor": ("3ds outscale",)},
}
LIKE_EC2 = ("brightbox", "zstack", "e24cloud", "tilaa", "outscale")
LXD_SOCKETS = ("/dev/lxd/sock", "/dev/incus/sock")
LXD_AGENTS = ("/run/lxd_agent", "/run/incus_agent")  # in a VM, before the socket is there
# The platforms on which an earlier source's seed may set a machine up, and so hide their data.
HIDDEN = ("LXD", "VMware", "OVF", "Oracle", "Akamai")
UNMANAGED = "data/unmanaged"  # the mark of a machine on which an older release found no datasource
UNSUPPORTED, BROKEN = "is not supported by tiny-ci", "cannot be looked for: "
NAMES = {**{name.lower(): name for name in sources.FILES}, "nocloud-net": "NoCloud"}


def verdicts(lookup: Lookup) -> Iterator[tuple[str, bool, str]]:
    """Each candidate in order, whether it is to be tried, and why; probed only when asked for."""
    policy = lookup.policy
    names, reason = candidates(lookup)
    hits = 0
    for name in (name for name in names if name != "None"):
        if name not in sources.FILES:
            found, why = False, UNSUPPORTED
        elif reason:
            found, why = True, reason
        elif hits and "found=first" in policy:
            found, why = False, "the policy takes only the first"
        else:
            found, why = probe(lookup, name)
        if name in HIDDEN and (found or why.startswith(BROKEN)) and _is_unmanaged(lookup):
            found, why = False, "this machine was in use before tiny-ci could read it"
            hint = "to have it set up, with new host keys, run `tiny-ci clean` and reboot"
            lookup.problems.notice("", f"datasource {name} is not tried: {why}; {hint}")
        hits += found
        yield name, found, why
    insists = {"enabled", "report", "notfound=enabled"}.intersection(policy)
    if ("None" in names if reason else hits) or insists:
        yield "None", True, reason if names == ["None"] else "the last resort"


def _is_unmanaged(lookup: Lookup) -> bool:
    if lookup.known and lookup.known.source != "None":
        return False
    stored = lookup.optional(lambda: lookup.host.text(f"{lookup.cloud_dir}/{UNMANAGED}"), "")
    then, now = set(stored.split()), set(mark(lookup).split())
    return bool(stored) and (then == now or bool(then & now))


def is_chosen(lookup: Lookup, name: str) -> bool:
    names, reason = candidates(lookup)
    return name in names and (bool(reason) or probe(lookup, name)[0])


def candidates(lookup: Lookup) -> tuple[list[str], str]:
    """The sources to try, and the reason if they are tried without probing."""
    if names := _spelled(lookup.named):
        return [*names, "None"] if names != ["None"] else names, "ds= or ds-identify.cfg names it"
    names = _spelled(lookup.listed)
    alone = names and len(set(names) - {"None"}) <= 1
    return names or list(sources.FILES), "datasource_list names no other" if alone else ""


def _spelled(names: list[str]) -> list[str]:
    return list(dict.fromkeys(NAMES.get(name.lower(), name) for name in names))


def probe(lookup: Lookup, name: str) -> tuple[bool, str]:
    try:
        if _looks_for_itself(lookup, name):
            verdict: tuple[bool, str] = sources.source(name).detect(lookup)
            return verdict
        why = sign(lookup, name) or _other_sign(lookup, name)
    except Exception as error:  # it must not hide the other sources
        return False, BROKEN + describe(error)
    return bool(why), why or "nothing identifies the platform"


def _looks_for_itself(lookup: Lookup, name: str) -> bool:
    """Whether to call the source's own `detect`. Only a machine with a sign of it pays for that."""
    if name in ("VMware", "OVF") and sign(lookup, "VMware"):
        return True
    if name == "OVF" and not sign(lookup, "Azure"):  # its disc has a file of the same name
        labels = lookup.host.names("/dev/disk/by-label", ("OVF", "ovf"))
        return bool(labels) or lookup.has_folder(f"{lookup.cloud_dir}/seed/ovf")
    return name in ("NoCloud", "ConfigDrive")


def default_id(lookup: Lookup, known: Record | None, constant: str) -> str:
    """The instance id of a seed that gives none. The same VM keeps the one that it has."""
    uuid = lookup.dmi("product_uuid").lower()
    if known:
        is_older = "machine" not in known.proof and known.instance_id == constant
        if is_older or known.proof.get("machine") == uuid:
            return known.instance_id
    return uuid or constant


def new_record(lookup: Lookup, source: str, typed_id: str, constant: str) -> Record:
    """The id may be a VM's name, with blanks. cloud-init stores longer names, such as `OVFNet`."""
    known = lookup.known if lookup.known and lookup.known.source.startswith(source) else None
    record = Record(source, typed_id or default_id(lookup, known, constant))
    record.cloud_name, record.metadata["instance-id"] = record.platform, record.instance_id
    return record


def mark(lookup: Lookup) -> str:
    """What tells this machine from a copy of its disk: the UUID, or a container's MACs."""
    uuid = lookup.dmi("product_uuid").lower()
    return uuid or (" ".join(sorted(lookup.interfaces())) if lxd_socket(lookup) else "")


def lxd_socket(lookup: Lookup) -> str:
    return next(filter(lookup.host.exists, LXD_SOCKETS), "")


def ec2_platform(lookup: Lookup) -> str:
    """`aws`, the name of a cloud that copies its service, or nothing."""
    if alike := next((name for name in LIKE_EC2 if sign(lookup, name)), ""):
        return alike
    uuids = [lookup.dmi(field).lower() for field in ("product_uuid", "/sys/hypervisor/uuid")]
    marked = any(u.startswith("ec2") or sources.byte_swapped(u).startswith("ec2") for u in uuids)
    # Elsewhere, one random UUID in 2,000 has the mark: AWS repeats it in the serial, or is on Xen.
    is_xen = bool(uuids[1]) or lookup.dmi("sys_vendor") in ("", "Xen")
    repeated = lookup.dmi("product_serial").lower().startswith("ec2")
    return "aws" if sign(lookup, "aws") or (marked and (is_xen or repeated)) else ""


def sign(lookup: Lookup, platform: str) -> str:
    for field, patterns in SIGNS.get(platform, {}).items():
        value = lookup.dmi(field)
        if any(_matches(value.lower(), pattern) for pattern in patterns):
            return f"DMI {field} is {value!r}"
    return ""


def _matches(value: str, pattern: str) -> bool:
    start, star, end = pattern.partition("*")
    return value.startswith(start) and value.endswith(end) if star else value == pattern


def _other_sign(lookup: Lookup, name: str) -> str:
    seed = f"{lookup.cloud_dir}/seed/azure"
    if name == "Azure" and lookup.has_folder(seed) and lookup.host.exists(f"{seed}/ovf-env.xml"):
        return f"there is a seed in {seed}"
    if name == "OpenStack" and "product_name=OpenStack Nova" in _environment_of_init(lookup):
        return "the container's manager is OpenStack Nova"
    if name == "LXD":
        path = next(filter(lookup.host.exists, LXD_SOCKETS + LXD_AGENTS), "")
        return path and f"{path} is there"
    if name != "Ec2":
        return ""
    if platform := ec2_platform(lookup):
        return f"DMI identifies {platform}"
    strict = lookup.option("ci.datasource.ec2.strict_id")
    strict = strict or lookup.settings("Ec2")["strict_id"].text()
    is_off = strict.lower().partition(",")[0] in ("false", "no", "off", "warn")
    return "strict_id is off" if is_off else ""


def _environment_of_init(lookup: Lookup) -> list[str]:
    try:
        return lookup.host.text("/proc/1/environ").split("\0") if lookup.host.running else []
    except OSError:
        return []
