"""instance-data.json and its sensitive twin: what templates and `query` can see."""

from __future__ import annotations

import os
import sys
from typing import Any

from tiny_ci.config.problems import Problems
from tiny_ci.config.scalars import Bare
from tiny_ci.config.system import CLOUD_DIR
from tiny_ci.config.values import Config
from tiny_ci.host import Host, distro
from tiny_ci.record import NONE_ID, Record
from tiny_ci.state import codec
from tiny_ci.state.layout import RUN, Layout

PUBLIC = f"{RUN}/instance-data.json"
SENSITIVE = f"{RUN}/instance-data-sensitive.json"
COMBINED = f"{RUN}/combined-cloud-config.json"
REDACTED = "redacted for non-root user"
SENSITIVE_KEYS = {
    "merged_cfg", "merged_system_cfg", "security-credentials", "userdata", "user-data",
    "user_data", "vendordata", "vendor-data", "vendor_data", "admin_pass", "adminpass",
    "password", "random_seed", "seedfrom",
}  # fmt: skip


def build(host: Host, record: Record, system: dict[str, Any]) -> dict[str, Any]:
    """The sensitive file's content."""
    release, uname = distro.os_release(host), os.uname()
    dist = [release.get(key, "") for key in ("ID", "VERSION_ID", "VERSION_CODENAME")]
    platform = f"{uname.sysname}-{uname.release}-{uname.machine}"
    python = "{}.{}.{}".format(*sys.version_info)
    twice = {
        "instance_id": record.instance_id,
        "local_hostname": record.hostname.partition(".")[0] or uname.nodename,
        "availability_zone": record.zone or None,
        "cloud_name": record.cloud_name,
    }
    v1 = {
        **twice,
        **{key.replace("_", "-"): value for key, value in twice.items()},
        "_beta_keys": ["subplatform"],
        "cloud_id": record.cloud_id,
        "region": record.region or None,
        "platform": record.platform,
        "subplatform": record.subplatform,
        "public_ssh_keys": record.public_keys,
        "distro": dist[0],
        "distro_version": dist[1],
        "distro_release": dist[2],
        "variant": dist[0],
        "kernel_release": uname.release,
        "machine": uname.machine,
        "system_platform": platform,
        "python_version": python,
    }
    sys_info = {
        "dist": dist,
        "platform": platform,
        "python": python,
        "release": uname.release,
        "system": uname.sysname,
        "uname": [*uname, ""],
        "variant": dist[0],
    }
    encoded: list[str] = []
    data = {
        "v1": v1,
        "ds": {"meta_data": record.metadata, **record.extra},
        "sys_info": sys_info,
        "merged_cfg": system,
    }
    data = _for_json(data, "", encoded)
    return {**data, "merged_system_cfg": data["merged_cfg"], "base64_encoded_keys": encoded}


def variables(host: Host, record: Record | None, system: dict[str, Any]) -> dict[str, Any]:
    """What a template can see. The hardware is looked at only for one that names `device`."""
    from tiny_ci.config import template
    from tiny_ci.state import device

    paths = Config(system, Problems())["system_info"]["paths"]
    folder = Layout(paths["cloud_dir"].line(CLOUD_DIR)).data
    data = build(host, record or Record("None", NONE_ID), system)
    return template.variables({**data, "device": lambda: device.facts(host, folder)})


def publish(host: Host, record: Record, system: dict[str, Any], config: dict[str, Any]) -> None:
    data = build(host, record, system)
    hidden: list[str] = []
    public = _redacted(data, "", hidden)
    for key in sorted(public["ds"].keys() & record.private):
        public["ds"][key] = REDACTED
        hidden.append(f"ds/{key}")
    config = _for_json(config, "", [])
    data.update(sensitive_keys=hidden, system_info=config.get("system_info"))
    host.write_volatile(PUBLIC, codec.dumps({**public, "sensitive_keys": hidden}) + "\n")
    host.write_volatile(SENSITIVE, codec.dumps(data) + "\n", 0o600)
    host.write_volatile(COMBINED, codec.dumps(config) + "\n", 0o600)
    named = f"{RUN}/cloud-id-{record.cloud_id.replace('/', '_')}"
    host.write_volatile(named, f"{record.cloud_id}\n")
    host.symlink(f"{RUN}/cloud-id", named)


def _for_json(value: Any, path: str, encoded: list[str]) -> Any:
    if type(value) is str:
        return value
    if isinstance(value, dict):
        return {key: _for_json(item, f"{path}/{key}", encoded) for key, item in value.items()}
    if isinstance(value, list):
        return [_for_json(item, path, encoded) for item in value]
    if isinstance(value, bytes):
        from binascii import b2a_base64

        encoded.append(path[1:])
        return b2a_base64(value, newline=False).decode()
    return value.meaning if isinstance(value, Bare) else value


def _redacted(value: Any, path: str, hidden: list[str]) -> Any:
    if path.rpartition("/")[2].lower() in SENSITIVE_KEYS:
        hidden.append(path[1:])
        return REDACTED
    if isinstance(value, dict):
        return {key: _redacted(item, f"{path}/{key}", hidden) for key, item in value.items()}
    if isinstance(value, list):
        return [_redacted(item, path, hidden) for item in value]
    return value
