"""Wi-Fi and wired 802.1X: credentials, wpa_supplicant, an unblocked radio and a country."""

from __future__ import annotations

import re
from collections.abc import Collection
from copy import deepcopy
from typing import Any, NamedTuple

from tiny_ci.config.values import Config
from tiny_ci.errors import Failure
from tiny_ci.host import Host, services
from tiny_ci.network import generated, mistakes, model
from tiny_ci.network.model import WIFI, Device, File, Network


class Scheme(NamedTuple):
    supplicant: str
    keyfile: str
    protection: int = 0  # management frames may (1) or must (2) be protected


SUPPLICANT_FILE = "/etc/wpa_supplicant/cloud-init-{}.conf"
SAVED_SWITCHES = "/var/lib/systemd/rfkill"
MANAGER_STATE = "/var/lib/NetworkManager/NetworkManager.state"
SCHEMES = {
    "": Scheme("WPA-PSK WPA-PSK-SHA256 SAE", "wpa-psk", 1),  # a password alone: WPA2 or WPA3
    "none": Scheme("NONE", ""),
    "psk": Scheme("WPA-PSK", "wpa-psk"),
    "psk-sha256": Scheme("WPA-PSK WPA-PSK-SHA256", "wpa-psk", 1),
    "sae": Scheme("SAE", "sae", 2),
    "eap": Scheme("WPA-EAP", "wpa-eap"),
    "eap-sha256": Scheme("WPA-EAP WPA-EAP-SHA256", "wpa-eap", 1),
    "eap-suite-b-192": Scheme("WPA-EAP-SUITE-B-192", "wpa-eap-suite-b-192", 2),
    "802.1x": Scheme("IEEE8021X", "ieee8021x"),
}
WAKE_ON = {  # with NetworkManager's bit for each
    "default": 1, "any": 2, "disconnect": 4, "magic_pkt": 8, "gtk_rekey_failure": 16,
    "eap_identity_req": 32, "four_way_handshake": 64, "rfkill_release": 128, "tcp": 256,
}  # fmt: skip
EAP = {
    "identity": "identity",
    "anonymous-identity": "anonymous_identity",
    "password": "password",
    "ca-certificate": "ca_cert",
    "client-certificate": "client_cert",
    "client-key": "private_key",
    "client-key-password": "private_key_passwd",
}
CHANNELS = {"2.4GHz": range(1, 15), "5GHz": (*range(36, 145, 4), *range(149, 178, 4))}
# The whole file that early releases of Raspberry Pi Imager write for an open network.
IMAGERS_OPEN_NETWORK = r"""network:
  version: 2
(  ethernets:\n    eth0:\n      dhcp4: true\n      dhcp6: true\n      optional: true\n)?  wifis:
    wlan0:
      dhcp4: true
(      regulatory-domain: ".*"\n)?      access-points:
        ".*":
(          hidden: true\n)?          password: ""
      optional: true
"""


def is_eap(auth: dict[str, Any]) -> bool:
    return str(auth.get("key-management")).startswith(("eap", "802"))


def auth_of(point: dict[str, Any]) -> dict[str, Any]:
    alone = {"key-management": "", "password": point["password"]} if "password" in point else {}
    return point.get("auth") or alone or {"key-management": "none"}


def check_access_point(at: Config, point: dict[str, Any]) -> dict[str, Any]:
    """Afterwards it has a `password`, or an `auth` that names its key management, or neither."""
    if not 0 < len(meant_name(str(at.key)).encode(errors="replace")) <= 32:
        at.problems.error(at, "a Wi-Fi network's name has 1 to 32 bytes")
    auth = point.pop("auth", {})
    password = at["auth"]["password"] if "password" in at["auth"] else at["password"]
    if "password" in point:
        auth.setdefault("password", point.pop("password"))
    if set(auth) - {"password", "key-management"}:
        auth.setdefault("key-management", "eap")
    if "key-management" in auth:
        point["auth"] = auth
    elif auth or "password" in at["auth"]:
        point["password"] = auth.get("password", "")
    scheme, secret = auth_of(point)["key-management"], auth.get("password", "")
    if SCHEMES[scheme].keyfile == "wpa-psk" and not _is_passphrase(secret):
        hint = "" if secret else "; for an open network, write `auth: {key-management: none}`"
        at.problems.error(password, f"must have 8 to 63 characters, or 64 hex digits{hint}")
    elif scheme == "sae" and not secret:
        password.required()
    return point


def _is_raw_key(text: str) -> bool:
    return bool(re.fullmatch("[0-9a-fA-F]{64}", text))


