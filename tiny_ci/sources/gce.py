"""GCE: Google Compute Engine."""

from __future__ import annotations

import json
import time
from datetime import datetime

from tiny_ci.config.text import encode
from tiny_ci.config.values import Config
from tiny_ci.errors import Failure
from tiny_ci.host import sshd_config
from tiny_ci.record import Record
from tiny_ci.sources import Lookup
from tiny_ci.sources.service import Service, from_base64, from_json, identified

URL = "http://metadata.google.internal/computeMetadata/v1"


def _connect(lookup: Lookup) -> Service:
    service = Service(lookup, "GCE")
    service.base, service.headers = service.urls(URL)[0], {"Metadata-Flavor": "Google"}
    return service


def read(lookup: Lookup) -> Record:
    service = _connect(lookup)
    record = identified(Record("GCE", _text(service, "id")))
    if not record.instance_id.isdecimal():  # or any error page would be a new instance
        raise Failure("the metadata has no instance id")
    with service.part(record, "zone", "region"):
        record.zone = _text(service, "zone").rpartition("/")[2]
        record.region = record.zone.rpartition("-")[0]
    with service.part(record, "hostname"):
        record.hostname = _text(service, "hostname").partition(".")[0]
    own, project = (_attributes(service, scope) for scope in ("instance", "project"))
    lines = [own["sshKeys"], own["ssh-keys"]]
    if not own["block-project-ssh-keys"].as_flag and not own["sshKeys"].given:
        lines += [project["sshKeys"], project["ssh-keys"]]
    record.public_keys = _keys(
        lookup, [line for text in lines for line in text.text().splitlines()]
    )
    record.metadata.update(
        {"local-hostname": record.hostname, "availability-zone": record.zone},
        **{"public-keys": record.public_keys},
    )
    record.network_events.append("boot")
    record.announces = True
    with service.downloading(record):
        text, is_encoded = own["user-data"].text(), own["user-data-encoding"].text() == "base64"
        record.user_data = from_base64(text, "user-data") if is_encoded else encode(text)
    return record


def _text(service: Service, name: str) -> str:
    return service.required(f"/instance/{name}").decode(errors="replace").strip()


def _attributes(service: Service, scope: str) -> Config:
    raw = service.required(f"/{scope}/attributes/?recursive=true")
    return Config(from_json(raw, f"{scope}/attributes"), service.lookup.problems)


def _keys(lookup: Lookup, lines: list[str]) -> list[str]:
    """Each line is USER:KEY, and a key must open no account but its user's."""
    default = lookup.config["system_info"]["default_user"]["name"].line()
    pairs = [line.strip().partition(":")[::2] for line in lines if line.strip()]
    keys = [key for user, key in pairs if user in ("cloudinit", default) and key]
    if len(keys) < len(pairs):
        lookup.problems.notice("ssh-keys", f"only keys of {default} or cloudinit are installed")
    return [key for key in dict.fromkeys(keys) if not _has_expired(key)]


def _has_expired(key: str) -> bool:
    _, _, details = key.partition(" google-ssh ")
    try:
        until = datetime.strptime(json.loads(details)["expireOn"], "%Y-%m-%dT%H:%M:%S%z")
    except (ValueError, LookupError, TypeError):
        return "expireOn" in details
    return until.timestamp() < time.time()


def announce(lookup: Lookup, config: Config) -> None:
    """Publish the host keys. The service refuses them unless guest attributes are enabled."""
    wanted, host = config["ssh_publish_hostkeys"], lookup.host
    if not wanted["enabled"].flag(True):
        return
    service = _connect(lookup)
    for kind, text in sshd_config.public_keys(host).items():
        if kind not in wanted["blacklist"].words():
            fields = text.split()
            if len(fields) > 1:
                path = f"/instance/guest-attributes/hostkeys/{fields[0]}"
                service.request("PUT", path, encode(fields[1]))
