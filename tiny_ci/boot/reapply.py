"""`tiny_ci: {reapply: true}`: follow a seed that was edited under the same instance id."""

from __future__ import annotations

from tiny_ci import limits, table
from tiny_ci.config.problems import NOTICE
from tiny_ci.engine.context import digest
from tiny_ci.engine.session import Session
from tiny_ci.state import cache

APPLIED = "applied.json"
SCRIPTS = "scripts"
# These do something, rather than state a result.
ACTIONS = {"runcmd", SCRIPTS, "phone_home", "power_state"}


def is_on(session: Session) -> bool:
    own = session.system["config"].get("tiny_ci")
    return bool(own) and session.has_instance and session.settings()["tiny_ci"]["reapply"].flag()


def changed_keys(session: Session) -> set[str]:
    """The keys that differ from when the seed was last applied, less the commands."""
    applied = cache.load(session.host, f"{session.instance}/{APPLIED}")
    if not applied or applied["seed"] == _seed(session) or not _is_readable(session):
        return set()
    before, now = applied["keys"], _keys(session)
    changed = {key for key in {*before, *now} if before.get(key) != now.get(key)}
    first_use = {"phone_home", "power_state"} - before.keys()  # these have not had their turn
    if commands := sorted(changed & ACTIONS - first_use):
        text = f"reapply runs no command, but the seed's {' and '.join(commands)} changed"
        session.report.problem(NOTICE, f"{text}; use `tiny-ci apply` or a new instance id")
    return changed - ACTIONS


def remember(session: Session) -> None:
    """Take the seed as applied, unless the next boot has something of it to try again."""
    ledger, path = session.ledger(), f"{session.instance}/{APPLIED}"
    applied = cache.load(session.host, path)
    retrying = any(
        ledger.will_retry(row.name) and ledger.tries.get(row.name, 0) < limits.BOOTS_TO_TRY
        for row in table.ROWS
    )
    is_new = not applied or (applied["seed"] != _seed(session) and not retrying)
    if is_new and (not applied or _is_readable(session)):
        cache.save(session.host, path, {"seed": _seed(session), "keys": _keys(session)})


def _is_readable(session: Session) -> bool:
    """A slip that makes the whole file unreadable must not count as removing every key."""
    intake = session.intake
    return bool(intake and (any(intake["layers"][:1]) or not intake["problems"]))


def _seed(session: Session) -> str:
    record = session.record
    return digest((record.user_data, record.vendor_data, record.public_keys))


def _keys(session: Session) -> dict[str, str]:
    from tiny_ci.support import user_entries

    default = user_entries.read(session.settings()).default
    owner = default and default.name  # who gets the keys and the password
    host, folder = session.host, f"{session.instance}/scripts"
    scripts = [name for name in host.names(folder) if host.is_file(f"{folder}/{name}")]
    values = {
        **session.config,
        "ssh_authorized_keys": (
            session.config.get("ssh_authorized_keys"),
            session.record.public_keys,
            owner,
        ),
        "password": "password" in session.config and (session.config["password"], owner),
        SCRIPTS: [host.read(f"{folder}/{name}") for name in scripts if name != "runcmd"],
    }
    return {key: digest(value) for key, value in values.items()}
