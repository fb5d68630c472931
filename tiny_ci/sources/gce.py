"""GCE: Google Compute Engine."""

from __future__ import annotations

import json
import re
import time
from datetime import datetime
from typing import Any

from tiny_ci.config.text import encode
from tiny_ci.config.values import Config
from tiny_ci.errors import Failure
from tiny_ci.host import sshd_config
from tiny_ci.record import Record
from tiny_ci.sources import Lookup
from tiny_ci.sources.replies import from_base64, from_json, identified, part
from tiny_ci.sources.service import LINK_LOCAL, Service

URL = f"{LINK_LOCAL}/computeMetadata/v1"  # metadata.google.internal would need DNS
AGENTS = ("google_guest_agent", "google_guest_agent_manager", "google_accounts_daemon")
SCRIPT_RUNNER, OS_LOGIN = "google_metadata_script_runner", "google_authorized_keys"
SCRIPTS = ("startup-script", "startup-script-url", "shutdown-script", "shutdown-script-url")
OF_PROJECT = ("sshKeys", "ssh-keys", "enable-oslogin")


def _connect(lookup: Lookup) -> Service:
    service = Service(lookup, "GCE")
    service.base, service.headers = service.urls(URL)[0], {"Metadata-Flavor": "Google"}
    return service


def read(lookup: Lookup) -> Record:
    service = _connect(lookup)
    record = identified(Record("GCE", _text(service, "id")))
    if not record.instance_id.isdecimal():  # or any error page would be a new instance
        raise Failure("the metadata has no instance id")
    own = _attributes(service, "instance")
    with service.downloading(record):
        text, is_encoded = own["user-data"].text(), own["user-data-encoding"].text() == "base64"
        record.user_data = from_base64(text, "user-data") if is_encoded else encode(text)
    # What the project said stays, so that its outage takes no key away.
    record.proof["project"] = (lookup.stored(record) or record).proof.get("project", {})
    with part(lookup, record):
        project = _attributes(service, "project")
        record.proof["project"] = {key: project[key].text() for key in OF_PROJECT}
        _name_scripts(lookup, own, project)
    _add_keys(lookup, record, own, Config(record.proof["project"], lookup.problems))
    with service.part(record, "zone", "region"):
        record.zone = _text(service, "zone").rpartition("/")[2]
        record.region = record.zone.rpartition("-")[0]
    with service.part(record, "hostname"):
        record.hostname = _text(service, "hostname").partition(".")[0]
    record.metadata.update({"local-hostname": record.hostname, "availability-zone": record.zone})
    record.metadata["public-keys"] = record.public_keys
    record.network_events.append("boot")
    record.announces = True
    return record


def _text(service: Service, name: str) -> str:
    return service.required(f"/instance/{name}").decode(errors="replace").strip()


def _attributes(service: Service, scope: str) -> Config:
    raw = service.required(f"/{scope}/attributes/?recursive=true")
    return Config(from_json(raw, f"{scope}/attributes"), service.lookup.problems)


def _name_scripts(lookup: Lookup, *scopes: Config) -> None:
    for name in SCRIPTS:
        if any(scope[name].text() for scope in scopes) and not lookup.host.which(SCRIPT_RUNNER):
            hint = "move it to the user-data, or install Google's guest agent"
            lookup.problems.notice("datasource GCE", f"{name} is not run; {hint}")


def _add_keys(lookup: Lookup, record: Record, own: Config, project: Config) -> None:
    """Each line is USER:KEY. An instance's `sshKeys`, the old spelling, blocks the project's."""
    is_blocked = _flag(own["block-project-ssh-keys"]) or own["sshKeys"].text()
    scopes = [own] if is_blocked else [own, project]
    texts = [scope[key].text() for scope in scopes for key in ("sshKeys", "ssh-keys")]
    lines = dict.fromkeys(filter(None, map(str.strip, "\n".join(texts).splitlines())))
    flags = (_flag(scope["enable-oslogin"]) for scope in (own, project))
    has_os_login = next((flag for flag in flags if flag is not None), False)
    if has_os_login and not lookup.host.which(OS_LOGIN):
        hint = "install Google's guest environment, or set enable-oslogin to FALSE"
        lookup.problems.warn("datasource GCE", f"OS Login is on, but the image lacks it; {hint}")
    is_ours = not has_os_login and not any(map(lookup.host.which, AGENTS))
    default = lookup.config["system_info"]["default_user"]["name"].line()
    keys: list[list[Any]] = []
    for line in lines:
        user, _, key = map(str.strip, line.lstrip("\ufeff").partition(":"))
        if not user or not key or " " in user:
            lookup.problems.notice("ssh-keys", "a line is left out; write it as USER:KEY")
        elif user == "cloudinit" or (user == default and not is_ours):
            keys.append(["", key, _expiry(lookup, key)])
        elif is_ours:
            keys.append([user, key, _expiry(lookup, key)])
    record.user_keys, now = keys, time.time()
    live = (k for user, k, end in keys if user in ("", default) and (end is None or end > now))
    record.public_keys = list(dict.fromkeys(live))


def _flag(value: Config) -> bool | None:
    return {"t": True, "f": False}.get(value.text().strip().lower(), value.as_flag)


def _expiry(lookup: Lookup, key: str) -> float | None:
    """None if it has none. As in Google's agent, a key whose date cannot be read has expired."""
    if not (found := re.search(r"\sgoogle-ssh(?:\s+(.*))?$", key)):
        return None
    try:
        details = {name.lower(): value for name, value in json.loads(found[1]).items()}
        date = re.sub(r"\.\d+", "", details["expireon"])
        return datetime.strptime(date, "%Y-%m-%dT%H:%M:%S%z").timestamp()
    except (ValueError, LookupError, TypeError, AttributeError):
        lookup.problems.notice("ssh-keys", "a key is left out: its expireOn cannot be read")
        return 0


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
