"""What a tree of networkd, NetworkManager and wpa_supplicant files means, as a set of facts.

Two spellings of one setting give one fact. What `DELIBERATE` lists is left out, and
docs/network.md lists it too.
"""

import hashlib
import re
from ipaddress import ip_interface
from urllib.parse import unquote

DELIBERATE = re.compile(
    r"""
    \.network\ (
        Link\.(RequiredForOnline|OptionalAddresses)=.*  # netplan tells wait-online in a drop-in
        | Match\.Type=!bond\ bridge\ vlan  # with MACAddress, what PermanentMACAddress says
    )
    | \.link\ Link\.NamePolicy=.*  # the usual names stay
    | \.nmconnection\ (
        connection\.(id|uuid|autoconnect-priority|autoconnect-slaves|multi-connect)=.*
        | ipv6\.addr-gen-mode=eui64  # as under cloud-init
        | 802-1x\.phase2-auth=mschapv2  # without one, NetworkManager refuses the profile
        | ipv4\.dhcp-client-id=.* | ipv.\.(ignore-auto-dns|dhcp-(send-)?hostname)=.*  # obeyed
    )
    """,
    re.VERBOSE,
)
WORDS = {"yes": "true", "no": "false"}
ADDRESSED = ("Destination", "From", "To")
TEXT = ("ssid", "identity", "anonymous_identity", "password", "ca_cert", "client_cert")
TEXT += ("private_key", "private_key_passwd", "phase2", "sae_password")
FOR_BOTH_FAMILIES = ("UseDNS", "UseNTP", "UseDomains")


def sections(text):
    found = []
    for line in text.splitlines():
        if line.startswith("["):
            found.append((line[1:-1], []))
        elif line and not line.startswith("#"):
            found[-1][1].append(tuple(line.split("=", 1)))
    return found


def facts(root):
    found = set()
    files = [path for path in root.rglob("*") if path.is_file() and not path.is_symlink()]
    profiles = [sections(path.read_text()) for path in files if path.suffix == ".nmconnection"]
    uuids = {dict(p[0][1]).get("uuid"): profile_id(p) for p in profiles}
    for path in files:
        name = unquote(re.sub(r"^(10-netplan-|10-cloud-init-|wpa-|cloud-init-)", "", path.name))
        if path.suffix in (".network", ".netdev", ".link"):
            found |= {f"{name} {fact}" for fact in networkd_facts(sections(path.read_text()))}
        elif path.suffix == ".conf" and "ctrl_interface" in path.read_text():
            found |= {f"{name} {fact}" for fact in supplicant_facts(path.read_text())}
    renamed = {fact.partition(".link ")[0] for fact in found if ".link Link.Name=" in fact}
    for profile in profiles:
        found |= set(keyfile_facts(profile, uuids, renamed))
    # An MTU is in the .network file too. A .link file that says no more has no effect of its own.
    found = {fact for fact in found if not re.search(r"\.link Link\.MTUBytes", fact)}
    active = {f.split()[0] for f in found if re.search(r"\.link Link\.(?!WakeOnLan=off)", f)}
    found = {f for f in found if ".link " not in f or f.split()[0] in active}
    return {fact for fact in found if not DELIBERATE.search(fact)}


def networkd_facts(file):
    everything = [pair for _, pairs in file for pair in pairs]
    subnets = [ip_interface(value).network for key, value in everything if key == "Address"]
    dhcp = dict(everything).get("DHCP", "")
    by_mac = any("MACAddress" in key for key, _ in file[0][1])
    for title, pairs in file:
        pairs = [(key, networkd_value(key, value)) for key, value in pairs]
        if title in ("Route", "RoutingPolicyRule", "Address", "WireGuardPeer"):
            yield whole_section(title, dict(pairs), subnets)
            continue
        for key, value in pairs:
            if title == "Network" and key == "Gateway":
                everywhere = "::/0" if ":" in value else "0.0.0.0/0"
                yield whole_section("Route", {"Destination": everywhere, key: value}, subnets)
            elif key == "ARPIPTargets":
                yield from (f"{title}.{key}={one}" for one in value.split())
            elif title == "DHCP":
                yield from (f"{new}.{key}={value}" for new in sections_for(key, dhcp))
            elif not (title == "Match" and key == "Name" and by_mac and "*" not in value):
                key = key.replace("Permanent", "").replace("FwMark", "FirewallMark")
                yield f"{title}.{key}={value}"


