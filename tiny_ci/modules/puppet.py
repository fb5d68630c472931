"""puppet: install, set up and start the Puppet agent."""

from __future__ import annotations

import shlex
from functools import partial
from typing import NamedTuple

from tiny_ci.config import document
from tiny_ci.config.problems import Problems
from tiny_ci.config.values import Config
from tiny_ci.engine.context import Context
from tiny_ci.errors import Failure, Transient
from tiny_ci.host import services
from tiny_ci.host.accounts import user_db
from tiny_ci.support import host_names, ini, provision, secret_files

INSTALLER = "https://raw.githubusercontent.com/puppetlabs/install-puppet/main/install.sh"
AIO = "/opt/puppetlabs/bin/puppet"
NAMES = ("puppet-agent", "puppet")  # of the package, and of the service
PATHS = {"conf_file": "config", "ssl_dir": "ssldir", "csr_attributes_path": "csr_attributes"}
KEYS = (
    "install", "install_type", "version", "package_name", "collection", "aio_install_url",
    "cleanup", "conf", "csr_attributes", "exec", "exec_args", "start_service", *PATHS,
)  # fmt: skip


class Settings(NamedTuple):
    install: bool
    installer: list[str]  # for aio: the script's URL and arguments
    package: str
    version: str
    paths: dict[str, str]  # by Puppet's own names for them
    conf: dict[str, dict[str, str]]
    ca_cert: str
    csr_attributes: object
    agent_arguments: list[str] | None
    start: bool


def parse(config: Config, problems: Problems) -> Settings | None:
    puppet = config["puppet"].only(*KEYS)
    conf, csr, arguments = puppet["conf"], puppet["csr_attributes"], puppet["exec_args"]
    csr.only("custom_attributes", "extension_requests")
    is_aio = puppet["install_type"].choice(("packages", "aio"), "packages") == "aio"
    words = arguments.argv() if arguments.is_list else arguments.line("--test").split()
    settings = Settings(
        puppet["install"].flag(True),
        _installer(puppet) if is_aio else [],
        puppet["package_name"].word(),
        puppet["version"].word(),
        {name: provision.path(puppet[key]) for key, name in PATHS.items()},
        {
            ini.read_name(name, section): ini.read_section(section)
            for name, section in conf.pairs()
            if name != "ca_cert"
        },
        conf["ca_cert"].text(),
        csr.plain(),
        words if puppet["exec"].flag() else None,
        puppet["start_service"].flag(True),
    )
    return settings if "puppet" in config and puppet.ok else None


def _installer(puppet: Config) -> list[str]:
    words = [puppet["aio_install_url"].word(INSTALLER)]
    for flag, key in (("-v", "version"), ("-c", "collection")):
        words += [flag, puppet[key].word()] if puppet[key].given else []
    return [*words, "--cleanup"] if puppet["cleanup"].flag(True) else words


def run(settings: Settings, context: Context) -> None:
    host = context.host
    if settings.install:
        _install(settings, context)
    program = host.which(AIO) or (AIO if settings.installer else "puppet")
    with host.watching() as changes:
        _write_files(settings, program, context)
    changed = bool(changes)
    if settings.agent_arguments is not None:
        script = shlex.join([program, "agent", *settings.agent_arguments])
        if {"--test", "-t", "--detailed-exitcodes"} & {*settings.agent_arguments}:
            script += ' || { code=$?; [ "$code" = 2 ] || exit "$code"; }'  # 2: it made changes
        context.run_script("puppet-agent", f"{script}\n")
    if settings.start:
        service = next((name for name in NAMES if services.is_installed(host, name)), "puppet")
        provision.keep_running(host, service, changed)


def _install(settings: Settings, context: Context) -> None:
    if settings.installer:
        if not context.host.which(AIO):
            url, *arguments = settings.installer
            action = partial(provision.run_script, context, url, arguments)
            provision.install_with(context, "puppet", action)
        return
    manager = provision.manager(context)
    choices = [
        (name, settings.version) for name in ([settings.package] if settings.package else NAMES)
    ]
    if len(manager.missing(choices)) == len(choices):
        try:
            manager.install(choices[:1])
        except Failure as failure:
            if settings.package or isinstance(failure, Transient):
                raise
            manager.install(choices[1:])


def _write_files(settings: Settings, program: str, context: Context) -> None:
    host, path = context.host, partial(_path, settings, program, context)
    if settings.conf:
        conf = {name: _with_certname(values, context) for name, values in settings.conf.items()}
        file = path("config")
        secret_files.write_settings(context, file, ini.edit(host.text(file), conf), ours=False)
    if settings.ca_cert:
        folder, account = path("ssldir"), user_db.find(host, "puppet")
        owner = (account.uid if account and program != AIO else -1, -1)
        host.mkdir(folder, 0o771, owner)
        host.write(f"{folder}/certs/ca.pem", settings.ca_cert, owner=owner)
    if settings.csr_attributes:  # it may hold the password for autosigning
        text = document.dump(settings.csr_attributes)
        secret_files.write(context, path("csr_attributes"), text)


def _path(settings: Settings, program: str, context: Context, name: str) -> str:
    host = context.host
    if settings.paths[name]:
        return settings.paths[name]
    if host.live and host.which(program):
        answer = host.query([program, "config", "print", "--section", "agent", name], 60)
        return answer.checked(program).out.strip()
    top = "/etc/puppetlabs/puppet" if program == AIO else "/etc/puppet"
    return {
        "config": f"{top}/puppet.conf",
        "ssldir": f"{top}/ssl" if program == AIO else "/var/lib/puppet/ssl",
        "csr_attributes": f"{top}/csr_attributes.yaml",
    }[name]


def _with_certname(values: dict[str, str], context: Context) -> dict[str, str]:
    if "certname" not in values:
        return values
    fqdn = host_names.names(host_names.read(context.config), context.record)[1]
    name = values["certname"].replace("%f", fqdn or host_names.stored_name(context.host))
    return {**values, "certname": name.replace("%i", context.record.instance_id).lower()}
