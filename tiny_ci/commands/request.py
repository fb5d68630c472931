"""What `plan` and `apply` are asked for, and the config that each module sees of it."""

from __future__ import annotations

from typing import Any, NamedTuple

from tiny_ci import sources, table
from tiny_ci.boot import identity
from tiny_ci.config import layers
from tiny_ci.config.problems import NOTICE, WARNING, Problems
from tiny_ci.config.stack import stack
from tiny_ci.config.values import Config
from tiny_ci.engine.session import Session
from tiny_ci.errors import Failure, Skip, describe
from tiny_ci.host.accounts import user_db
from tiny_ci.modules import set_passwords
from tiny_ci.record import Record
from tiny_ci.support import user_entries
from tiny_ci.userdata import includes, reading
from tiny_ci.userdata.expand import Expander

Layer = dict[str, Any]

# These say how a module works, not what it is to do, so they hold for a file that omits them.
MANNERS = (
    "hostname fqdn preserve_hostname prefer_fqdn_over_hostname create_hostname_file disable_root "
    "disable_root_opts mount_default_fields manage_resolv_conf yum_repo_dir locale_configfile "
    "rsyslog_dir rsyslog_filename apt_preserve_sources_list add_apt_repo_match authkey_hash"
)
# So do these, and those that share one written file, from which they would otherwise be dropped.
INNER_MANNERS = {
    "chpasswd": "expire",
    "apt": "preserve_sources_list",
    "ntp": "servers pools peers allow ntp_client config",
    "rsyslog": "remotes config_dir config_filename",
    "resolv_conf": "nameservers searchdomains domain options sortlist",
}
CREDENTIALS = ("passwd", "plain_text_passwd", "hashed_passwd", "ssh_authorized_keys")


class Script(NamedTuple):
    name: str
    raw: bytes
    is_vendors: bool = False


class Request(NamedTuple):
    keys: set[str]  # which wake the modules
    scripts: list[Script]
    own: Layer | None  # a file's config; None for the datasource's
    stored: Layer  # the instance's config without that file


def of_file(session: Session, name: str, raw: bytes) -> Request:
    stored, given = session.config, _parts(session, name, raw, needs_marker=False)
    session.given.append(given)
    session.use(session.intake)
    own = stack(*given["layers"])
    return Request(set(own), [Script(*each) for each in given["scripts"]], own, stored)


def of_datasource(session: Session) -> Request:
    """What the datasource says now, for the instance that the machine already is."""
    record = _read_again(session)
    if record.user_data is None:
        raise Failure("the user-data could not be downloaded", "try again, or give a FILE")
    if session.known and record.instance_id != session.known.instance_id:
        text = f"the datasource names a new instance, {record.instance_id}; only a boot becomes it"
        session.report.problem(NOTICE, text)
        record.instance_id = session.known.instance_id
    session.record = record
    session.use(None)
    if session.settings()["allow_userdata"].flag(True):
        _lay_under(session, _parts(session, "user-data", record.user_data, needs_marker=True))
    elif record.user_data:
        session.report.problem(NOTICE, "user-data: ignored, because allow_userdata is false")
    settings = session.settings()  # a vendor cannot switch itself on
    for name, blobs in (("vendor-data2", record.vendor_data2), ("vendor-data", record.vendor_data)):
        switches = settings[name.replace("-", "_")]
        if switches["enabled"].flag(True):
            _lay_under(session, _vendors_parts(session, name, blobs, switches))
    from_record = {"hostname": record.hostname, "ssh_authorized_keys": record.public_keys}
    keys = {*session.config, *(key for key, value in from_record.items() if value)}
    scripts = [Script(*each) for one in session.given for each in one["scripts"]]
    return Request(keys, scripts, None, {})


def _lay_under(session: Session, given: dict[str, Any]) -> None:
    session.given.append(given)
    session.use(None)


def _parts(session: Session, name: str, raw: bytes, needs_marker: bool) -> dict[str, Any]:
    record = session.record
    expander = _expander(session, record if session.has_instance or needs_marker else None)
    expander.launch_index = record.launch_index
    return reading.read_with(expander, name, raw, needs_marker)


def _vendors_parts(
    session: Session, name: str, blobs: list[bytes], switches: Config
) -> dict[str, Any]:
    expander, disabled = _expander(session, session.record), switches["disabled_handlers"].words()
    parts = [
        part
        for part in expander.expand(name, list(filter(None, blobs)))
        if part.kind not in disabled
    ]
    given = reading.fold(expander, parts, unmarked=WARNING)
    return {**given, "scripts": [(*each, True) for each in given["scripts"]]}


