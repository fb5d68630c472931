"""Akamai (Linode). Its network needs only DHCP and router advertisements: the fallback."""

from __future__ import annotations

from tiny_ci.config.values import Config
from tiny_ci.errors import Failure
from tiny_ci.record import Record
from tiny_ci.sources import Lookup, metadata
from tiny_ci.sources.replies import from_base64, from_json, identified
from tiny_ci.sources.service import LINK_LOCAL, Service

URLS = (LINK_LOCAL, "http://[fd00:a9fe:a9fe::1]")
TOP = "/v1"


def read(lookup: Lookup) -> Record:
    service = Service(lookup, "Akamai")
    tops = [url.removesuffix(TOP) + TOP for url in service.urls(*URLS)]

    def sign_in() -> None:
        accept = service.headers.get("Accept", "text/plain")
        service.headers = {"Metadata-Token-Expiry-Seconds": "3600", "Accept": "text/plain"}
        token = service.body(service.find(tops, "PUT", "/token", needed=True), "/token").strip()
        if len(token.split()) > 1:
            raise Failure("the reply to /token is no token")
        service.headers = {"Metadata-Token": token.decode("latin-1"), "Accept": accept}

    def document(path: str) -> Config:
        service.headers["Accept"] = "application/json"
        return Config(from_json(service.required(path), path), lookup.problems)

    sign_in()
    service.renew = sign_in
    found = document("/instance")
    record = identified(Record("Akamai", found["id"].line()))
    record.hostname = found["label"].word().replace("_", "-")  # a label may have `_`
    metadata.fill(record, found)
    record.metadata["local-hostname"] = record.hostname
    with service.part(record, "public_keys"):
        record.public_keys = metadata.public_keys(document("/ssh-keys")["users"]["root"])
    with service.downloading(record):
        service.headers["Accept"] = "text/plain"
        packed = service.user_data(record, "/user-data").decode(errors="replace")
        record.user_data = from_base64(packed, "/user-data")
    lookup.vouch(record, "product_serial")
    return record