def sections_for(key, dhcp):
    """What a key of the old section [DHCP] stands for."""
    if dhcp in ("yes", "ipv4"):
        yield "DHCPv4"
    if dhcp in ("yes", "ipv6") and key in FOR_BOTH_FAMILIES:
        yield "DHCPv6"
    if key == "RouteMetric":
        yield "IPv6AcceptRA"


def networkd_value(key, value):
    if key in ADDRESSED:
        return str(ip_interface(value).network)
    if key.endswith("Sec"):
        number, unit = re.fullmatch(r"([\d.]+)(\w*)", value).groups()
        return f"{float(number) * (1 if unit == 'ms' else 1000):g}ms"
    if key.endswith("MACAddress"):
        return value.lower()
    if key == "AllSlavesActive":
        return str(value in ("1", "true"))
    return WORDS.get(value, value)


def whole_section(title, settings, subnets):
    if "Gateway" in settings and not any(
        ip_interface(settings["Gateway"]).ip in s for s in subnets
    ):
        settings.pop("GatewayOnLink", None)  # the kernel takes such a gateway in no other way
    return f"{title}: {sorted(settings.items())}"


def profile_id(profile):
    return re.sub(r"^(netplan-|cloud-init )", "", dict(profile[0][1])["id"])


def keyfile_facts(profile, uuids, renamed):
    settings = {f"{title}.{key}": value for title, pairs in profile for key, value in pairs}
    name = profile_id(profile)
    if ssid := settings.pop("wifi.ssid", ""):
        ssid = bytes(map(int, ssid.split(";")[:-1])).decode() if ssid.endswith(";") else ssid
        name = f"{re.sub(r'-ap[0-9]+$', '', name).removesuffix(f'-{ssid}')}/{ssid}"
    is_port = settings.get("connection.slave-type") in ("bond", "bridge")
    if name in renamed:  # its .link file ties the name to the address
        settings.pop("connection.interface-name", None)
        settings.pop("ethernet.mac-address", None)
    if settings["connection.type"] == "bond":
        settings.setdefault("bond.mode", "balance-rr")
        settings.pop("bond.num_unsol_na", None)  # the kernel's other name for num_grat_arp
    for key, value in settings.items():
        if is_port and key.startswith("ipv"):
            continue  # NetworkManager drops a port's addressing
        if re.fullmatch(r"ipv.\.route\d+", key):
            options = set(settings.get(f"{key}_options", "").split(",")) - {"", "onlink=true"}
            to, *rest = value.split(",")
            key, value = "route", (str(ip_interface(to).network), rest, sorted(options))
        elif "routing-rule" in key:
            words = value.split()
            rule = {"table": "254", **dict(zip(words[::2], words[1::2]))}
            rule.update(
                {end: str(ip_interface(rule[end])) for end in ("from", "to") if end in rule}
            )
            key, value = "rule", sorted(rule.items())
        elif key.endswith("_options"):
            continue
        else:
            value = keyfile_value(key, uuids.get(value, value))
        yield f"{name}.nmconnection {key}={value}"


def keyfile_value(key, value):
    spellings = {
        "ipv6.addr-gen-mode": {"0": "eui64", "1": "stable-privacy"},
        "ethernet.wake-on-lan": {"1": "64"},  # the default, and the magic packet
    }
    value = (
        value.lower() if key.endswith(("phase2-auth", "mac-address")) else value.replace("\\s", " ")
    )
    return spellings.get(key, {}).get(value, value)


def supplicant_facts(text):
    top, *blocks = text.split("network={")
    for line in top.splitlines():
        if line and not line.startswith("#"):
            yield " ".join(sorted(re.split("[= ]", line)))
    for block in blocks:
        settings = dict(line.strip().split("=", 1) for line in block.splitlines() if "=" in line)
        for key in set(TEXT) & set(settings):
            value = settings[key]
            if not value.startswith("hash:"):
                is_quoted = value.endswith('"')
                settings[key] = (
                    value.lstrip("P")[1:-1] if is_quoted else bytes.fromhex(value).decode()
                )
        if settings.get("psk", "").startswith('"'):
            passphrase, ssid = settings.pop("psk")[1:-1], settings["ssid"].encode()
            if "SAE" in settings["key_mgmt"]:
                settings["sae_password"] = passphrase
            if "PSK" in settings["key_mgmt"]:
                settings["psk"] = hashlib.pbkdf2_hmac(
                    "sha1", passphrase.encode(), ssid, 4096, 32
                ).hex()
        settings["freq_list"] = sorted(settings.get("freq_list", "").split())
        yield from (f"{settings.get('ssid')}: {key}={value}" for key, value in settings.items())
