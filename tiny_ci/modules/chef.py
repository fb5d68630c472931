"""chef: install and set up Chef Infra Client. It runs on every boot, so it imports little."""

from __future__ import annotations

from typing import NamedTuple

from tiny_ci.config.problems import Problems
from tiny_ci.config.values import Config
from tiny_ci.engine.context import Context
from tiny_ci.state import codec

INSTALLER = "https://www.chef.io/chef/install.sh"
FOLDERS = (
    "/etc/chef", "/var/log/chef", "/var/lib/chef", "/var/chef/cache", "/var/chef/backup",
    "/var/run/chef",
)  # fmt: skip
# What goes into client.rb, with its default.
CLIENT = {
    "server_url": "",
    "validation_name": "",
    "validation_key": "/etc/chef/validation.pem",
    "client_key": "/etc/chef/client.pem",
    "node_name": "",
    "environment": "_default",
    "log_level": ":info",
    "log_location": "/var/log/chef/client.log",
    "ssl_verify_mode": ":verify_peer",
    "json_attribs": "",
    "file_cache_path": "/var/chef/cache",
    "file_backup_path": "/var/chef/backup",
    "pid_file": "/var/run/chef/client.pid",
    "encrypted_data_bag_secret": "",
    "chef_license": "",
}
RUBY_NAMES = {"server_url": "chef_server_url", "validation_name": "validation_client_name"}
# Some of Chef's gems are compiled as they are installed.
RUBY_HEADERS = {
    "debian": ("ruby-dev", "build-essential"),
    **dict.fromkeys(("redhat", "suse"), ("ruby-devel", "gcc", "make")),
}
SYMBOLS = ("log_level", "ssl_verify_mode")
KEYS = (
    "directories", "config_path", "firstboot_path", "validation_cert", "show_time", "run_list",
    "initial_attributes", "install_type", "force_install", "version", "ruby_version",
    "omnibus_url", "omnibus_url_retries", "omnibus_version", "exec", "exec_arguments",
    "delete_validation_post_exec", *CLIENT,
)  # fmt: skip


class Settings(NamedTuple):
    client: dict[str, str]
    folders: list[str]
    config_path: str
    firstboot_path: str
    validation_cert: str
    show_time: bool
    node: dict[str, object]
    method: str
    force: bool
    version: str
    url: str
    retries: int
    execute: bool
    arguments: list[str]
    delete_validation: bool


def _read(chef: Config) -> Settings:
    node = {key: value.plain() for key, value in chef["initial_attributes"].pairs()}
    if chef["run_list"].given:
        node["run_list"] = chef["run_list"].lines()
    method = chef["install_type"].choice(("packages", "omnibus", "gems"), "packages")
    arguments = chef["exec_arguments"]
    return Settings(
        {key: chef[key].line(default) for key, default in CLIENT.items()},
        chef["directories"].lines() or list(FOLDERS),
        chef["config_path"].line("/etc/chef/client.rb"),
        chef["firstboot_path"].line("/etc/chef/firstboot.json"),
        chef["validation_cert"].text(),
        chef["show_time"].flag(True),
        node,
        method,
        chef["force_install"].flag(),
        chef["omnibus_version" if method == "omnibus" else "version"].word(),
        chef["omnibus_url"].word(INSTALLER),
        chef["omnibus_url_retries"].integer(5),
        chef["exec"].flag(),
        arguments.argv() if arguments.is_list else arguments.line("-d -i 1800 -s 20").split(),
        chef["delete_validation_post_exec"].flag(),
    )


def parse(config: Config, problems: Problems) -> Settings | None:
    if "chef" not in config:
        return None
    chef = config["chef"].only(*KEYS)
    settings = _read(chef)
    for key in RUBY_NAMES:
        chef[key].required()
    for key in SYMBOLS:
        if not settings.client[key].removeprefix(":").isidentifier():
            problems.error(chef[key], f"must be a Ruby symbol, such as {CLIENT[key]}")
    if chef["ruby_version"].given:
        problems.notice(chef["ruby_version"], "has no effect: the distro's own Ruby is used")
    return settings if chef.ok else None


def waits(settings: Settings, context: Context) -> bool:
    return settings.execute or _must_install(settings, context)


def run(settings: Settings, context: Context) -> None:
    host, key_file = context.host, settings.client["validation_key"]
    for folder in settings.folders:
        host.mkdir(folder)
    is_spent = settings.delete_validation and host.exists(settings.client["client_key"])
    if settings.validation_cert.strip() not in ("", "system") and not is_spent:
        _write_secret(context, key_file, settings.validation_cert)
    host.write(settings.config_path, _client_rb(settings, context))
    node = codec.dumps(settings.node) + "\n"
    if settings.node.keys() - {"run_list"}:  # attributes may hold passwords
        _write_secret(context, settings.firstboot_path, node)
    else:
        host.write(settings.firstboot_path, node, 0o600)
    installs = _must_install(settings, context)
    if installs:
        _install(settings, context)
    if settings.execute or (installs and settings.method == "gems"):
        program = host.which("chef-client") or "chef-client"
        has_run = context.run_command("chef-client", [program, *settings.arguments])
        # A daemon registers some time after it starts, and needs the key until then.
        if has_run and settings.delete_validation and host.exists(settings.client["client_key"]):
            host.remove(key_file)


def _write_secret(context: Context, path: str, text: str) -> None:
    from tiny_ci.support import secret_files

    secret_files.write(context, path, text)


def _client_rb(settings: Settings, context: Context) -> str:
    values = dict(settings.client)
    values["node_name"] = values["node_name"] or context.record.instance_id
    values["json_attribs"] = values["json_attribs"] or settings.firstboot_path
    if not settings.validation_cert and values["validation_key"] == CLIENT["validation_key"]:
        del values["validation_key"]
    lines = [f"{RUBY_NAMES.get(key, key)} {_ruby(key, v)}" for key, v in values.items() if v]
    if settings.show_time:
        lines.append("Chef::Log::Formatter.show_time = true")
    return "\n".join(["# Written by tiny-ci on every boot.", *lines, ""])


def _ruby(key: str, value: str) -> str:
    if key in SYMBOLS or (key == "log_location" and value == ":syslog"):
        return f":{value.removeprefix(':')}"
    return "'" + value.replace("\\", "\\\\").replace("'", "\\'") + "'"


def _must_install(settings: Settings, context: Context) -> bool:
    if not context.host.which("chef-client"):
        return True
    return settings.force and context.recall("chef") != _wanted(settings)


def _wanted(settings: Settings) -> str:
    return f"{settings.method} {settings.version}".strip()


def _install(settings: Settings, context: Context) -> None:
    from tiny_ci.support import provision

    def omnibus() -> None:
        version = ["-v", settings.version] if settings.version else []
        provision.run_script(context, settings.url, version, max(settings.retries, 0) + 1)

    def gems() -> None:
        headers = RUBY_HEADERS.get(context.family, ())
        provision.manager(context).install(["ruby", *headers])
        pin = f":{settings.version}" if settings.version else ""  # gem refuses -v for two names
        argv = ["gem", "install", "--no-document", f"chef{pin}", f"chef-bin{pin}"]
        provision.run_tool(context, argv)

    if settings.method == "packages":
        provision.manager(context).install([("chef", settings.version)])
    else:
        provision.install_with(context, "chef", omnibus if settings.method == "omnibus" else gems)
    if context.host.live:
        context.remember("chef", "", _wanted(settings))
