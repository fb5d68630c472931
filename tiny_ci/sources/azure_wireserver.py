"""Azure: the wireserver, which waits to hear how provisioning went and has the certificates."""

from __future__ import annotations

from urllib.parse import urlsplit
from xml.etree import ElementTree

from tiny_ci.errors import Failure
from tiny_ci.sources import Lookup
from tiny_ci.sources.replies import from_base64
from tiny_ci.sources.service import Service

URL = "http://168.63.129.16"
HEADERS = {
    "x-ms-version": "2012-11-30",
    "x-ms-agent-name": "tiny-ci",
    "Content-Type": "text/xml; charset=utf-8",
}
ROLE = "Container/RoleInstanceList/Role"
CIPHERS = ("AES128_CBC", "DES_EDE3_CBC")  # older hosts have only the second
LONGEST_REASON = 512


def _connect(lookup: Lookup) -> tuple[Service, ElementTree.Element]:
    """The service, and its goal state."""
    service = Service(lookup, "Azure")
    service.base = service.settings["wireserver_url"].line(URL).rstrip("/")
    service.headers, service.passing = HEADERS, (404, 410)
    return service, parse(service.required("/machine/?comp=goalstate"), "the goal state")


def report(lookup: Lookup, reason: str) -> None:
    """Ready, or with a reason, failed. Without either, the deployment times out."""
    service, goal = _connect(lookup)
    fields = {
        "GoalStateIncarnation": goal.findtext("Incarnation"),
        "Container/ContainerId": goal.findtext("Container/ContainerId"),
        f"{ROLE}/InstanceId": goal.findtext(f"{ROLE}Instance/InstanceId"),
        f"{ROLE}/Health/State": "NotReady" if reason else "Ready",
    }
    if reason:
        printable = "".join(char if char.isprintable() else "?" for char in reason)
        fields[f"{ROLE}/Health/Details/SubStatus"] = "ProvisioningFailed"
        fields[f"{ROLE}/Health/Details/Description"] = printable[:LONGEST_REASON]
    health = ElementTree.Element("Health")
    for path, text in fields.items():
        if not text:
            raise Failure(f"the goal state gives no {path}")
        element = health
        for tag in path.split("/"):
            child = element.find(tag)
            element = ElementTree.SubElement(element, tag) if child is None else child
        element.text = text
    path = "/machine?comp=health"
    service.body(service.request("POST", path, ElementTree.tostring(health, "utf-8")), path)


def certificates(lookup: Lookup, own: str) -> bytes:
    """The machine's certificates, encrypted to our `own`."""
    service, goal = _connect(lookup)
    url = urlsplit((goal.findtext(f"{ROLE}Instance/Configuration/Certificates") or "").strip())
    if not url.path:
        raise Failure("the goal state has no certificates")
    path = f"{url.path}?{url.query}"  # at the same server, whatever host the URL names
    for cipher in CIPHERS:
        asking = {"x-ms-cipher-name": cipher, "x-ms-guest-agent-public-x509-cert": own}
        service.headers = {**HEADERS, **asking}
        if (reply := service.request("GET", path)).status == 200:
            break
    data = parse(service.body(reply, path), "the certificates").findtext("Data")
    return from_base64(data or "", "the certificates' data")


def parse(raw: bytes, name: str) -> ElementTree.Element:
    try:
        return ElementTree.fromstring(raw)
    except ElementTree.ParseError as error:
        raise Failure(f"{name}:{error.position[0]}: not valid XML") from None