def _is_passphrase(text: str) -> bool:
    return _is_raw_key(text) or 8 <= len(text.encode(errors="replace")) <= 63


def check_device(entry: Config, device: Device) -> bool:
    """False if no network is left for a radio to join."""
    if device["kind"] != WIFI:
        if device.get("auth"):
            device["auth"].setdefault("key-management", "802.1x")
        return True
    if entry["access-points"].value == {}:
        entry.problems.error(entry["access-points"], "is required; name a Wi-Fi network under it")
    points, shared = device.pop("access-points", {}), device.pop("auth", None)
    for ssid, point in points.items():
        if shared and "auth" not in point and "password" not in point:  # or it would be open
            point["auth"] = dict(shared)
            check_access_point(entry["access-points"][ssid], point)
        device.setdefault("access-points", {})[meant_name(ssid)] = point
    return bool(points)


def as_imager_meant(text: str, instance_id: str) -> str:
    """Only in Imager's own file is an empty password sure to be no unset variable."""
    is_imagers = re.fullmatch(r"rpi-imager-\d+", instance_id)
    lines = "".join(f"{line.rstrip()}\n" for line in text.split("\n") if line.strip())
    if is_imagers and re.fullmatch(IMAGERS_OPEN_NETWORK, lines):
        return re.sub(r'(?m)^( +)password: ""', r"\1auth: {key-management: none}", text)
    return text


def meant_name(ssid: str) -> str:
    """Raspberry Pi Imager escapes each byte of UTF-8, which YAML takes for a whole character."""
    try:
        return ssid.encode("latin-1").decode()
    except UnicodeError:
        return ssid


def add_raw_names(network: Network, text: str) -> None:
    """`"Th\\xe9"` is three bytes to Imager, but a YAML library writes Thé so. Both are sought."""
    for id_, device in devices(network).items():
        typed = network.places[id_].value["access-points"]
        for ssid, point in list(device["access-points"].items()):
            escapes = [f"\\x{ord(char):02x}" for char in ssid if not char.isascii()]
            is_escaped = ssid in typed and escapes and all(e in text.lower() for e in escapes)
            is_joined = point.get("mode", "infrastructure") == "infrastructure"
            if is_escaped and is_joined and max(ssid) <= "\xff":
                raw = ssid.encode("latin-1").decode(errors="surrogateescape")
                device["access-points"][raw] = deepcopy(point)


def is_raw(ssid: str) -> bool:
    """Whether the name is no UTF-8."""
    return bool(re.search("[\udc80-\udcff]", ssid))


def byte_list(ssid: str) -> str:
    """As NetworkManager's files spell any name."""
    return "".join(f"{byte};" for byte in ssid.encode(errors="surrogateescape"))


def devices(network: Network) -> dict[str, Device]:
    return {id_: device for id_, device in network.devices.items() if device["kind"] == WIFI}


def country(network: Network) -> str:
    named = (device.get("regulatory-domain") for device in devices(network).values())
    return next(filter(None, named), "")


def country_file(network: Network) -> dict[str, File]:
    text = f"{generated.HEADER}options cfg80211 ieee80211_regdom={country(network)}\n"
    return {"/etc/modprobe.d/cloud-init-wifi.conf": File(text)} if country(network) else {}


def supplicants(network: Network) -> dict[str, Device]:
    """The devices that need wpa_supplicant, unless NetworkManager runs it."""
    return {i: d for i, d in network.devices.items() if d["kind"] == WIFI or d.get("auth")}


def settle_names(network: Network) -> None:
    """A card that is matched by its MAC address keeps the name that it has now."""
    for id_, device in supplicants(network).items():
        if id_ not in network.devices or model.fixed_name(id_, device):
            continue
        if name := network.names_by_mac.get(device["match"].get("macaddress")):
            device["set-name"] = name
        else:
            message = "wpa_supplicant needs one device name; add set-name"
            mistakes.refuse(network, id_, (device["kind"], "match"), message)


def supplicant_files(network: Network) -> dict[str, File]:
    files = {}
    for id_, device in supplicants(network).items():
        wake_on = [on for on in device.get("wakeonwlan", ()) if on not in ("default", "tcp")]
        top = {"wowlan_triggers": " ".join(wake_on), "country": device.get("regulatory-domain")}
        lines = ["ctrl_interface=/run/wpa_supplicant", *(f"{k}={v}" for k, v in top.items() if v)]
        blocks = [_block(ssid, point) for ssid, point in device.get("access-points", {}).items()]
        for block in blocks or [_credentials(device["auth"], "")]:
            lines += ["network={", *(f"\t{k}={v}" for k, v in block.items() if v), "}"]
        text = generated.HEADER + "\n".join([*lines, ""])
        files[SUPPLICANT_FILE.format(model.fixed_name(id_, device))] = File(text, 0o600)
    return files


