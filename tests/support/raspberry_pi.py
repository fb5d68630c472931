"""What Raspberry Pi OS's image has, and the shapes of seed that Raspberry Pi Imager writes."""

from tests.support.accounts import HASHES
from tests.support.image import KEY

HASH = HASHES[0]
CONFIG_TXT, CMDLINE_TXT = "/boot/firmware/config.txt", "/boot/firmware/cmdline.txt"
BANNER = "/etc/ssh/sshd_config.d/rename_user.conf"
NOPASSWD = "/etc/sudoers.d/010_pi-nopasswd"
CONFIG = """\
# The optional interfaces
#dtparam=i2c_arm=on
#dtparam=spi=on
dtparam=audio=on
dtoverlay=vc4-kms-v3d

[cm5]
dtoverlay=dwc2,dr_mode=host

[all]
"""
CMDLINE = "console=serial0,115200 console=tty1 root=PARTUUID=0a1b2c3d-02 rootwait\n"
CLOUD_CFG = """\
users: [default]
disable_root: true
ssh_deletekeys: false
ssh_genkeytypes: []
datasource_list: [NoCloud, None]
datasource: {NoCloud: {seedfrom: 'file:///boot/firmware'}}
cloud_init_modules: [seed_random, bootcmd, write_files, growpart, resizefs, disk_setup, mounts,
  set_hostname, update_hostname, update_etc_hosts, ca_certs, rsyslog, users_groups, ssh,
  set_passwords]
cloud_config_modules: [ssh_import_id, keyboard, locale, grub_dpkg, apt_pipelining, apt_configure,
  ntp, timezone, raspberry_pi, disable_ec2_metadata, runcmd, byobu]
cloud_final_modules: [package_update_upgrade_install, fan, landscape, lxd, write_files_deferred,
  puppet, chef, ansible, mcollective, salt_minion, reset_rmc, netplan_nm_patch, scripts_vendor,
  scripts_per_once, scripts_per_boot, scripts_per_instance, scripts_user, ssh_authkey_fingerprints,
  keys_to_console, install_hotplug, phone_home, final_message, power_state_change]
system_info:
  distro: raspberry-pi-os
  disable_fallback_netcfg: true
  ssh_svcname: ssh
  default_user:
    name: pi
    lock_passwd: true
    groups: [adm, sudo, gpio, spi, i2c]
    sudo: ["ALL=(ALL) NOPASSWD:ALL"]
    shell: /bin/bash
"""
FILES = {
    "/etc/rpi-issue": "Raspberry Pi reference 2025-10-01\n",
    CONFIG_TXT: CONFIG,
    CMDLINE_TXT: CMDLINE,
    BANNER: "Banner /usr/share/userconf-pi/sshd_banner\n",
    "/usr/share/userconf-pi/sshd_banner": "Nobody has been set up yet.\n",
    NOPASSWD: "pi ALL=(ALL) NOPASSWD: ALL\n",
}
COMMON = """\
hostname: kitchen
manage_etc_hosts: true
packages:
- avahi-daemon
apt:
  conf: |
    Acquire {
      Check-Date "false";
    };
timezone: Asia/Tokyo
keyboard:
  model: pc105
  layout: "jp"
"""
LATER = "manage_resolv_conf: false\n" + COMMON.replace(
    "apt:\n", "apt:\n  preserve_sources_list: true\n"
)
LISTED = """\
users:
- name: alice
  groups: users,adm,dialout,audio,netdev,video,plugdev,cdrom,games,input,gpio,spi,i2c,render,sudo
  shell: /bin/bash
"""
SINGLE = "user:\n  name: alice\n  shell: /bin/bash\n"
PASSWORD = f'  lock_passwd: false\n  passwd: "{HASH}"\n'
KEYS = f'  ssh_authorized_keys:\n    - "{KEY}"\n'
SUDO = "  sudo: ALL=(ALL) NOPASSWD:ALL\n"
STARTS_SSH = "runcmd:\n  - [ systemctl, enable, --now, ssh ]\n"
SEEDS = {
    "users with a password": f"{COMMON}enable_ssh: true\n{LISTED}{PASSWORD}ssh_pwauth: true\n",
    "users with a key": f"{COMMON}enable_ssh: true\n{LISTED}  lock_passwd: true\n{KEYS}{SUDO}",
    "users without ssh": f"{LATER}{LISTED}{PASSWORD}",
    "user and enable_ssh": f"{LATER}{SINGLE}{PASSWORD}{KEYS}enable_ssh: true\nssh_pwauth: false\n",
    "user and runcmd": f"{LATER}{SINGLE}{PASSWORD}{SUDO}ssh_pwauth: true\n{STARTS_SSH}",
    "user and sudo: null": f"{LATER}{SINGLE}{PASSWORD}{KEYS}  sudo: null\n{STARTS_SSH}",
}
OPEN_WIFI = """network:
  version: 2
  wifis:
    wlan0:
      dhcp4: true
      regulatory-domain: "JP"
      access-points:
        "guests":
          password: ""
      optional: true
"""
WIFI = rf"""network:
  version: 2
  ethernets:
    eth0: {{dhcp4: true, dhcp6: true, optional: true}}
  wifis:
    wlan0:
      dhcp4: true
      regulatory-domain: "JP"
      access-points:
        "Caf\xc3\xa9":
          hidden: true
          password: "{"0f" * 32}"
      optional: true
"""
