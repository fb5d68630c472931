"""raspberry_pi: switch a Raspberry Pi's interfaces, and ask for the reboot that they need."""

from __future__ import annotations

import errno
import re
from typing import NamedTuple

from tiny_ci import table
from tiny_ci.config.problems import Problems
from tiny_ci.config.values import Config
from tiny_ci.engine.context import Context
from tiny_ci.errors import Failure, Skip, Transient
from tiny_ci.host import NOT_RUNNING, Host, distro, firmware, kernel, services
from tiny_ci.state import units
from tiny_ci.state.ledger import digest

I2C_MODULE = "/etc/modules-load.d/cloud-init-i2c.conf"
GADGET = "rpi-usb-gadget"
GADGET_MODULES = ("/usr/lib/modules-load.d/usb-gadget.conf", "/etc/modules-load.d/usb-gadget.conf")
GADGET_OVERLAY = "dwc2,dr_mode=peripheral"
TOPIC = "firmware reboot"  # this note has a digest of the settings that a reboot was for
SECONDS_FOR_TOOL = 180


class Settings(NamedTuple):
    """None leaves a setting as it is."""

    i2c: bool | None
    spi: bool | None
    onewire: bool | None
    serial: tuple[bool, bool] | None  # the console, and the UART on the GPIO header
    usb_gadget: bool | None


def parse(config: Config, problems: Problems) -> Settings | None:
    given = config["rpi"].only("interfaces", "enable_usb_gadget")
    interfaces = given["interfaces"].only("i2c", "spi", "onewire", "serial")
    serial = interfaces["serial"]
    if serial.is_mapping:
        both = serial.only("console", "hardware")["console"].flag(), serial["hardware"].flag()
    else:
        both = serial.flag(), False
    settings = Settings(
        _flag(interfaces["i2c"]),
        _flag(interfaces["spi"]),
        _flag(interfaces["onewire"]),
        both if serial.given and serial.value != {} and serial.ok else None,
        _flag(given["enable_usb_gadget"]),
    )
    return settings if any(value is not None for value in settings) else None


def _flag(value: Config) -> bool | None:
    value.flag()
    return value.as_flag


def waits(settings: Settings, context: Context) -> bool:
    return settings.usb_gadget is not None


def run(settings: Settings, context: Context) -> None:
    host = context.host
    if not host.is_file(path := firmware.config_file(host)):
        if not host.running:
            raise Skip(NOT_RUNNING)  # a builder often keeps the boot partition apart
        if distro.is_raspberry_pi_os(host, context.distro):
            raise Transient(f"there is no {path}", "mount the boot partition")
        context.warn(f"rpi is ignored, since this machine has no {path}")
        return
    with host.watching() as changes:
        for name, value in settings._asdict().items():
            if value is not None:
                context.attempt(name, _switch, (name, value))
    needs_boot = (f"{firmware.folder(host)}/", GADGET)
    if host.running and any(each.subject.startswith(needs_boot) for each in changes):
        _ask_for_reboot(settings, context)


def _switch(wanted: tuple[str, object], context: Context) -> None:
    (name, value), host = wanted, context.host
    try:
        if isinstance(value, tuple):
            _set_serial(host, *value)
        else:
            SWITCHES[name](bool(value), context)
    except OSError:
        if kernel.is_read_only(host, folder := firmware.folder(host)):
            raise Transient(f"{folder} is read-only", "mount it writable for one boot") from None
        raise


def _set_i2c(on: bool, context: Context) -> None:
    """/dev/i2c-1 needs a module that nothing loads by itself."""
    host = context.host
    firmware.set_parameter(host, "i2c_arm", on)
    if not on:
        host.remove(I2C_MODULE)
    elif not re.search(r"(?m)^\s*i2c[-_]dev\b", host.text("/etc/modules")):
        is_new = host.write(I2C_MODULE, "i2c-dev\n")
        if is_new and host.running and host.which("modprobe"):
            host.run(["modprobe", "i2c-dev"], ok=range(256))


def _set_spi(on: bool, context: Context) -> None:
    firmware.set_parameter(context.host, "spi", on)


def _set_onewire(on: bool, context: Context) -> None:
    firmware.set_overlay(context.host, "w1-gpio", on)


def _set_serial(host: Host, console: bool, hardware: bool) -> None:
    """Only a Pi 5 has a UART for the console besides that of the GPIO header."""
    firmware.set_serial_console(host, console)
    if firmware.is_pi_5(host):
        firmware.set_parameter(host, "uart0", hardware)
        return
    firmware.set_switch(host, "enable_uart", console or hardware)
    if not host.running and not firmware.revision(host):
        host.skipped("setting", "the UART of a Pi 5", NOT_RUNNING)


def _set_gadget(on: bool, context: Context) -> None:
    """The image's program does it, since it also sets up the link in NetworkManager."""
    host, folder = context.host, firmware.folder(context.host)

    def look() -> tuple[bool, bool]:
        return any(map(host.exists, GADGET_MODULES)), firmware.has_overlay(host, GADGET_OVERLAY)

    if (before := look()) == (on, on):
        return
    host.require_running()
    if not host.which(GADGET):
        raise Failure(f"{GADGET} is not installed", "add it to the image")
    if kernel.is_read_only(host, folder):  # the program would pass over it
        raise OSError(errno.EROFS, "")
    context.require(table.SERVICES)
    if host.live and services.is_enabled(host, "NetworkManager"):
        host.query(["systemctl", "start", "NetworkManager"], SECONDS_FOR_TOOL)
    if on:
        firmware.end_unfiltered(host)
    host.unflushed.update((folder, "/usr"))
    with host.unreported():
        host.run([GADGET, "on" if on else "off", "-f"], timeout=SECONDS_FOR_TOOL)
    firmware.set_overlay(host, GADGET_OVERLAY, on)  # it misses a line that ends in CRLF
    if look() != before:
        host.changed("setting", GADGET, "on" if on else "off")


SWITCHES = {"i2c": _set_i2c, "spi": _set_spi, "onewire": _set_onewire, "usb_gadget": _set_gadget}


def _ask_for_reboot(settings: Settings, context: Context) -> None:
    """The reboot is noted on disk first, or a change that does not last would make a loop."""
    host, later = context.host, "the settings take effect at the next boot"
    mode = context.mode
    if mode.new_root or not (host.live and mode.unattended and mode.changes_power):
        context.notice(later)
    elif context.recall(TOPIC) == digest(settings):
        context.warn(f"{later}: they had to be set again after their one reboot")
    else:
        context.commit()
        if context.state_is_lost_at_reboot or not context.remember_now(TOPIC, "", digest(settings)):
            context.warn(f"{later}: with no lasting state, a reboot could loop")
        else:
            host.write_volatile(units.REBOOT, "")
            host.changed("power state", "reboot", "at the end")
