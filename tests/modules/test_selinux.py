import pytest

FILE = "/etc/selinux/config"


def test_only_the_mode_line_changes(image):
    image.add(FILE, "# SELINUX= can be\nSELINUX=permissive\nSELINUXTYPE=targeted\n")

    assert image.apply("selinux: {mode: enforcing, selinux_no_reboot: 1}").problems == []

    assert image.read(FILE) == "# SELINUX= can be\nSELINUX=enforcing\nSELINUXTYPE=targeted\n"
    assert image.apply("selinux: {mode: enforcing}").changes == []


@pytest.mark.parametrize("off", ["disabled", "Disabled", "disabled # for now", "disabled\r"])
def test_turning_it_on_asks_for_a_relabel(image, off):
    image.add(FILE, f"SELINUX={off}\n")

    image.apply("selinux: {mode: enforcing}")

    assert image.read("/.autorelabel") == ""


def test_an_image_without_selinux_cannot_enforce(image):
    assert "install a SELinux policy" in image.apply("selinux: {mode: enforcing}").errors[0]
    assert image.apply("selinux: {mode: disabled}").problems == []
