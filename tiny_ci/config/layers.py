"""Reading the layers of config that lie below the datasource's."""

from __future__ import annotations

import re
from typing import Any

from tiny_ci.config import joining, keys, merge, system, template
from tiny_ci.config.problems import ERROR, NOTICE, WARNING, Problems
from tiny_ci.config.stack import stack
from tiny_ci.config.text import decode
from tiny_ci.config.values import Config
from tiny_ci.errors import ConfigError, describe
from tiny_ci.host import Host, distro, kernel

Document = tuple[str, str]

BUILT_IN = {"users": ["default"], "output": {"all": f"| tee -a {system.OUTPUT_LOG}"}}
LEFT_OUT = "its settings are left out"
KERNEL = "kernel command line"


def documents(host: Host, conf_d: str, unread: list[str] | None = None) -> list[Document]:
    """The name and text of each, the most important first. `unread` gets why any is left out."""
    unread = [] if unread is None else unread
    found = [(path, _text(host, path, unread)) for path in system.files(host, conf_d)]
    return [(name, text) for name, text in [(KERNEL, _kernel_text(host)), *found] if text]


def read(
    host: Host, variables: dict[str, Any] | None = None, are_real: bool = False
) -> system.SystemConfig:
    """Without `variables`, templates are left out. Their mistakes count only with real ones."""
    main, _ = keys.read(system.MAIN_FILE, _text(host, system.MAIN_FILE, []), True)
    conf_d = Config(main, Problems())["conf_d"].line(system.CONF_D)
    identity = system.identity(host, conf_d)
    unread: list[str] = []
    found = documents(host, conf_d, unread)
    plain = [(name, text) for name, text in found if not template.is_jinja(text)]
    usable, in_templates = (plain, []) if variables is None else _rendered(found, variables)
    config, problems = _merged(host, usable)
    problems += in_templates if are_real else []
    problems += [(WARNING, text) for text in unread]
    paths = Config(config, Problems())["system_info"]["paths"]
    cloud_dir = paths["cloud_dir"].line(system.CLOUD_DIR).rstrip("/")
    return system.SystemConfig(config, problems, cloud_dir, conf_d, identity, plain != found)


def _text(host: Host, path: str, unread: list[str]) -> str:
    try:
        if host.is_file(path):
            return decode(host.read(path) or b"")
        host.names(path)  # raises for a folder that cannot be listed
    except OSError as error:
        why = describe(error).removeprefix(f"{path}: ")
        why = "only root can read it" if isinstance(error, PermissionError) else why
        unread.append(f"{path}: {LEFT_OUT}: {why}")
    return ""


def _kernel_text(host: Host) -> str:
    line = kernel.command_line(host)
    if "cc:" not in line:
        return ""
    from urllib.parse import unquote

    pieces = re.findall(r"(?:^|\s)cc:(.*?)(?:end_cc|$)", line, re.S)
    return "\n".join(unquote(piece.strip()).replace("\\n", "\n") for piece in pieces)


def _rendered(
    found: list[Document], values: dict[str, Any]
) -> tuple[list[Document], list[tuple[str, str]]]:
    rendered, problems = [], []
    for name, text in found:
        try:
            if template.is_jinja(text):
                text = template.with_lines_kept(text, template.render(text, values, name))
                problems += template.missing(text, name, WARNING)
            rendered.append((name, text))
        except ConfigError as error:
            problems.append((ERROR, str(error)))
    return rendered, problems


def _merged(host: Host, found: list[Document]) -> tuple[dict[str, Any], list[tuple[str, str]]]:
    config: dict[str, Any] = {}
    problems = []
    for name, text in found:
        layer, mistakes = keys.read(name, text, from_image=True)
        problems += mistakes
        how, layer, mistakes = merge.take_rules(layer, name, text)
        problems += mistakes
        config = merge.merge(config, layer, how) if how else stack(config, layer)
        lists = {key: layer[key] for key in joining.JOINED if key in layer and not how}
        for value, count in joining.replaced(Config(config, Problems()), lists):
            lost = f"{name}: {value.label}: a higher file replaces {count} of it"
            problems.append((NOTICE, f"{lost}; {joining.TO_KEEP_BOTH} here"))
    config = stack(config, BUILT_IN)
    info = Config(config, Problems())["system_info"]
    defaults = distro.system_info(host, info["distro"].line())
    if info["default_user"]["name"].given:
        del defaults["default_user"]  # the image describes its own, so nothing is added to it
    return stack(config, {"system_info": defaults}), problems
