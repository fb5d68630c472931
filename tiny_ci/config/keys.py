"""Reading one cloud-config document, and checking its top-level keys."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tiny_ci import table
from tiny_ci.config import document, locate
from tiny_ci.config.problems import Problems
from tiny_ci.config.values import Config
from tiny_ci.errors import ConfigError

CORE_KEYS = (
    "merge_how merge_type output launch_index version system_info vendor_data2 allow_userdata "
    "unverified_modules device_aliases manual_cache_clean tiny_ci"
)
# These are read before there is any user-data.
IMAGE_KEYS = (
    "datasource datasource_list network conf_d disable_network_activation disable_fallback_netcfg"
)
CORE_MAPPINGS: dict[str, dict[str, Callable[[Config], object]]] = {
    "tiny_ci": {
        "network_wait": lambda value: value.seconds(0),
        "reapply": Config.flag,
        "erase_seed": Config.flag,
    },
    "vendor_data2": {
        "enabled": Config.flag,
        "prefix": Config.argv,
        "disabled_handlers": Config.words,
    },
}
NO_EFFECT = (
    "repo_update repo_upgrade repo_upgrade_exclude log_cfgs _log def_log_file syslog_fix_perms "
    "disable_vmware_customization resize_rootfs_tmp reporting warnings"
)
KNOWN = {
    *(key for row in table.ROWS for key in row.keys),
    *table.LIST_KEYS.values(),
    *f"{CORE_KEYS} {IMAGE_KEYS} {NO_EFFECT}".split(),
}
NOT_SUPPORTED = {key for key in table.NOT_SUPPORTED.values() if key}


def read(
    name: str, text: str, from_image: bool = False, tally: document.Tally | None = None
) -> tuple[dict[str, Any], list[tuple[str, str]]]:
    """A document's data, with its keys spelled with underscores, and its problems as text."""
    problems = Problems()
    try:
        data = document.load(text, name, problems, tally)
    except ConfigError as error:
        problems.error("", str(error))
        data = None
    if data is not None and not isinstance(data, dict):
        rule = "cloud-config must be 'key: value' lines, with a blank after the colon"
        problems.error(f"{name}:1", rule)
        data = None
    config = checked(data or {}, problems, from_image)
    return config, locate.lines(problems, lambda: [(name, text)])


def checked(data: dict[str, Any], problems: Problems, from_image: bool = False) -> dict[str, Any]:
    """`data` with the keys that we know spelled with underscores."""
    spelled = {}
    for key, value in Config(data, problems).pairs():
        usual = key.replace("-", "_")
        _check(usual, value, problems, from_image)
        if usual not in KNOWN:
            spelled[key] = value.value
        elif key == usual or usual not in spelled:
            spelled[usual] = value.value
        for name, read_as in CORE_MAPPINGS.get(usual, {}).items():
            read_as(value.only(*CORE_MAPPINGS[usual])[name])
    return spelled


def _check(key: str, value: Config, problems: Problems, from_image: bool) -> None:
    # An unsupported key in the image's own config must not degrade every boot's status.
    complain = problems.notice if from_image else problems.warn
    if key in NOT_SUPPORTED or key == "reporting":
        complain(value, "is not supported by tiny-ci, and is ignored")
    elif key not in KNOWN:
        problems.unknown_key(value, [*KNOWN, *NOT_SUPPORTED])
    elif key in NO_EFFECT.split():
        problems.notice(value, "has no effect")
    elif key in IMAGE_KEYS.split() and not from_image:
        hint = "put it in network-config or /etc/cloud/cloud.cfg.d"
        problems.warn(value, f"is ignored in user-data; {hint}")
    elif key != value.key and key != "launch_index":
        problems.notice(value, f"is an old spelling of {key}")
