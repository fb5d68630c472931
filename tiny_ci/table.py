"""The one list of modules, in run order."""

from __future__ import annotations

ALWAYS, INSTANCE, ONCE = "always", "once-per-instance", "once"
INIT, CONFIG, FINAL = "init", "config", "final"
# What a stage must wait for before the row can run. The user's own code counts as NETWORK.
# A module with a `waits` function needs it only when that says so.
SERVICES, NETWORK = "services", "network"
# What else the engine must know of a row.
EARLY = "early"  # for a new instance it also runs before the network is configured
LOGINS = "logins"  # it gives ways to log in, which `apply` does not bring back unasked
IMPORTS_KEYS = "imports keys"  # it gives logins too, but fetches them
SECRETS = "secrets"  # it may write a key or a password to a file
ACTION = "action"  # it does something, rather than state a result
NOT_AGAIN = "not again"  # a new root does not get it, nor an ACTION: it erases, or runs commands
SAVES_SCRIPT = "saves a script"  # by its own name, among those of the RUNS_SCRIPTS row
RUNS_SCRIPTS = "runs scripts"  # those of the user-data


class Row:
    """A key in `keys` wakes the module. With `*` among them, it runs without any key too."""

    def __init__(
        self, name: str, stage: str, frequency: str, keys: str, *traits: str, file: str = ""
    ) -> None:
        self.name, self.stage, self.frequency, self.traits = name, stage, frequency, traits
        self.needs = next((trait for trait in traits if trait in (SERVICES, NETWORK)), "")
        self.keys = [key for key in keys.split() if key != "*"]
        self.needs_no_key = "*" in keys
        self.file = file or name

    @property
    def is_redone(self) -> bool:
        """Whether a new root gets this row's work again."""
        return NOT_AGAIN not in self.traits and ACTION not in self.traits


HOST_NAME = "* hostname fqdn preserve_hostname prefer_fqdn_over_hostname create_hostname_file"
SSH = (
    "ssh_authorized_keys allow_public_ssh_keys disable_root disable_root_opts ssh_deletekeys "
    "ssh_genkeytypes ssh_keys ssh_quiet_keygen ssh_publish_hostkeys enable_ssh"
)
APT = (
    "apt apt_sources apt_mirror apt_mirror_search apt_mirror_search_dns apt_proxy apt_http_proxy "
    "apt_https_proxy apt_ftp_proxy apt_preserve_sources_list apt_custom_sources_list "
    "add_apt_repo_match"
)
PACKAGES = (
    "packages package_update package_upgrade package_reboot_if_required apt_update apt_upgrade "
    "apt_reboot_if_required"
)
USERS = "* users user groups"
RSYSLOG = "rsyslog rsyslog_filename rsyslog_dir"
CONSOLE_KEYS = "ssh ssh_fp_console_blacklist ssh_key_console_blacklist"

