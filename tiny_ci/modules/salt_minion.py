"""salt_minion: install, set up and start a Salt minion."""

from __future__ import annotations

from typing import NamedTuple

from tiny_ci.config import document
from tiny_ci.config.problems import Problems
from tiny_ci.config.values import Config
from tiny_ci.engine.context import Context
from tiny_ci.host import services
from tiny_ci.support import provision, secret_files

KEYS = (
    "pkg_name", "service_name", "config_dir", "conf", "grains", "public_key", "private_key",
    "pki_dir",
)  # fmt: skip


class Settings(NamedTuple):
    package: str
    service: str
    files: dict[str, object]
    pki_dir: str
    public_key: str
    private_key: str
    masterless: bool


def parse(config: Config, problems: Problems) -> Settings | None:
    salt = config["salt_minion"].only(*KEYS)
    folder, conf = provision.path(salt["config_dir"], "/etc/salt"), salt["conf"]
    files = {f"{folder}/minion": conf, f"{folder}/grains": salt["grains"]}
    settings = Settings(
        salt["pkg_name"].word("salt-minion"),
        salt["service_name"].word("salt-minion"),
        {path: value.plain() for path, value in files.items() if value.pairs()},
        provision.path(salt["pki_dir"], conf["pki_dir"].line(f"{folder}/pki/minion")),
        salt["public_key"].text(),
        salt["private_key"].text(),
        conf["file_client"].line() == "local",
    )
    if bool(settings.public_key) != bool(settings.private_key):
        problems.warn(salt, "a key without its pair is ignored; give public_key and private_key")
    return settings if "salt_minion" in config and salt.ok else None


def run(settings: Settings, context: Context) -> None:
    host = context.host
    provision.manager(context).install([settings.package])
    changed = False
    for path, value in settings.files.items():
        changed |= secret_files.write(context, path, document.dump(value), ours=False)
    if settings.public_key and settings.private_key:
        host.mkdir(settings.pki_dir, 0o700)
        changed |= host.write(f"{settings.pki_dir}/minion.pub", settings.public_key)
        key_file = f"{settings.pki_dir}/minion.pem"
        changed |= secret_files.write(context, key_file, settings.private_key)
    if settings.masterless:
        services.disable(host, settings.service)
        services.stop(host, settings.service)
        context.run_command("salt-call", ["salt-call", "--local", "state.apply"])
    else:
        provision.keep_running(host, settings.service, changed)
