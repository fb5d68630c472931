"""A device with two root filesystems and one data partition, as image trees."""

import shutil
import subprocess

from tests.support.image import Image, with_marker

SETTINGS = """
datasource: {NoCloud: {seedfrom: 'file:///data/seed/'}}
system_info: {paths: {cloud_dir: /data/cloud}}
ssh_genkeytypes: [ed25519]
"""
STATE = ("run", "var/log", "data/cloud", "etc/.tiny-ci-originals")


class Device:
    """`shared` are the folders that go from slot to slot, as a partition would."""

    def __init__(self, folder, capfd, shared=("data",)):
        self.folder, self.capfd, self.shared = folder, capfd, shared
        self.slot = None

    def flash(self, name):
        """Write a fresh image to a slot."""
        shutil.rmtree(self.folder / name, ignore_errors=True)
        image = Image(self.folder / name, self.capfd)
        image.configure(SETTINGS, "10-device.cfg")
        self.slot = self.slot or image
        return image

    def seed(self, user_data, instance_id="dev-1"):
        self.slot.add("/data/seed/user-data", with_marker(user_data), 0o600)
        self.slot.add("/data/seed/meta-data", f"instance-id: {instance_id}\n")

    def switch(self, image):
        for name in self.shared if image is not self.slot else ():
            shutil.rmtree(image.path(name), ignore_errors=True)
            self.slot.path(name).rename(image.path(name))
        self.slot = image

    def boot(self, image=None):
        self.switch(image or self.slot)
        return self.slot.boot()

    def copy(self, name):
        """The slot in use, with the shared folders, as another device."""
        other = Device(self.folder / name, self.capfd, self.shared)
        image = other.flash("copy")
        shutil.rmtree(image.root)
        subprocess.run(["cp", "-a", self.slot.root, image.root], check=True)
        return other
