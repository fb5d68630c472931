"""Labels by the real libselinux, and attributes, on a tree."""

import os
import subprocess

import pytest

from tests.support.image import needs_root
from tiny_ci.host import Host

pytestmark = needs_root
CONTEXTS = "/etc/selinux/mine/contexts/files/file_contexts"
POLICY = """\
/.* system_u:object_r:default_t:s0
/srv/keys -d system_u:object_r:folder_t:s0
/srv/keys/.* -- system_u:object_r:key_t:s0
/srv/keys/.* -l system_u:object_r:link_t:s0
"""


@pytest.fixture
def labelled(image):
    image.add("/etc/selinux/config", "SELINUX=enforcing\nSELINUXTYPE=mine\n")
    image.add(CONTEXTS, POLICY)
    return image


def type_of(image, path):
    return os.getxattr(image.path(path), "security.selinux", follow_symlinks=False).split(b":")[2]


def test_new_files_folders_and_links_get_the_policys_label(labelled):
    host = Host(str(labelled.root))

    host.write("/srv/keys/a", "text")
    host.symlink("/srv/keys/b", "a")

    types = [type_of(labelled, f"/srv/keys/{name}") for name in ("", "a", "b")]
    assert types == [b"folder_t", b"key_t", b"link_t"]
    assert labelled.read("/.autorelabel") is None


@pytest.mark.needs("matchpathcon")
def test_without_ctypes_matchpathcon_gives_the_label(labelled):
    labelled.seed("{users: [], write_files: [{path: /srv/a}]}")

    for stage in (["init", "--local"], ["init"]):
        labelled.process(*stage, before="sys.modules['ctypes'] = None")

    assert type_of(labelled, "/srv/a") == b"default_t"


@pytest.mark.needs("setfacl")
def test_replaced_file_keeps_its_label_attributes_and_acl(labelled):
    labelled.add("/srv/keys/a", "old", 0o640)
    path = labelled.path("/srv/keys/a")
    os.setxattr(path, "security.selinux", b"system_u:object_r:chosen_t:s0\0")
    os.setxattr(path, "user.note", b"kept")
    subprocess.run(["setfacl", "-m", "u:1234:r", path], check=True)

    Host(str(labelled.root)).write("/srv/keys/a", "new")

    assert (type_of(labelled, "/srv/keys/a"), os.getxattr(path, "user.note")) == (
        b"chosen_t",
        b"kept",
    )
    assert b"user:1234:r--\n" in subprocess.check_output(["getfacl", "-np", path])


def test_a_policy_that_cannot_be_read_arranges_a_relabel(labelled):
    labelled.path(CONTEXTS).unlink()

    Host(str(labelled.root)).write("/srv/a", "text")

    assert (labelled.read("/srv/a"), labelled.read("/.autorelabel")) == ("text", "")


@pytest.mark.parametrize(("mode", "marker"), [("permissive", ""), ("disabled", None)])
def test_account_tools_in_a_tree_arrange_a_relabel(labelled, mode, marker):
    labelled.add("/etc/selinux/config", f"SELINUX={mode}\nSELINUXTYPE=mine\n")

    assert labelled.apply("users: [a]").problems == []
    assert labelled.read("/.autorelabel") == marker
