"""A network config of any format becomes the model."""

from __future__ import annotations

from collections.abc import Mapping

from tiny_ci.config import locate
from tiny_ci.config.problems import ERROR, Problems
from tiny_ci.config.values import Config
from tiny_ci.errors import ConfigError
from tiny_ci.network import openstack, v1, v2
from tiny_ci.network.model import Network

Told = list[tuple[str, str]]


def from_text(
    text: str, name: str, for_netplan: bool = False, names_by_mac: Mapping[str, str] | None = None
) -> tuple[Network | None, Told]:
    """The network, as `read` gives it, and the level and text of each problem."""
    from tiny_ci.config import document

    problems = Problems()
    try:
        data = document.load(text, name, problems)
    except ConfigError as error:
        return Network({}, {}), [(ERROR, str(error))]
    if data is not None and not isinstance(data, dict):
        rule = "a network config must be 'key: value' lines, starting with `version: 2`"
        return Network({}, {}), [(ERROR, f"{name}:1: {rule}")]
    network = read(Config(data, problems), for_netplan, names_by_mac or {})
    told = locate.lines(problems, lambda: [(name, text)])
    return network, [(level, t if t.startswith(name) else f"{name}:1: {t}") for level, t in told]


def read(config: Config, for_netplan: bool, names_by_mac: Mapping[str, str]) -> Network | None:
    """None if the config disables networking. An empty config has no devices."""
    if "network" in config:
        for key, value in config.pairs():
            if key != "network":
                config.problems.warn(value, "is ignored here; indent it under `network`")
        config = config["network"]
    if not config.pairs():
        return Network({}, {})
    if config["config"].value == "disabled":
        return None
    if "links" in config or "networks" in config:
        return openstack.read(config, names_by_mac)
    version = config["version"].line()
    if version == "1":
        return v1.read(config)
    if version == "2":
        return v2.read(config, for_netplan)
    config.problems.error(config["version"], "must be 1 or 2; `ethernets` needs `version: 2`")
    return Network({}, {})
