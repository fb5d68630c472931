import os

from tests.boot.harness.tools import sh

MIB = 1 << 20
PACKAGES = ["xfsprogs", "btrfs-progs", "dosfstools", "cryptsetup-bin"]
SEED = "/var/lib/cloud/seed/nocloud-net"  # this one stays on the root disk
HALF_MADE = "0123abcd-0000-4000-8000-000000000000"
DISKS = """\
#cloud-config
device_aliases:
  ext: /dev/disk/by-id/virtio-ext
  xfs: /dev/disk/by-id/virtio-xfs
  btr: /dev/disk/by-id/virtio-btr
  half: /dev/disk/by-id/virtio-half
  ephemeral0: /dev/disk/by-id/virtio-scratch
growpart: {devices: [/, /srv/ext, /srv/xfs, /srv/b tr]}
disk_setup:
  ext: {layout: [[20, 82], [20, c], 60]}
  xfs: {table_type: gpt, layout: true, overwrite: true}
  btr: {table_type: gpt, layout: [[100, 8300]]}
fs_setup:
  - {device: ext.1, filesystem: swap}
  - {device: ext, partition: 2, filesystem: vfat, label: FAT}
  - {device: ext.3, filesystem: ext4, label: my data, cmd: 'mkfs.ext4 -L %(label)s %(device)s'}
  - {device: xfs, filesystem: xfs, label: x}
  - {device: btr, partition: auto, filesystem: btrfs}
  - {device: half, filesystem: ext4, label: whole}
  - {device: ephemeral0, partition: none, filesystem: ext4, label: one, overwrite: true}
  - {device: ephemeral0, partition: none, filesystem: ext4, label: two, overwrite: true}
mounts:
  - [ext.1, none, swap]
  - [LABEL=FAT, /srv/fat]
  - [ext.3, /srv/ext, ext4, noatime]
  - [xfs, /srv/xfs]
  - [btr.1, /srv/b tr]
swap: {size: 16M}
"""
CARELESS = """\
#cloud-config
disk_setup:
  /dev/disk/by-id/virtio-old: {layout: true}
  /dev/disk/by-id/virtio-parted: {layout: remove}
fs_setup:
  - {device: /dev/disk/by-id/virtio-old, filesystem: xfs, partition: none}
  - {device: /dev/disk/by-id/virtio-old, filesystem: xfs, replace_fs: ext4}
  - {device: /dev/disk/by-id/virtio-parted, filesystem: ext4, partition: none}
  - {device: /dev/disk/by-id/virtio-member, filesystem: ext4}
  - {device: /dev/nvme0n1p1, filesystem: xfs, partition: none, overwrite: true}
"""
# One disk holds a filesystem, and the other has lost only its partition table.
REPLAY = f"""
disk=/dev/disk/by-id/virtio-parted
mkfs.ext4 -q $disk-part1 && dd if=/dev/zero of=$disk count=1 status=none && partx -d $disk
printf '#cloud-config\\ndisk_setup:\\n' > {SEED}/user-data
for name in old parted; do
    echo "  /dev/disk/by-id/virtio-$name: {{layout: true, overwrite: true}}" >> {SEED}/user-data
done
say replay tiny-ci apply
udevadm settle
say spared blkid -p -o value -s TYPE /dev/disk/by-id/virtio-old $disk-part1
"""
# As when the root has gone read-only: nothing tells that the disk was set up before.
FORGETFUL = """
mount -t tmpfs none /var/lib/cloud
say forgetful tiny-ci apply /root/disks.yaml
say still ls /mnt
"""
REPORT = """
say() { echo "$1=$(shift; "$@" 2>&1 | tr '\\n' ' ')"; }
while ls /run/cloud-init/resizing-* > /dev/null 2>&1; do sleep 0.2; done
say status cloud-init status --long
say results cat /run/cloud-init/module-results
say failed systemctl --failed --no-legend
say verify findmnt --verify
say swaps swapon --noheadings --show=TYPE
say sizes stat -f -c '%b %S' / /srv/ext /srv/xfs '/srv/b tr'
say types findmnt -rn -o TARGET,FSTYPE,LABEL -t ext4,xfs,btrfs,vfat
say data cat /srv/ext/kept /srv/xfs/kept '/srv/b tr/kept' /srv/fat/kept
say scratch ls /mnt
say fstab cat /etc/fstab
"""
FIRST = """
for folder in /srv/* /mnt; do echo kept > "$folder/kept"; done
say half blkid -p -o value -s LABEL /dev/disk/by-id/virtio-half
say draft ls -A /.swap.img.tiny-ci~
say again tiny-ci apply /root/disks.yaml
say careless tiny-ci apply /root/careless.yaml
"""
NEXT_INSTANCE = f"""
rm /usr/bin/growpart
echo 'instance-id: i-lab-2' > {SEED}/meta-data
echo 'resize_rootfs: noblock' >> {SEED}/user-data
"""
ENCRYPTED = """
part=/dev/disk/by-id/virtio-luks-part1
weak='-q --pbkdf pbkdf2 --pbkdf-force-iterations 1000'
printf owner > /run/owner; printf once > /run/once
cryptsetup luksFormat $weak $part /run/owner
cryptsetup luksAddKey $weak -d /run/owner $part /run/once
cryptsetup open -d /run/owner $part secret
echo '{"key": "b25jZQ==", "slot": 1}' > /cc_growpart_keydata
printf '#cloud-config\\ngrowpart: {devices: [/dev/mapper/secret]}' > /run/luks.yaml
say luks tiny-ci apply /run/luks.yaml
say luks_size blockdev --getsize64 /dev/mapper/secret
say luks_slots sh -c "cryptsetup luksDump $part | grep ': luks2'; ls /cc_* 2> /dev/null"
"""
# From the next boot on, these note each call that comes from a unit of ours.
WATCH = """
for tool in growpart sfdisk partx resize2fs xfs_growfs btrfs blkid findfs systemd-run mount; do
    real=$(command -v $tool)
    cat > /usr/local/sbin/$tool <<END
#!/bin/sh
grep -qE 'cloud-|tiny-ci' /proc/self/cgroup && echo $tool >> /run/started
exec $real "\\$@"
END
    chmod +x /usr/local/sbin/$tool
done
"""


