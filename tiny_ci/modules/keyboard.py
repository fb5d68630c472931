"""keyboard: set the keyboard layout of the console and of X11."""

from __future__ import annotations

import re
from typing import NamedTuple

from tiny_ci.config.problems import Problems
from tiny_ci.config.values import Config
from tiny_ci.engine.context import Context
from tiny_ci.host import Host, services
from tiny_ci.support import variables

DEBIAN_FILE, CONSOLE_FILE = "/etc/default/keyboard", "/etc/vconsole.conf"
X11_FILE = "/etc/X11/xorg.conf.d/00-keyboard.conf"
CONVERTED_KEYMAPS = ("/usr/lib/kbd/keymaps/xkb", "/usr/share/kbd/keymaps/xkb")
LEGACY_KEYMAPS = "/usr/share/systemd/kbd-model-map"
XKB_NAMES = re.compile(r"[\w,:+()/.-]*", re.ASCII)


class Keyboard(NamedTuple):
    model: str
    layout: str
    variant: str
    options: str


def parse(config: Config, problems: Problems) -> Keyboard | None:
    given = config["keyboard"].only(*Keyboard._fields)
    if not given.is_mapping:
        return None
    keyboard = Keyboard(
        _names(given["model"]) or "pc105",
        _names(given["layout"].required()),
        _names(given["variant"]),
        _names(given["options"]),
    )
    return keyboard if given.ok else None


def run(keyboard: Keyboard, context: Context) -> None:
    """Writes what localectl would, since that needs D-Bus."""
    host = context.host
    values = {f"XKB{name.upper()}": value for name, value in keyboard._asdict().items()}
    if context.family == "debian":
        unit, backspace = "console-setup", variables.read(host, DEBIAN_FILE).get("BACKSPACE")
        changed = variables.assign(
            host, DEBIAN_FILE, {**values, "BACKSPACE": backspace or "guess"}, quote='"'
        )
    else:
        unit, keymap = "systemd-vconsole-setup", _keymap(host, keyboard)
        host.write(X11_FILE, _x11_section(keyboard))
        changed = variables.assign(host, CONSOLE_FILE, {"KEYMAP": keymap, **values}, quote='"')
    if changed and services.is_installed(host, unit):
        services.restart(host, unit)


def _names(value: Config) -> str:
    text = ",".join(item.line() for item in value.items()).replace(", ", ",")
    if not XKB_NAMES.fullmatch(text):
        value.problems.error(value, "must be XKB names with commas between them, such as us,de")
    return text


def _x11_section(keyboard: Keyboard) -> str:
    pairs = keyboard._asdict().items()
    options = [f'Option "Xkb{name.title()}" "{value}"' for name, value in pairs if value]
    lines = ['Identifier "system-keyboard"', 'MatchIsKeyboard "on"', *options]
    return "\n        ".join(['Section "InputClass"', *lines]) + "\nEndSection\n"


def _keymap(host: Host, keyboard: Keyboard) -> str:
    """The console's nearest keymap, which can have one layout only."""
    layout, variant = keyboard.layout.partition(",")[0], keyboard.variant.partition(",")[0]
    name = f"{layout}-{variant}" if variant else layout
    if any(host.names(folder, f"{name}.map") for folder in CONVERTED_KEYMAPS):
        return name
    # Its columns: keymap, layouts, model, variant or a dash, options.
    rows = (line.split() for line in host.text(LEGACY_KEYMAPS).splitlines() if line[:1] != "#")
    near = [row for row in rows if len(row) > 3 and row[1].partition(",")[0] == layout]
    exact = [row for row in near if row[3] == (variant or "-")]
    return next((row[0] for row in (*exact, *near)), layout)
