"""`rpi`: config.txt and cmdline.txt."""

import errno
import os
import random

import pytest

from tests.support.raspberry_pi import CMDLINE, CMDLINE_TXT, CONFIG, CONFIG_TXT

PI_4, PI_5 = "c03114", "d04170"
SPI, ONEWIRE = "{spi: true}", "{onewire: true}"


def board(image, config=CONFIG, revision=PI_4, cmdline=CMDLINE):
    image.add(CONFIG_TXT, config)
    image.add(CMDLINE_TXT, cmdline)
    image.add("/proc/cpuinfo", f"processor\t: 0\nRevision\t: {revision}\n" if revision else "")


def switch(image, interfaces):
    """Switch them, and see that doing it again changes nothing."""
    result = image.apply(f"rpi: {{interfaces: {interfaces}}}")
    assert result.problems == []
    assert image.apply(f"rpi: {{interfaces: {interfaces}}}").changes == []
    return result


@pytest.mark.parametrize("end", ["\n", "\r\n"])
def test_the_images_own_lines_are_used_and_the_rest_is_kept(image, end):
    board(image, CONFIG.replace("\n", end))

    switch(image, "{i2c: true, spi: true, onewire: true}")

    wanted = CONFIG.replace("#dtparam", "dtparam") + "dtoverlay=w1-gpio\n"
    assert image.read(CONFIG_TXT) == wanted.replace("\n", end)
    assert image.read("/etc/modules-load.d/cloud-init-i2c.conf") == "i2c-dev\n"


@pytest.mark.parametrize(
    ("interfaces", "config"),
    [
        (SPI, "dtparam=audio=on,spi\n"),
        (SPI, "\ufeff  dtparam=spi=on  # for the screen\r\n"),
        (SPI, "dtparam=spi=off\n[pi5]\n[pi4]\ndtparam=spi=on\n"),
        (SPI, "dtparam=spi=on\n[pi5]\ndtparam=spi=off\n[none]\ndtparam=spi=off"),
        (ONEWIRE, "dtoverlay=w1-gpio,gpiopin=17\n"),
        ("{i2c: false, spi: false, onewire: false}", CONFIG + "dtoverlay=w1-gpio-other\n"),
        ("{serial: true}", "enable_uart=1\n"),
    ],
)
def test_what_holds_already_is_left(image, interfaces, config):
    board(image, config)

    assert switch(image, interfaces).changes == []


@pytest.mark.parametrize(
    ("interfaces", "config", "added"),
    [
        (SPI, "", "dtparam=spi=on\n"),
        (SPI, "[pi5]\ndtparam=spi=on", "\n[all]\ndtparam=spi=on\n"),
        (SPI, "[pi4]\n#dtparam=spi=on\n[all]\n", "dtparam=spi=on\n"),
        (SPI, "dtparam=spi=on\n[gpio4=1]\ndtparam=spi=off\n", "[all]\ndtparam=spi=on\n"),
        (SPI, "dtparam=spi=off,audio=on\n", "dtparam=spi=on\n"),
        (SPI, "dtoverlay=screen\n", "dtoverlay=\ndtparam=spi=on\n"),
        (ONEWIRE, "[none]\r\ndtoverlay=w1-gpio\r\n", "[all]\r\ndtoverlay=w1-gpio\r\n"),
        ("{i2c: false}", "[pi4]\ndtparam=i2c\n", "[all]\ndtparam=i2c_arm=off\n"),
    ],
)
def test_a_setting_is_added_where_it_holds_for_this_board(image, interfaces, config, added):
    board(image, config)

    switch(image, interfaces)

    assert image.read(CONFIG_TXT) == config + added


def test_an_included_file_counts_and_is_edited(image):
    board(image, "include extra.txt\n")
    image.add("/boot/firmware/extra.txt", "dtparam=spi=on\ndtoverlay=w1-gpio\ninclude config.txt\n")

    switch(image, "{spi: true, onewire: false}")

    assert image.read(CONFIG_TXT) == "include extra.txt\n"
    assert "\n#dtoverlay=w1-gpio\n" in image.read("/boot/firmware/extra.txt")


