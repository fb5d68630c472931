"""Giving back the image's accounts entry by entry, so that those which packages added stay."""

from __future__ import annotations

import stat
from contextlib import suppress
from functools import partial
from typing import Optional

from tiny_ci.boot.undo.files import Undoing
from tiny_ci.boot.undo.records import Records
from tiny_ci.host.accounts import account_files, user_db
from tiny_ci.host.accounts.account_files import Rows
from tiny_ci.host.accounts.user_db import GROUP, GSHADOW, PASSWD
from tiny_ci.host.fs.tree import is_within
from tiny_ci.state import codec
from tiny_ci.state.originals import ACCOUNT_FILES, ACCOUNTS, HOME, PATH, is_persons

Homes = dict[str, Optional[bool]]  # whether each was off the root filesystem, if that is known
# Each of these folders holds a file with the account's name.
SPOOLS = (
    "/var/mail", "/var/spool/mail", "/var/spool/cron", "/var/spool/cron/crontabs",
    "/var/spool/cron/tabs", "/etc/crontabs", "/var/lib/systemd/linger",
    "/var/lib/AccountsService/users", "/var/lib/sudo/lectured", "/run/sudo/ts",
)  # fmt: skip


class Accounts:
    def __init__(self, undoing: Undoing, found: Records, inherited: set[str]) -> None:
        """`inherited` are the accounts that cloud-init or an older release made."""
        self.undoing, self.host, self.found = undoing, undoing.host, found
        saved = found.get(ACCOUNTS, {}).get("")
        self.texts: dict[str, str] = (saved and codec.loads(self.host.text(saved.original))) or {}
        self.inherited, self.made = inherited, {*found.get("user", ()), *inherited} - {"root"}
        self.now = user_db.accounts(self.host)
        self.image = {row[0]: row for row in self._rows(PASSWD) if row[0] not in self.made}
        uids = {name: row[2] for name, row in self.image.items() if row[2:] and row[2].isdigit()}
        self.people = {name for name, uid in uids.items() if is_persons(int(uid))}
        self.renamed = self._renamed(PASSWD, self.made)

    def moved_homes(self) -> dict[str, str]:
        """The image's place for each home that has left it."""
        rows = ((each, self.image.get(self.renamed.get(each.name, each.name))) for each in self.now)
        homes = {each.home: row[5] for each, row in rows if row and row[0] in self.people}
        stat_of = self.host.disk.stat
        return {new: old for new, old in homes.items() if stat_of(new) and not stat_of(old)}

    def own_homes(self) -> Homes:
        """The homes that were made for the accounts that go."""
        undoing, host, paths = self.undoing, self.host, self.found.get(PATH, {})
        homes = self.found.get(HOME, {})
        new: Homes = {p: paths[p].was_away for p in homes if p in paths and not paths[p].mode}
        for account in (each for each in self.now if each.name in self.made):
            with suppress(OSError):
                home, info = host.find(account.home)
                is_usual = account.name in self.inherited and home.endswith(f"/{account.name}")
                is_from_other_root = home in homes and homes[home].value
                if info and info.st_uid == account.uid and (is_usual or is_from_other_root):
                    new.setdefault(home, None)
                elif info and home not in new and is_persons(account.uid):
                    undoing.kept[home] = f"it was there before user {account.name}"
        return new

    def unshared(self, homes: Homes) -> Homes:
        shared = {home: name for home in sorted(homes) if (name := self._living_in(home))}
        self.undoing.kept.update({h: f"user {name} lives there too" for h, name in shared.items()})
        return {home: was_away for home, was_away in homes.items() if home not in shared}

    def remove_homes(self, homes: Homes) -> None:
        undoing = self.undoing
        for home, was_away in sorted(homes.items()):
            undoing.remove_if_allowed(home, was_away)
        for name in sorted({*self.made, *self.renamed}):
            for folder in SPOOLS:
                undoing.attempt(self._remove_spool, f"{folder}/{name}")

    def clear_lent_homes(self) -> None:
        """The placeholder account's home was the owner's, and keeps only the image's files."""
        undoing, known = self.undoing, self.found.get("in lent home", {})
        todo = [home for home in self.found.get("lent home", ()) if undoing.may_touch(home)]
        while todo:
            real, info = self.host.find(folder := todo.pop(), follow=False)
            if not (info and stat.S_ISDIR(info.st_mode) and real == folder):
                continue
            for path in (f"{folder}/{name}" for name in self.host.names(folder)):
                if path not in known:
                    undoing.attempt(undoing.remove_tree, path)
                elif path not in undoing.mounted:
                    todo.append(path)

    def give_back(self, has_packages: bool) -> None:
        host, users = self.host, {*self.made, *self.renamed}
        if not (self.texts or self.made):
            return
        in_image = {row[0] for row in self._rows(GROUP)}
        # A package that finds its group there does not make it, and needs it to stay.
        named = () if has_packages else self.found.get("group", ())
        groups = {*named, *(self.made - in_image), *self.inherited}
        needed = {str(a.gid) for a in self.now if a.name not in users and a.name not in self.image}
        needed |= {row[3] for row in self.image.values() if row[3:]}
        groups -= {user_db.group_name(host, gid) for gid in needed}
        groups |= self._renamed(GROUP, groups).keys()
        before = self._states()
        for path in filter(host.exists, ACCOUNT_FILES):
            gone = groups if path in (GROUP, GSHADOW) else users
            account_files.edit(host, path, partial(self._as_in_image, path, gone))
            with host.unreported():  # the tools' backups hold hashes too
                if self.texts and f"{path}-" not in self.texts:
                    host.remove(f"{path}-")
                elif host.exists(f"{path}-"):
                    saved = None if self.inherited else self.texts.get(f"{path}-")
                    host.write(f"{path}-", host.text(path) if saved is None else saved)
        after = self._states()
        for name in {**before, **after}:
            if before.get(name) != after.get(name):
                host.changed("account", name, "restored" if name in after else "removed")

    def _as_in_image(self, path: str, gone: set[str], rows: Rows) -> Rows:
        image, result = self._rows(path), []
        present = (row[0] for row in rows)
        for name in dict.fromkeys([*present, *(r[0] for r in image if r[0] in self.people)]):
            now, then = ([row for row in each if row[0] == name] for each in (rows, image))
            if name not in gone and path in (GROUP, GSHADOW):
                result += [self._group(now, then)]
            elif name not in gone:
                result += then if name in self.image else now
        order = {row[0]: number for number, row in enumerate(image)}
        # A renamed account goes back to its place.
        return sorted(result, key=lambda r: order.get(r[0], len(image))) if self.renamed else result

    def _group(self, now: Rows, then: Rows) -> list[str]:
        row, going = (then or now)[0], {*self.made, *self.renamed}
        if len(row) < 4:
            return row
        settled = self.image.keys() if then else self.people
        added = [name for each in now for name in each[-1].split(",") if name not in settled]
        members = dict.fromkeys([*(row[-1].split(",") if then else ()), *added])
        return [*row[:-1], ",".join(name for name in members if name and name not in going)]

    def _rows(self, path: str) -> Rows:
        return [line.split(":") for line in self.texts.get(path, "").split("\n") if line]

    def _renamed(self, path: str, made: set[str]) -> dict[str, str]:
        """The image's name for each entry that has its id under another name."""
        now, then = user_db.rows(self.host, path), self._rows(path)
        names, known = {row[0] for row in now}, made | {row[0] for row in then}
        lost = {r[2]: r[0] for r in then if r[2:] and r[0] in self.people - names}
        return {r[0]: lost[r[2]] for r in now if r[0] not in known and r[2:] and r[2] in lost}

    def _states(self) -> dict[str, object]:
        host, groups = self.host, user_db.rows(self.host, GROUP)
        states: dict[str, object] = {}
        for account in user_db.accounts(host):
            own = [row[0] for row in groups if account.name in row[-1].split(",")]
            states[f"user {account.name}"] = account, own, user_db.password_row(host, account.name)
        return {**states, **{f"group {row[0]}": True for row in groups}}

    def _living_in(self, home: str) -> str:
        staying = (account for account in self.now if account.name not in self.made)
        return next((account.name for account in staying if is_within(account.home, home)), "")

    def _remove_spool(self, path: str) -> None:
        real, info = self.host.find(path, follow=False)
        if info and not stat.S_ISDIR(info.st_mode) and self.undoing.may_touch(real):
            self.host.remove(real)