def _expander(session: Session, record: Record | None) -> Expander:
    """A plan downloads what is included too, or it could not tell what `apply` does."""
    host = session.host

    def fetch(url: str, once: bool) -> bytes:
        """`#include-once` may answer only once: the boot's copy serves, and a plan asks none."""
        kept = host.read(includes.cache_path(session.instance, url)) if once else None
        get = includes.get_if_local if once and host.dry else includes.get
        return get(host, url) if kept is None else kept

    return Expander(fetch, lambda: layers.variables(host, record, session.system["config"]))


def _read_again(session: Session) -> Record:
    lookup = identity.lookup(session, online=True)
    is_known = session.known is not None and session.known.source != "None"
    reason = "no datasource was found"
    for name, found, _ in sources.detect(lookup):
        if not found or (name == "None" and (is_known or not lookup.settings(name).given)):
            continue
        try:
            record: Record | None = sources.source(name).read(lookup)
        except (Failure, Skip, OSError) as error:
            record, reason = None, f"datasource {name}: {describe(error)}"
        if record:
            session.tell(lookup.problems)
            return record
    raise Failure(reason, "give a FILE to use instead")


def config_for(session: Session, request: Request, row: table.Row) -> Layer:
    """The file, over as much of the instance's config as tells `row` nothing more to do."""
    own, stored = request.own, request.stored
    if own is None:
        whole = session.config
        return _sparing_passwords(session, whole, whole) if row.name == "users_groups" else whole
    left_out = set(row.keys) - set(MANNERS.split())
    if "hostname" in own or "fqdn" in own:
        left_out.update(("hostname", "fqdn"))
    below = {key: value for key, value in stored.items() if key not in left_out}
    for key in INNER_MANNERS.keys() & row.keys & (own.keys() | {"chpasswd", "apt"}):
        settings = _read(stored)[key]
        inner = {name: settings[name] for name in INNER_MANNERS[key].split()}
        if kept := {name: value.value for name, value in inner.items() if value.given}:
            below[key] = kept
    image = session.system["config"]
    from_image = {key: image[key] for key in own if key in image and key != "chpasswd"}
    config = stack(own, _default_user(session, request, row), below, from_image)
    if row.name == "ssh":
        config.setdefault("allow_public_ssh_keys", False)  # the datasource's are not in the file
    elif row.name == "users_groups":
        config = _sparing_passwords(session, own, config)
    elif row.name == "ca_certs" and _read(own)["ca_certs"].is_mapping:
        trusted = (_read(layer)["ca_certs"]["trusted"].items() for layer in (stored, own))
        texts = dict.fromkeys(item.text() for items in trusted for item in items)
        config["ca_certs"] = {**config["ca_certs"], "trusted": list(texts)}
    return config


def _sparing_passwords(session: Session, own: Layer, config: Layer) -> Layer:
    rest = {key: value for key, value in config.items() if key != "password"}
    return {**rest, "chpasswd": _passwords_to_leave(session, own, rest)}


def _read(config: Layer) -> Config:
    return Config(config, Problems())


def _default_user(session: Session, request: Request, row: table.Row) -> Layer:
    """`default` in a file means the account that this instance was given."""
    default = user_entries.read(_read(request.stored)).default
    if not default or not session.has_instance:
        return {}
    typed = request.stored.get("user")
    described = {
        key: value
        for key, value in (typed.items() if isinstance(typed, dict) else ())
        if key.replace("-", "_") not in CREDENTIALS
    }
    layer: Layer = {"system_info": {"default_user": {**described, "name": default.name}}}
    return layer if "users" in row.keys else {**layer, "user": default.name}


def _passwords_to_leave(session: Session, own: Layer, config: Layer) -> Layer:
    """users_groups leaves the password of anyone whom `chpasswd` names, so this names them.

    They are those whom the file gives to set_passwords, and existing accounts of whose password
    it says nothing: `lock_passwd`'s default is for new ones.
    """
    settings = _read(config)
    accounts = user_entries.read(settings)
    entries = [(entry["name"].text(), entry) for entry in settings["users"].items()]
    entries += settings["users"].pairs() if settings["users"].is_mapping else []
    entries.append(("", settings["user"]))
    default = accounts.default.name if accounts.default else ""
    spoken = {name or default for name, entry in entries if "lock_passwd" in entry}
    given: Layer = {key: own[key] for key in ("password", "chpasswd") if key in own}
    names = set_passwords.names(_read({**config, "chpasswd": None, **given}))
    for user in accounts.users:
        is_silent = user.name not in spoken and (not user.password or user.is_default)
        has_own = user.is_default and any(key in settings["user"] for key in CREDENTIALS[:3])
        if is_silent and not has_own and user_db.find(session.host, user.name):
            names.add(user.name)
    return {"users": [{"name": name, "type": set_passwords.RANDOM} for name in sorted(names)]}
