"""yum_add_repo: write repository files for dnf and yum."""

from __future__ import annotations

import re

from tiny_ci.config.problems import Problems
from tiny_ci.config.stack import Layer, picked, stack
from tiny_ci.config.values import Config
from tiny_ci.engine.context import Context
from tiny_ci.errors import Skip
from tiny_ci.support import ini, provision, secret_files

HEADER = "# Written by tiny-ci from yum_repos.\n"
LOCATIONS = ("baseurl", "metalink", "mirrorlist")


def parse(config: Config, problems: Problems) -> dict[str, str] | None:
    """Each file's path and text."""
    given = config["yum_repo_dir"]
    folder = provision.path(given, "/etc/yum.repos.d").rstrip("/")
    files = {}
    for key, repo in config["yum_repos"].pairs():
        name = key.replace(" ", "-")
        if not re.fullmatch(r"[\w.:-]+", name, re.ASCII):
            problems.error(repo, "must have an id of letters, digits and the signs -_.:")
        options = {
            ini.read_name(option.strip().lower().replace("-", "_"), value): _value(value)
            for option, value in repo.pairs()
            if value.given
        }
        if repo.ok and not any(options.get(location) for location in LOCATIONS):
            problems.warn(repo, "is ignored; give it a baseurl, a metalink or a mirrorlist")
        elif repo.ok:
            lines = "".join(f"{option} = {value}\n" for option, value in options.items())
            files[f"{folder}/{name}.repo"] = f"{HEADER}[{name}]\n{lines}"
    return files if files and given.ok else None


def _value(value: Config) -> str:
    if isinstance(value.plain(), bool):
        return str(int(value.plain()))
    lines = [line.strip() for item in value.items() for line in item.text().splitlines()]
    lines = list(filter(None, lines))
    if any(line.startswith("[") for line in lines[1:]):
        value.problems.error(value, "has a line that starts with [, which would start a section")
    return "\n    ".join(lines)


def require_yum(context: Context) -> None:
    if context.family != "redhat" and not (context.host.which("dnf") or context.host.which("yum")):
        raise Skip("this image uses neither dnf nor yum")


def merge(given: Layer, stored: Layer) -> Layer:
    return stack(given, picked(stored, "yum_repo_dir"))


def run(files: dict[str, str], context: Context) -> None:
    require_yum(context)
    for path, text in files.items():
        context.attempt(path, _write, (path, text))


def _write(file: tuple[str, str], context: Context) -> None:
    path, text = file
    old = context.host.text(path)
    if old and not old.startswith(HEADER):
        secret_files.write_settings(context, path, _edited(old, text), ours=False)
    else:
        secret_files.write_settings(context, path, text)


def _edited(old: str, text: str) -> str:
    """Someone else's file with our options in it. Our location takes the place of any other."""
    heading, _, options = text.removeprefix(HEADER).partition("\n")
    names = "|".join(map(re.escape, [*LOCATIONS, *re.findall(r"(?m)^(\S+) =", options)]))
    replaced = rf"(?m)^(?:{names})[ \t]*=.*\n(?:[ \t]+\S.*\n)*"
    sections = re.split(r"(?m)^(?=\[)", old.removesuffix("\n") + "\n")
    for at, section in enumerate(sections):
        if section.startswith(heading):
            rest = re.sub(replaced, "", section.partition("\n")[2])
            sections[at] = f"{heading}\n{options}{rest}"
            return "".join(sections)
    return "".join([*sections, f"{heading}\n{options}"])
