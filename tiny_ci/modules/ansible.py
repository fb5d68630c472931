"""ansible: install Ansible, then pull or run playbooks."""

from __future__ import annotations

import json
import shlex
from functools import partial
from typing import NamedTuple

from tiny_ci.config.problems import Problems
from tiny_ci.config.values import Config
from tiny_ci.engine.context import Context
from tiny_ci.host.accounts import user_db
from tiny_ci.support import provision

KEYS = (
    "install_method", "package_name", "run_user", "ansible_config", "galaxy", "pull",
    "setup_controller",
)  # fmt: skip


class Settings(NamedTuple):
    with_pip: bool
    package: str
    user: str
    config_file: str
    commands: dict[str, str]  # by the name of each one's entry


def parse(config: Config, problems: Problems) -> Settings | None:
    ansible = config["ansible"].only(*KEYS)
    controller = ansible["setup_controller"].only("repositories", "run_ansible")
    steps = (
        ("galaxy", ansible["galaxy"].only("actions")["actions"], _galaxy),
        ("pull", ansible["pull"], _pull),
        ("clone", controller["repositories"], _clone),
        ("playbook", controller["run_ansible"], _playbook),
    )
    settings = Settings(
        ansible["install_method"].choice(("distro", "pip"), "distro") == "pip",
        ansible["package_name"].word("ansible-core"),
        ansible["run_user"].word(),
        ansible["ansible_config"].line(),
        {
            f"ansible-{name}-{index}": command(item)
            for name, given, command in steps
            for index, item in enumerate(given.items())
        },
    )
    return settings if ansible.given and ansible.ok else None


def _galaxy(action: Config) -> str:
    return shlex.join(action.argv())


def _pull(pull: Config) -> str:
    pull["url"].required()
    names = pull["playbook_names"]
    if pull["playbook_name"].given:
        pull.problems.notice(pull["playbook_name"], "is an old spelling of playbook_names")
    elif pull.ok:
        names.required()
    playbooks = pull["playbook_name"].lines() + names.lines()
    options = _options(pull, "playbook_name", "playbook_names")
    return shlex.join(["ansible-pull", *options, *map(_operand, playbooks)])


def _clone(repository: Config) -> str:
    repository.only("source", "path")
    source, path = (repository[key].required().line() for key in ("source", "path"))
    clone = shlex.join(["git", "clone", "--", source, path])
    return f"[ -d {shlex.quote(f'{path}/.git')} ] || {clone}"


def _playbook(run: Config) -> str:
    folder, name = run["playbook_dir"].line("."), run["playbook_name"].required().line()
    options = _options(run, "playbook_dir", "playbook_name")
    command = shlex.join(["ansible-playbook", *options, _operand(name)])
    return f"cd -- {shlex.quote(folder)} && {command}"


def _operand(path: str) -> str:
    return f"./{path}" if path.startswith("-") else path


def _options(entry: Config, *others: str) -> list[str]:
    options = []
    for key, given in entry.pairs():
        flag = "--" + key.replace("_", "-")
        for value in given.items() if key.replace("-", "_") not in others else ():
            if isinstance(value.plain(), bool):
                options += [flag] if value.plain() else []
            else:
                text = json.dumps(value.plain(), default=str) if value.is_mapping else value.text()
                options.append(f"{flag}={text}")
    return options


def run(settings: Settings, context: Context) -> None:
    host = context.host
    home = user_db.require(host, settings.user).home if settings.user else "/root"
    programs = f"{home}/.local/bin"
    if not host.which("ansible-pull") and not host.which(f"{programs}/ansible-pull"):
        _install(settings, context)
    uses_git = any(name.startswith(("ansible-pull", "ansible-clone")) for name in settings.commands)
    if uses_git and not host.which("git"):
        provision.manager(context).install(["git"])
    # Ansible refuses to start in a locale that is not UTF-8.
    start = f'export PATH={shlex.quote(programs)}:"$PATH" LANG="${{LANG:-C.UTF-8}}"\n'
    if settings.config_file:
        start += f"export ANSIBLE_CONFIG={shlex.quote(settings.config_file)}\n"
    for entry, command in settings.commands.items():
        script = start + command
        if settings.user:
            script = shlex.join(_as_user(settings.user, script))
        if not context.run_script(entry, f"{script}\n") and host.live:
            break  # each step may rely on those before it


def _as_user(user: str, script: str) -> list[str]:
    return ["su", "--login", "--shell=/bin/sh", "--command", script, user]


def _install(settings: Settings, context: Context) -> None:
    if not settings.with_pip:
        provision.manager(context).install([settings.package])
        return
    if not context.host.which("pip3"):
        pip = "python-pip" if context.family == "arch" else "python3-pip"
        provision.manager(context).install([pip])
    argv = ["env", "PIP_BREAK_SYSTEM_PACKAGES=1", "pip3", "install", settings.package]
    if settings.user:
        argv = _as_user(settings.user, shlex.join([*argv, "--user"]))
    provision.install_with(context, settings.package, partial(provision.run_tool, context, argv))
