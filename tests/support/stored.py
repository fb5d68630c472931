"""The state that a release left on a real machine, from the files in tests/stored."""

from pathlib import Path

import yaml

INSTANCE = "/var/lib/cloud/instances/i-stored"
CUT_SHORT = (
    "scripts_per_instance: slow was cut short, and is not run again; "
    "to try again, run `tiny-ci single --name scripts_per_instance`"
)


def unpack(name, place_of):
    """`place_of` gives the real path of one of the machine's."""
    stored = Path(__file__).parents[1] / "stored" / f"{name}.yaml"
    for path, content in yaml.safe_load(stored.read_text()).items():
        place = place_of(path)
        place.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, dict):
            place.symlink_to(content["link"])
        else:
            place.write_text(content)
            place.chmod(0o700 if content.startswith("#!") else 0o600)
