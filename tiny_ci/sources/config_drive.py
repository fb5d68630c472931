"""ConfigDrive: OpenStack's tree of files, on a disk or in a folder."""

from __future__ import annotations

from tiny_ci.config.text import decode
from tiny_ci.config.values import Config
from tiny_ci.errors import Failure, describe
from tiny_ci.host.storage import seed_disks
from tiny_ci.record import Record
from tiny_ci.sources import CONFIG_DRIVE_LABEL, Lookup, media, metadata

EC2_METADATA = "ec2/latest/meta-data.json"


def _places(lookup: Lookup, expected: bool = False) -> list[str]:
    folders = (f"{lookup.cloud_dir}/seed/config_drive", "/config-drive")
    found = [folder for folder in folders if lookup.has_folder(f"{folder}/openstack")]
    found = [folder for folder in found if media.admits(lookup, folder)]
    return found or media.labelled(lookup, CONFIG_DRIVE_LABEL, True, expected)


def detect(lookup: Lookup) -> tuple[bool, str]:
    if places := _places(lookup):
        return True, f"there is a config drive at {places[0]}"
    return False, f"there is no seed directory and no disk labelled {CONFIG_DRIVE_LABEL}"


def read(lookup: Lookup) -> Record | None:
    for place in _places(lookup, expected=not lookup.known):
        device = place if place.startswith("/dev/") else ""
        with seed_disks.Mounted(lookup.host, device) as top:
            record = _from_folder(lookup, top if device else place)
        if record:
            record.description += f" [net,ver=2][source={place}]"
            record.seed_paths = [place]
            if place in lookup.on_usb:
                record.proof["usb"] = True
            record.subplatform = f"{'config-disk' if device else 'seed-dir'} ({place})"
            return record
    return None


def _from_folder(lookup: Lookup, top: str) -> Record | None:
    from tiny_ci.sources import openstack

    if not (versions := lookup.host.names(f"{top}/openstack")):
        return None

    def file(name: str) -> bytes:
        return lookup.read(f"{top}/openstack/{openstack.newest(versions)}/{name}") or b""

    record = openstack.describe(lookup, "ConfigDrive", file)
    found, settings = Config(record.metadata, lookup.problems), lookup.settings("ConfigDrive")
    if metadata.is_disabled(found["meta"]["dsmode"], settings["dsmode"]):
        return None
    try:
        openstack.add_user_data(lookup, record, file)
    except (Failure, OSError) as error:
        record.user_data, lookup.failed_download = None, describe(error)
    for item in found["files"].items():
        _add_file(lookup, record, top, item)
    if not record.network_config and settings["apply_network_config"].flag(True):
        record.network_config = lookup.optional(lambda: _interfaces(lookup, top, found), "")
    lookup.optional(lambda: _add_devices(lookup, record, top), None)
    return record


def _interfaces(lookup: Lookup, top: str, found: Config) -> str:
    """ifupdown's file, which Proxmox and old versions of OpenStack give."""
    if not (path := found["network_config"]["content_path"].line()):
        return ""
    if (raw := lookup.read(f"{top}/openstack/{path}")) is None:
        raise Failure(f"meta_data.json names the network config {path}, which is missing")
    return decode(raw)


def _add_file(lookup: Lookup, record: Record, top: str, item: Config) -> None:
    source = f"{top}/openstack/{item['content_path'].required().line()}"
    content = lookup.optional(lambda: lookup.read(source), None)
    if content is not None and item["path"].required().ok:
        record.files[item["path"].line()] = content


def _add_devices(lookup: Lookup, record: Record, top: str) -> None:
    from tiny_ci.sources.replies import from_json

    if raw := lookup.read(f"{top}/{EC2_METADATA}"):
        record.extra["ec2_metadata"] = ec2 = from_json(raw, EC2_METADATA)
        mapping = Config(ec2, lookup.problems)["block_device_mapping"]
        record.devices = {alias: device.word() for alias, device in mapping.pairs()}
        metadata.find_devices(record, lookup.host)