def report(vm, script):
    rows = vm.out(REPORT + script).splitlines()
    print(*rows, sep="\n", flush=True)
    seen = {key: text.strip() for key, _, text in (row.partition("=") for row in rows)}
    numbers = list(map(int, seen["sizes"].split()))
    seen["mib"] = [blocks * size // MIB for blocks, size in zip(numbers[::2], numbers[1::2])]
    assert "extended_status: done" in seen["status"]
    assert seen["failed"] == ""
    assert "[E]" not in seen["verify"]
    assert sorted(seen["swaps"].split()) == ["file", "partition"]
    return seen


def test_disks_are_made_grown_and_kept_over_two_instances_and_a_reboot(make_machine, make_vm):
    machine = make_machine(packages=PACKAGES)
    machine.write(f"{SEED}/user-data", DISKS)
    machine.write(f"{SEED}/meta-data", "instance-id: i-lab-1\n")
    machine.write("root/disks.yaml", DISKS)
    machine.write("root/careless.yaml", CARELESS)
    # What power cuts in mkfs and in mkswap leave behind.
    note = f'[2, "note", "disk", "{HALF_MADE[:8]}", "started"]'
    machine.write("var/lib/cloud/instances/i-lab-1/ledger.jsonl", note)
    machine.write(".swap.img.tiny-ci~", "half")
    vm = make_vm(machine)
    root_disk = (vm.home / "root.img").stat().st_size // MIB
    growing = [vm.add_disk("ext", 200), vm.add_disk("xfs", 320), vm.add_disk("btr", 300)]
    vm.add_disk("scratch", 32)
    sh("mkfs.ext4", "-q", "-L", "torn", "-U", HALF_MADE, vm.add_disk("half", 32))
    sh("mkfs.ext4", "-q", old := vm.add_disk("old", 16))
    sh("sfdisk", parted := vm.add_disk("parted", 16), stdin=",,83\n")
    sh("sfdisk", vm.add_disk("luks", 96), stdin=",32MiB,83\n")
    sh("mkswap", member := vm.add_disk("member", 16))
    sh("sfdisk", "--wipe=never", member, stdin=",,83\n")
    precious = [disk.read_bytes() for disk in (old, parted, member)]

    first = report(vm, FIRST + NEXT_INSTANCE)

    assert first["mib"][0] > root_disk * 0.9
    for mounted in (
        "ext ext4 my\\x20data",
        "xfs xfs x",
        "tr btrfs",
        "fat vfat FAT",
        "mnt ext4 one",
    ):
        assert mounted in first["types"]
    assert first["half"] == "whole"
    assert "No such file" in first["draft"]
    assert ": changed" not in first["again"]
    assert "disk_setup: unchanged" in first["again"]
    assert "holds ext4, and is left as it is" in first["careless"]
    assert "holds a dos partition table, and is left as it is" in first["careless"]
    assert "/dev/nvme0n1p1 is in use" in first["careless"]
    assert "holds part of its disk's swap" in first["careless"]
    assert [disk.read_bytes() for disk in (old, parted, member)] == precious

    for disk in growing:
        os.truncate(disk, disk.stat().st_size + 256 * MIB)
    second = report(vm, ENCRYPTED + WATCH)

    assert second["data"] == "kept kept kept kept"
    assert second["scratch"] == "lost+found"
    assert second["fstab"] == first["fstab"]
    assert all(new > was + 200 for was, new in zip(first["mib"][1:], second["mib"][1:]))
    assert int(second["luks_size"]) > 70 * MIB
    assert second["luks_slots"] == "0: luks2"

    third = report(
        vm, "touch /run/started /mnt/new; say started cat /run/started" + REPLAY + FORGETFUL
    )

    assert third["started"] == ""
    assert "growpart unchanged resizefs unchanged" in third["results"]
    assert third["data"] == second["data"]
    assert ("--restore would erase it" in third["replay"], third["spared"]) == (True, "ext4 ext4")
    assert "overwrite is ignored" in third["forgetful"]
    assert third["still"] == "lost+found new"


def test_a_container_mounts_what_it_can_and_skips_disks_quietly(machine):
    machine.write("srv/disk/inner/file", "on the disk")
    machine.seed("""#cloud-config
mounts:
  - [tmpfs, /srv/a b, tmpfs, size=1m]
  - [/srv/disk, /srv/volume, none, bind]
  - [/srv/volume/inner, /srv/bound, none, bind]
swap: {size: 8M}
""")

    assert machine.boot() == "running"

    assert machine.run("cloud-init status").returncode == 0
    assert machine.out("findmnt -n -o FSTYPE '/srv/a b'").strip() == "tmpfs"
    assert machine.out("cat /srv/bound/file") == "on the disk"
    assert "growpart skipped\nresizefs skipped\n" in machine.read("/run/cloud-init/module-results")
    assert "swap" not in machine.read("/etc/fstab")


def test_a_mount_follows_its_edited_entry(machine):
    def seed(options, source):
        entries = f"[[tmpfs, /srv/ram, tmpfs, '{options}'], [/srv/{source}, /srv/data, none, bind]]"
        return f"#cloud-config\nmounts: {entries}\n"

    for name in "abc":
        machine.write(f"srv/{name}/name", name)
    machine.seed(seed("size=1m,noexec", "a"))
    machine.write("srv/b.yaml", seed("size=2m,nosuid", "b"))
    machine.write("srv/c.yaml", seed("size=2m,nosuid", "c"))
    machine.boot()

    machine.out("echo kept > /srv/ram/file; tiny-ci apply /srv/b.yaml")
    busy = machine.run("cd /srv/data; tiny-ci apply /srv/c.yaml")

    options = set(machine.out("findmnt -n -o OPTIONS /srv/ram").strip().split(","))
    assert options & {"size=2048k", "nosuid", "noexec"} == {"size=2048k", "nosuid"}
    assert machine.out("cat /srv/ram/file /srv/data/name") == "kept\nb"
    assert (busy.returncode, "mounted by its earlier line" in busy.stderr) == (1, True)


def test_a_mistyped_tmpfs_option_does_not_stop_the_next_boot(machine):
    machine.seed(
        "#cloud-config\nmounts: [[tmpfs, /srv/bad, tmpfs, sise=1m], [none, /srv/a, tmpfs]]"
    )
    machine.boot()
    machine.poweroff()

    machine.boot(timeout=20)

    machine.out("systemctl is-active multi-user.target && findmnt /srv/a")
    assert "local-fs.target" in machine.out("systemctl show -p Before srv-a.mount")