def _hex(text: str) -> str:
    """wpa_supplicant has no escape for a quote, but it takes any text in hex."""
    return text.encode(errors="surrogateescape").hex()


def _block(ssid: str, point: dict[str, Any]) -> dict[str, Any]:
    band = point.get("band", "")
    channels = [point["channel"]] if band and point.get("channel") else CHANNELS.get(band, ())
    frequencies = [2484 if n == 14 else (2407 if n < 14 else 5000) + 5 * n for n in channels]
    mode = {"adhoc": 1, "ap": 2}.get(point.get("mode", ""))
    return {
        "ssid": _hex(ssid),
        "scan_ssid": int(point.get("hidden", False)),
        "bssid": point.get("bssid"),
        "mode": mode,
        "frequency": mode and (frequencies or [2412])[0],
        "freq_list": "" if mode else " ".join(map(str, frequencies)),
        **_credentials(auth_of(point), ssid),
    }


def _credentials(auth: dict[str, Any], ssid: str) -> dict[str, Any]:
    scheme, password = SCHEMES[auth["key-management"]], auth.get("password", "")
    block: dict[str, Any] = {"key_mgmt": scheme.supplicant, "ieee80211w": scheme.protection}
    if scheme.keyfile == "wpa-psk" and _is_raw_key(password):  # WPA3 cannot use it
        return {**block, "key_mgmt": scheme.supplicant.removesuffix(" SAE"), "psk": password}
    if scheme.keyfile == "wpa-psk":
        from hashlib import pbkdf2_hmac

        secret, salt = bytes.fromhex(_hex(password)), bytes.fromhex(_hex(ssid))
        block["psk"] = pbkdf2_hmac("sha1", secret, salt, 4096, 32).hex()
    if "SAE" in scheme.supplicant:
        block["sae_password"] = _hex(password)
    if is_eap(auth):
        block.update({theirs: _hex(auth.get(ours, "")) for ours, theirs in EAP.items()})
        block["eap"] = auth.get("method", "").upper()
        if re.fullmatch(r"hash:[\w.]+", password, re.ASCII):
            block["password"] = password
        if inner := auth.get("phase2-auth"):
            block["phase2"] = _hex(inner if "=" in inner else f"auth={inner.upper()}")
    return block


def supplicant_links(network: Network) -> dict[str, str]:
    """Links by which each device, whenever it appears, starts its wpa_supplicant."""
    links = {}
    for id_, device in supplicants(network).items():
        name = model.fixed_name(id_, device)
        wants = "sys-subsystem-net-devices-{}.device.wants".format(name.replace("-", r"\x2d"))
        unit = generated.WIFI_UNIT if device["kind"] == WIFI else generated.WIRED_UNIT
        links[f"{generated.UNITS}/{wants}/{unit}{name}.service"] = name
    return links


def start_supplicants(host: Host, network: Network, changed: Collection[str]) -> None:
    links = supplicant_links(network)
    for link in links:
        template = link.rpartition("/")[2].partition("@")[0]
        host.symlink(link, f"/usr/lib/systemd/system/{template}@.service")
    for link, name in links.items():
        if not host.which("wpa_supplicant"):
            raise Failure(f"{name} needs wpa_supplicant", "add it to the image")
        if SUPPLICANT_FILE.format(name) in changed and services.is_booted(host):
            services.restart(host, link.rpartition("/")[2])


def switch_on(host: Host, network: Network) -> None:
    """Raspberry Pi OS ships with the radio off, in the kernel and in both saved states."""
    for name in host.names(SAVED_SWITCHES):
        if name.endswith(":wlan"):
            host.write(f"{SAVED_SWITCHES}/{name}", "0\n")
    state = host.text(MANAGER_STATE)
    if "WirelessEnabled=false" in state:
        host.write(MANAGER_STATE, state.replace("WirelessEnabled=false", "WirelessEnabled=true"))
    for name in host.names("/sys/class/rfkill"):
        if host.text(f"/sys/class/rfkill/{name}/type").strip() == "wlan":
            host.write(f"/sys/class/rfkill/{name}/soft", "0\n")
    if country(network) and host.which("iw") and host.exists("/sys/module/cfg80211"):
        host.run(["iw", "reg", "set", country(network)], ok=range(256), timeout=10)
