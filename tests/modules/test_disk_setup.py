"""The real tools judge our commands, on image files. Block devices are in tests/boot."""

import json
import os

import pytest

from tiny_ci.config.problems import Problems
from tiny_ci.config.values import Config
from tiny_ci.engine.context import Context
from tiny_ci.errors import Transient
from tiny_ci.host import Host
from tiny_ci.host.storage import blocks, volumes
from tiny_ci.modules import disk_setup
from tiny_ci.support import disk_entries, disk_guard

MIB = 1 << 20
ID = "0123abcd-0000-4000-8000-000000000000"


@pytest.fixture
def host(image):
    return Host(str(image.root))


@pytest.fixture
def disk(tmp_path):
    (tmp_path / "disk").touch()
    os.truncate(tmp_path / "disk", 100 * MIB)
    return str(tmp_path / "disk")


@pytest.mark.parametrize(
    ("kind", "table_id", "types"),
    [("mbr", ID[:8], ["83", "82", "83"]), ("gpt", ID, ["0FC63DAF", "0657FD6D", "0FC63DAF"])],
)
@pytest.mark.needs("sfdisk", "mkfs.ext4")
def test_percentages_become_partitions_and_the_last_takes_the_rest(
    host, disk, kind, table_id, types
):
    given = Config({"table_type": kind, "layout": [25, [10, 82], 1]}, Problems())
    script = disk_setup.table_script(disk_entries.table("d", given), 100 * MIB // 512, table_id)

    assert host.tool(["sfdisk", disk], script).code == 0

    parts = json.loads(host.tool(["sfdisk", "--json", disk]).out)["partitiontable"]["partitions"]
    assert [part["type"][:8] for part in parts] == types
    assert [part["size"] // 2048 for part in parts[:2]] == [25, 10]
    assert parts[2]["size"] // 2048 >= 63
    assert blocks.probe(host, disk).id == table_id


@pytest.mark.needs("sfdisk", "mkfs.ext4")
def test_sfdisk_knows_each_gpt_type(host):
    known = host.tool(["sfdisk", "--label=gpt", "--list-types"]).out.lower()
    assert [code for code, guid in disk_entries.GPT_TYPES.items() if guid not in known] == []


@pytest.mark.needs("sfdisk", "mkfs.ext4")
def test_sfdisk_knows_each_type_that_is_never_free(host):
    known = (host.tool(["sfdisk", f"--label={kind}", "-T"]).out.lower() for kind in ("dos", "gpt"))
    assert {*disk_setup.NEVER_FREE} <= {*"".join(known).split()}


def test_an_emmcs_boot_areas_are_no_partitions(image, host):
    image.add("/sys/class/block/mmcblk0p1/partition", "1\n")
    for name in ("mmcblk0boot0", "mmcblk0boot1", "mmcblk0p1"):
        image.add(f"/sys/class/block/mmcblk0/{name}/size")

    assert volumes.partitions(host, "mmcblk0") == {1: "mmcblk0p1"}


@pytest.mark.parametrize("kind", ["ext4", "swap"])
@pytest.mark.needs("sfdisk", "mkfs.ext4")
def test_a_new_filesystem_has_its_label_and_our_id(host, disk, kind):
    given = Config({"device": "d", "filesystem": kind, "label": "my 'é' $x"}, Problems())
    assert not blocks.probe(host, disk).found

    host.tool(disk_setup.mkfs_command(disk_entries.filesystem(given), disk, ID))

    held = blocks.probe(host, disk)
    assert (held.type, held.label, held.id) == (kind, "my 'é' $x", ID)


@pytest.mark.parametrize("script", ["exit 4", "exit 8", "exit 0", "echo denied >&2; exit 2"])
def test_a_failing_blkid_never_passes_for_a_blank_disk(image, disk, script):
    class Broken(Host):
        def tool(self, argv):
            return super().tool(["sh", "-c", script])

    with pytest.raises(Transient, match="cannot tell"):
        blocks.probe(Broken(str(image.root)), disk)


@pytest.mark.parametrize(
    ("config", "advice"),
    [
        ("disk_setup: {d: {layout: [20, 20, 20, 20, 20]}}", "use table_type: gpt"),
        ("disk_setup: {d: {layout: [60, 60, 10]}}", "no room"),
        ("disk_setup: {d: {layout: [half]}}", "must be a percentage"),
        ("disk_setup: {d: {layout: [[50, '83,*']]}}", "must be an MBR type"),
        ("disk_setup: {d: {layout: all}}", "must be true, false, remove"),
        ("fs_setup: [{device: d}]", "filesystem: is required"),
        ("fs_setup: [{device: d, filesystem: ../x}]", "such as ext4"),
        ("fs_setup: [{device: d, filesystem: xfs, partition: last}]", "must be a number"),
        ("fs_setup: [vdb]", "must be a mapping"),
    ],
)
def test_a_mistake_says_what_to_write(image, config, advice):
    (error,) = image.apply(config).errors
    assert advice in error


@pytest.mark.parametrize("name", ["/dev/vdb", "vdb", "data"])
def test_a_disk_whose_layout_is_mistyped_is_not_formatted_whole_under_any_name(name):
    given = {
        "device_aliases": {"data": "/dev/vdb"},
        "disk_setup": {"/dev/vdb": {"layout": ["half"]}},
        "fs_setup": [{"device": device, "filesystem": "ext4"} for device in (name, "vdc")],
    }

    settings = disk_setup.parse(Config(given, Problems()), Problems())

    assert [entry.device for entry in settings.filesystems] == ["vdc"]


@pytest.mark.parametrize(
    ("held", "progress"),
    [(ID, "started"), ("0123-abcd", "started"), ("89abcdef", "done"), ("0123", ""), ("", "")],
)
def test_this_instances_work_is_known_by_its_id_which_fat_shortens(image, held, progress):
    context = Context(image.run(), "disk_setup")
    context.host.live = True
    disk_guard.note(context, ID, "started")
    disk_guard.note(context, "89abcdef", "done")
    context = Context(image.run(), "disk_setup")  # as a later boot

    assert disk_guard.progress(context, blocks.Content("vfat", "", "", held, "", "")) == progress


def test_an_image_tree_has_no_disks_to_touch(image):
    result = image.boot("fs_setup: [{device: /dev/absent, filesystem: ext4}]")

    assert result.problems == []
    assert {result.states[name] for name in ("growpart", "resizefs", "disk_setup")} == {"skipped"}
