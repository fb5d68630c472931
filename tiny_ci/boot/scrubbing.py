"""Once the seed is erased, the parsed copies of its config need only its passwords' hashes."""

from __future__ import annotations

from typing import Any

from tiny_ci.config import document
from tiny_ci.config.problems import NOTICE, Problems
from tiny_ci.config.values import Config
from tiny_ci.engine.run import Run, new_run
from tiny_ci.host import Host
from tiny_ci.host.accounts import passwords, user_db
from tiny_ci.state import instance_data, instances


def hash_passwords(run: Run) -> None:
    machine, instance, host = run.machine, run.instance, run.machine.host
    folder, user_data = instance.folder, instance.user_data
    if user_data and (layers := [_hashed(host, x) for x in user_data.layers]) != user_data.layers:
        user_data = user_data._replace(layers=layers, documents=[])
        text = f"#cloud-config\n{document.dump(Config(layers[0], Problems()).plain())}"
        host.write(f"{folder}/{instances.CONFIG_FILES['user-data']}", text, 0o600)
        instances.save_user_data(host, folder, user_data)
        config = new_run(machine, instance._replace(user_data=user_data), run.mode).config
        instance_data.publish(host, instance.record, machine.system.config, config)
    text = f"erase_seed: the seed's text stays in {folder}, for root alone, until `tiny-ci clean`"
    machine.report.problem(NOTICE, text)


def _hashed(host: Host, layer: dict[str, Any]) -> dict[str, Any]:
    """Each password that an account has, as that account's hash."""
    stored = [
        row[1].lstrip(passwords.LOCKS) for row in user_db.rows(host, user_db.SHADOW) if row[1:]
    ]

    def hash_of(value: Any) -> Any:
        text = Config(value, Problems()).text().removesuffix("\n")
        return next((each for each in stored if passwords.matches(text, each)), value)

    def walk(value: Any, key: str = "") -> Any:
        if isinstance(value, list):
            return [walk(item, key) for item in value]
        if key == "list" and isinstance(value, str):
            pairs = (line.partition(":") for line in value.split("\n"))
            return "\n".join(name + colon + hash_of(text) for name, colon, text in pairs)
        if not isinstance(value, dict):
            return value
        new = {k: hash_of(v) if key == "list" else walk(v, k) for k, v in value.items()}
        for name in ("plain_text_passwd", "plain-text-passwd", "password"):
            if name in new and (hashed := hash_of(new[name])) != new[name]:
                del new[name]
                new.setdefault("password" if name == "password" else "hashed_passwd", hashed)
                if "type" in new:
                    new["type"] = "hash"
        return new

    keys = ("password", "chpasswd", "users", "user", "system_info")
    return {**layer, **walk({key: layer[key] for key in keys if key in layer})}
