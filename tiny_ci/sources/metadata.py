"""The meta-data keys that most datasources share."""

from __future__ import annotations

from tiny_ci.config.text import first_fqdn
from tiny_ci.config.values import Config
from tiny_ci.host import Host
from tiny_ci.record import Record


def spelled(metadata: Config, key: str) -> Config:
    """The usual spelling has dashes, and wins."""
    return metadata[key] if metadata[key].given else metadata[key.replace("-", "_")]


def fill(record: Record, metadata: Config) -> None:
    """Fill the record's empty fields from the meta-data."""
    zone = spelled(metadata, "availability-zone")
    if not zone.given and metadata["placement"].is_mapping:
        zone = metadata["placement"]["availability_zone"]
    name = spelled(metadata, "local-hostname")
    if isinstance(name.value, str):
        name.value = first_fqdn(name.value)
    record.hostname = record.hostname or name.word()
    record.public_keys = record.public_keys or public_keys(spelled(metadata, "public-keys"))
    record.zone = record.zone or zone.line()
    record.region = record.region or metadata["region"].line()
    if record.cloud_name == "unknown":
        record.cloud_name = metadata["cloud_name"].word("unknown")
    for index in (metadata["launch_index"], metadata["ami_launch_index"]):
        if index.given and record.launch_index is None:
            record.launch_index = index.integer()
    devices = {name: value.word() for name, value in metadata["block_device_mapping"].pairs()}
    record.devices = {**{name: path for name, path in devices.items() if path}, **record.devices}
    record.metadata = {**{key: value.value for key, value in metadata.pairs()}, **record.metadata}


def is_disabled(*modes: Config) -> bool:
    """Whether the first `dsmode` that is given turns the source off."""
    mode = next((mode for mode in modes if mode.given), None)
    if mode and mode.line() not in ("net", "disabled"):
        mode.problems.notice(mode, "is taken as `net`: modules run once networking has started")
    return bool(mode and mode.line() == "disabled")


def public_keys(value: Config) -> list[str]:
    """Text with a key on each line, or lists and mappings of that at any depth."""
    if value.is_mapping or value.is_list:
        parts = [part for _, part in value.pairs()] if value.is_mapping else value.items()
        return list(dict.fromkeys(key for part in parts for key in public_keys(part)))
    lines = map(str.strip, value.text().splitlines())
    return [line for line in lines if line and not line.startswith("#")]


def find_devices(record: Record, host: Host) -> None:
    """A platform says `sdb` where the kernel may say `xvdb` or `vdb`."""
    for alias, device in record.devices.items():
        name = device.removeprefix("/dev/")
        others = [prefix + name[2:] for prefix in ("xvd", "vd") if name.startswith("sd")]
        present = (other for other in (name, *others) if host.exists(f"/dev/{other}"))
        record.devices[alias] = f"/dev/{next(present, name)}"