@pytest.mark.parametrize(
    ("revision", "serial", "has_console", "added"),
    [
        (PI_4, "true", True, "enable_uart=1\n"),
        (PI_4, "false", False, "enable_uart=0\n"),
        (PI_4, "{console: true, hardware: false}", True, "enable_uart=1\n"),
        (PI_4, "{console: false, hardware: true}", False, "enable_uart=1\n"),
        (PI_5, "{console: true, hardware: false}", True, ""),
        (PI_5, "{console: false, hardware: true}", False, "dtparam=uart0=on\n"),
    ],
)
@pytest.mark.parametrize("had_console", [True, False])
def test_serial(image, revision, serial, has_console, added, had_console):
    lines = {True: CMDLINE, False: CMDLINE.partition(" ")[2]}
    board(image, "", revision, lines[had_console])

    switch(image, f"{{serial: {serial}}}")

    assert (image.read(CMDLINE_TXT), image.read(CONFIG_TXT)) == (lines[has_console], added)


@pytest.mark.parametrize("end", ["", "\r\n", "\nconsole=serial0 is not read\n"])
def test_the_command_line_stays_one_line(image, end):
    board(image, cmdline=f'root=/dev/x a="b  c" console=ttyAMA0,9600{end}')

    switch(image, "{serial: false}")
    assert image.read(CMDLINE_TXT) == f'root=/dev/x a="b  c"{end}'
    switch(image, "{serial: true}")
    assert image.read(CMDLINE_TXT) == f'console=serial0,115200 root=/dev/x a="b  c"{end}'


def test_any_file_ends_as_wanted_and_loses_no_other_line(image):
    rows = ["[all]", "[pi4]", "[pi5]", "[none]", "[tryboot]", "# note", "", "dtoverlay=other"]
    ours = ["dtparam=spi=on", "dtparam=spi=off", "#dtparam=spi=on", "dtoverlay=w1-gpio"]
    chance = random.Random(0)
    for _ in range(40):
        lines, on = chance.choices(rows + ours, k=8), chance.choice(["true", "false"])
        board(image, "\n".join(lines), chance.choice([PI_4, PI_5, ""]))

        switch(image, f"{{spi: {on}, onewire: {on}}}")

        left = iter(image.read(CONFIG_TXT).split("\n"))
        assert all(line in left for line in lines if line in rows), lines


@pytest.mark.parametrize(
    ("path", "content", "cause"),
    [
        (CMDLINE_TXT, "", "no kernel command line"),
        (CONFIG_TXT, "a".encode("utf-16"), "UTF-8"),
        (CONFIG_TXT, "a=1\rb=1\r", "CR alone"),
    ],
)
def test_a_file_that_the_firmware_cannot_use_is_named_and_left(image, path, content, cause):
    board(image)
    image.add(path, content)
    before = image.snapshot()

    (error,) = image.apply("rpi: {interfaces: {serial: true}}").errors

    assert (path in error, cause in error, image.snapshot()) == (True, True, before)


def test_a_filesystem_without_modes_or_owners_is_written(image, monkeypatch):
    def refuse(*_):
        raise OSError(errno.EPERM, "as FAT does")

    board(image)
    monkeypatch.setattr(os, "fchown", refuse)
    if os.geteuid() == 0:
        monkeypatch.setattr(os, "fchmod", refuse)

    switch(image, SPI)

    assert "\ndtparam=spi=on\n" in image.read(CONFIG_TXT)


def test_one_mistake_leaves_the_other_interfaces_to_be_set(image):
    board(image)

    (error,) = image.apply("rpi: {interfaces: {i2c: maybe, spi: true}}").errors

    assert "rpi.interfaces.i2c" in error
    assert image.read(CONFIG_TXT) == CONFIG.replace("#dtparam=spi", "dtparam=spi")


def test_neither_a_plan_nor_a_tree_asks_for_a_reboot(image):
    board(image)
    config = "users: []\nssh_genkeytypes: []\nrpi: {interfaces: {spi: true}}"

    assert "+dtparam=spi=on" in image.apply(config, dry=True).out
    assert image.read(CONFIG_TXT) == CONFIG
    booted = image.boot(config)

    assert booted.states["raspberry_pi"] == "changed"
    assert "reboot" not in booted.out.lower()
    assert image.read("/run/cloud-init/reboot-at-end") is None