# fmt: off
ROWS = (
    Row("migrator",               INIT,   ALWAYS,   "* migrate"),
    Row("seed_random",            INIT,   INSTANCE, "* random_seed", NETWORK, NOT_AGAIN),
    Row("bootcmd",                INIT,   ALWAYS,   "bootcmd", NETWORK, NOT_AGAIN),
    Row("write_files",            INIT,   INSTANCE, "write_files", NETWORK),
    Row("write_metadata",         INIT,   INSTANCE, "write_metadata"),
    Row("growpart",               INIT,   ALWAYS,   "* growpart"),
    Row("resizefs",               INIT,   ALWAYS,   "* resize_rootfs growpart"),
    Row("disk_setup",             INIT,   INSTANCE, "disk_setup fs_setup", SERVICES, NOT_AGAIN),
    Row("mounts",                 INIT,   INSTANCE, "* mounts swap mount_default_fields", NETWORK),
    Row("set_hostname",           INIT,   ALWAYS,   HOST_NAME, EARLY, file="hostname"),
    Row("update_hostname",        INIT,   ALWAYS,   HOST_NAME, file="hostname"),
    Row("update_etc_hosts",       INIT,   ALWAYS,   "manage_etc_hosts"),
    Row("resolv_conf",            INIT,   INSTANCE, "manage_resolv_conf resolv_conf"),
    Row("ca_certs",               INIT,   INSTANCE, "ca_certs"),
    Row("rsyslog",                INIT,   INSTANCE, RSYSLOG, NETWORK),
    Row("selinux",                INIT,   INSTANCE, "selinux"),
    Row("users_groups",           INIT,   INSTANCE, USERS, NETWORK, LOGINS),
    Row("ssh",                    INIT,   INSTANCE, f"* {SSH}", LOGINS),

    Row("wireguard",              CONFIG, INSTANCE, "wireguard", NETWORK, SECRETS),
    Row("snap",                   CONFIG, INSTANCE, "snap", NETWORK),
    Row("ssh_import_id", CONFIG, INSTANCE, "ssh_import_id users user", NETWORK, IMPORTS_KEYS),
    Row("keyboard",               CONFIG, INSTANCE, "keyboard"),
    Row("locale",                 CONFIG, INSTANCE, "locale locale_configfile", NETWORK),
    Row("set_passwords",          CONFIG, INSTANCE, "password chpasswd ssh_pwauth", LOGINS),
    Row("apt_pipelining",         CONFIG, INSTANCE, "apt_pipelining"),
    Row("apt_configure",          CONFIG, INSTANCE, APT, NETWORK, SECRETS),
    Row("yum_variables",          CONFIG, INSTANCE, "yum_variables"),
    Row("yum_add_repo",           CONFIG, INSTANCE, "yum_repos yum_repo_dir", SECRETS),
    Row("ntp",                    CONFIG, INSTANCE, "ntp", NETWORK),
    Row("timezone",               CONFIG, INSTANCE, "timezone"),
    Row("raspberry_pi",           CONFIG, INSTANCE, "rpi", SERVICES),
    Row("disable_ec2_metadata",   CONFIG, ALWAYS,   "disable_ec2_metadata"),
    Row("runcmd",                 CONFIG, INSTANCE, "runcmd", ACTION, SAVES_SCRIPT),

    Row("package_update_upgrade_install", FINAL, INSTANCE, PACKAGES, NETWORK, file="packages"),
    Row("write_files_deferred",   FINAL,  INSTANCE, "write_files", NETWORK),
    Row("puppet",                 FINAL,  INSTANCE, "puppet", NETWORK, SECRETS, NOT_AGAIN),
    Row("chef",                   FINAL,  ALWAYS,   "chef", NETWORK, SECRETS, NOT_AGAIN),
    Row("ansible",                FINAL,  INSTANCE, "ansible", NETWORK, NOT_AGAIN),
    Row("mcollective",            FINAL,  INSTANCE, "mcollective", NETWORK, SECRETS, NOT_AGAIN),
    Row("salt_minion",            FINAL,  INSTANCE, "salt_minion", NETWORK, SECRETS, NOT_AGAIN),
    Row("reset_rmc",              FINAL,  INSTANCE, "*", SERVICES, NOT_AGAIN, file="rmc"),
    Row("refresh_rmc_and_interface", FINAL, ALWAYS, "*", SERVICES, file="rmc"),
    Row("rightscale_userdata",    FINAL,  INSTANCE, "*", NETWORK, NOT_AGAIN),
    Row("scripts_vendor", FINAL, INSTANCE, "* vendor_data", NETWORK, NOT_AGAIN, file="scripts"),
    Row("scripts_per_once",       FINAL,  ONCE,     "*", NETWORK, NOT_AGAIN, file="scripts"),
    Row("scripts_per_boot",       FINAL,  ALWAYS,   "*", NETWORK, NOT_AGAIN, file="scripts"),
    Row("scripts_per_instance",   FINAL,  INSTANCE, "*", NETWORK, NOT_AGAIN, file="scripts"),
    Row("scripts_user", FINAL, INSTANCE, "*", NETWORK, RUNS_SCRIPTS, NOT_AGAIN, file="scripts"),
    Row("ssh_authkey_fingerprints", FINAL, INSTANCE, "* no_ssh_fingerprints authkey_hash"),
    Row("keys_to_console",        FINAL,  INSTANCE, f"* {CONSOLE_KEYS}"),
    Row("install_hotplug",        FINAL,  INSTANCE, "* updates"),
    Row("phone_home",             FINAL,  INSTANCE, "phone_home", NETWORK, ACTION),
    Row("final_message",          FINAL,  ALWAYS,   "* final_message"),
    Row("power_state_change",     FINAL,  INSTANCE, "power_state", NETWORK, ACTION),
)
# fmt: on
BY_NAME = {row.name: row for row in ROWS}
LIST_KEYS = {
    INIT: "cloud_init_modules",
    CONFIG: "cloud_config_modules",
    FINAL: "cloud_final_modules",
}
# The rows that a row builds on. While one of them is to be tried again, it stays open too.
REPOSITORIES = "write_files ca_certs apt_configure yum_variables yum_add_repo"
INSTALL = "package_update_upgrade_install"
BUILDS_ON = {
    "mounts": "disk_setup",
    "ssh": "users_groups",
    "ssh_import_id": "users_groups",
    "set_passwords": "users_groups",
    INSTALL: REPOSITORIES,
    "write_files_deferred": f"users_groups {INSTALL}",
    **dict.fromkeys(
        ("puppet", "ansible", "mcollective", "salt_minion"), f"{REPOSITORIES} {INSTALL}"
    ),
    "scripts_user": "runcmd rightscale_userdata",
    "ssh_authkey_fingerprints": "users_groups ssh",
    "keys_to_console": "ssh",
    "phone_home": "scripts_user",
    "power_state_change": "scripts_vendor scripts_per_once scripts_per_instance scripts_user",
}
# Keys that are one setting: a file that `apply` is given replaces them together.
ONE_SETTING = ({"hostname", "fqdn"},)

# cloud-init's other modules and their keys. An image may list them; using one gets a warning.
NOT_SUPPORTED = {
    "apk_configure": "apk_repos",
    "byobu": "byobu_by_default",
    "debug": "debug",
    "emit_upstart": "",
    "fan": "fan",
    "grub_dpkg": "grub_dpkg",
    "landscape": "landscape",
    "lxd": "lxd",
    "netplan_nm_patch": "",  # in Raspberry Pi OS's lists, though cloud-init has none
    "rh_subscription": "rh_subscription",
    "snap_config": "",
    "snappy": "snappy",
    "spacewalk": "spacewalk",
    "ubuntu_advantage": "ubuntu_advantage",
    "ubuntu_autoinstall": "autoinstall",
    "ubuntu_drivers": "drivers",
    "ubuntu_pro": "ubuntu_pro",
    "zypper_add_repo": "zypper",
}


def canonical(name: str) -> str:
    return name.strip().replace("-", "_").removeprefix("cc_").removesuffix(".py")


def having(trait: str) -> list[Row]:
    return [row for row in ROWS if trait in row.traits]
