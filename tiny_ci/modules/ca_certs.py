"""ca_certs: choose the certificate authorities that the system trusts."""

from __future__ import annotations

import binascii
import re
from typing import NamedTuple

from tiny_ci.config.problems import Problems
from tiny_ci.config.stack import Layer, stack
from tiny_ci.config.values import Config
from tiny_ci.engine.context import Context
from tiny_ci.errors import ConfigError, Failure
from tiny_ci.host import Host
from tiny_ci.state.ledger import digest

PREFIX = "cloud-init-ca-cert"
BEGIN, END = "-----BEGIN CERTIFICATE-----", "-----END CERTIFICATE-----"
BLOCK = re.compile(f"{BEGIN}(.*?){END}", re.DOTALL)
SELECTION, BUNDLE = "/etc/ca-certificates.conf", "/etc/ssl/certs/ca-certificates.crt"
NO_NEW_DEFAULTS = "ca-certificates ca-certificates/trust_new_crts select no\n"


class Store(NamedTuple):
    anchors: str
    tool: str
    defaults: str = ""  # the folder of the distro's own; Debian lists them in SELECTION instead


DEBIAN = Store("/usr/local/share/ca-certificates", "update-ca-certificates")
STORES = {
    "redhat": Store(
        "/usr/share/pki/ca-trust-source/anchors",
        "update-ca-trust",
        "/usr/share/pki/ca-trust-source",
    ),
    "suse": Store("/usr/share/pki/trust/anchors", "update-ca-certificates", "/usr/share/pki/trust"),
    "arch": Store(
        "/etc/ca-certificates/trust-source/anchors",
        "update-ca-trust",
        "/usr/share/ca-certificates/trust-source",
    ),
}


class Settings(NamedTuple):
    trusted: list[str]
    remove_defaults: bool


def parse(config: Config, problems: Problems) -> Settings | None:
    given = config["ca_certs"].only("trusted", "remove_defaults")
    trusted = [item.text() for item in given["trusted"].items() if item.given]
    remove_defaults = given["remove_defaults"].flag()
    return Settings(trusted, remove_defaults) if given.is_mapping else None


def merge(given: Layer, stored: Layer) -> Layer:
    """The given certificates are added to the stored ones."""
    old, new = (Config(layer, Problems())["ca_certs"] for layer in (stored, given))
    if not new.is_mapping:
        return given
    texts = (item.text() for each in (old, new) for item in each["trusted"].items())
    return stack({"ca_certs": {"trusted": list(dict.fromkeys(texts))}}, given)


def run(settings: Settings, context: Context) -> None:
    host, store = context.host, STORES.get(context.family, DEBIAN)
    wanted = _files(settings.trusted, store, context)
    earlier = [f"{store.anchors}/{name}" for name in host.names(store.anchors, PREFIX)]
    if not (wanted or earlier or settings.remove_defaults):
        return
    has_tool = store is not DEBIAN or host.which(store.tool)
    if not has_tool:
        _edit_bundle(host, [host.text(path) for path in earlier], list(wanted.values()))
    changes = [host.write(path, text, 0o644) for path, text in wanted.items()]
    changes += [host.remove(path) for path in earlier if path not in wanted]
    if settings.remove_defaults:
        if not has_tool:
            raise Failure(f"remove_defaults needs {store.tool}", "add it to the image")
        changes.append(_remove_defaults(host, store))
    # The note shows an update that failed, or that a power cut or --root left out.
    mark = digest(settings)
    if has_tool and (any(changes) or context.recall("ca certs") != mark):
        if settings.remove_defaults and host.which("debconf-set-selections"):
            host.run(["debconf-set-selections"], NO_NEW_DEFAULTS)
        # Debian's tool does not notice new content under an old name.
        fresh = ["--fresh"] if store is DEBIAN else []
        host.disk.recorder.note("rebuild", store.tool, fresh)
        if host.run([store.tool, *fresh] if earlier else [store.tool]):
            context.remember("ca certs", "", mark)


def _files(trusted: list[str], store: Store, context: Context) -> dict[str, str]:
    """One damaged block would make OpenSSL refuse the whole bundle, so none gets in."""
    files = {}
    for index, text in enumerate(trusted):
        blocks = [_pem(body) for body in BLOCK.findall(text)]
        if blocks and all(blocks):
            files[f"{store.anchors}/{PREFIX}-{index + 1}.crt"] = "".join(blocks)
        else:
            hint = "paste it whole, from its BEGIN CERTIFICATE line to its END line"
            context.fail(f"trusted[{index}]", ConfigError("is no PEM certificate", hint))
    return files


def _pem(body: str) -> str:
    """The block in its usual form; empty unless it is one whole DER sequence."""
    try:
        der = binascii.a2b_base64(body.replace("\\n", ""))
    except ValueError:
        return ""
    start = 2 + (der[1] & 0x7F) if der[:2] in (b"\x30\x81", b"\x30\x82") else 0
    if not start or len(der) != start + int.from_bytes(der[2:start], "big"):
        return ""
    lines = (binascii.b2a_base64(der[at : at + 48]).decode() for at in range(0, len(der), 48))
    return f"{BEGIN}\n{''.join(lines)}{END}\n"


def _edit_bundle(host: Host, earlier: list[str], wanted: list[str]) -> None:
    """For an image that has the bundle, but not the tool that builds it."""
    bundle = host.text(BUNDLE)
    for text in {*earlier} - {*wanted}:
        bundle = bundle.replace(text, "")
    if bundle and not bundle.endswith("\n"):
        bundle += "\n"
    host.write(BUNDLE, bundle + "".join(text for text in wanted if text not in bundle))


def _remove_defaults(host: Host, store: Store) -> bool:
    if store is DEBIAN:
        return host.write(SELECTION, re.sub(r"(?m)^(?=[^#!\s])", "!", host.text(SELECTION)))
    paths = [f"{store.defaults}/{name}" for name in host.names(store.defaults)]
    removed = [host.remove(path) for path in paths if path.endswith((".p11-kit", ".pem", ".crt"))]
    return any(removed)
