"""Writing apt's settings, keys and sources."""

from __future__ import annotations

import os
import re
from functools import cached_property, partial

from tiny_ci.config import template
from tiny_ci.engine.context import Context
from tiny_ci.errors import ConfigError, Failure
from tiny_ci.host import distro
from tiny_ci.host.packages import package_db
from tiny_ci.support import provision, secret_files
from tiny_ci.support.apt import apt_keys, apt_mirrors
from tiny_ci.support.apt.apt_settings import LISTS, Key, Settings, Source

PROXY_FILE = "/etc/apt/apt.conf.d/90cloud-init-aptproxy"
CONF_FILE = "/etc/apt/apt.conf.d/94cloud-init-config"
MAIN_LIST = "/etc/apt/sources.list"
TRUSTED_KEYS, NAMED_KEYS = "/etc/apt/trusted.gpg.d", "/etc/apt/cloud-init.gpg.d"
WORDS_FOR_NO = ("no", "false", "off", "without", "disable", "0")  # apt's


def configure(settings: Settings, context: Context, must_refresh: bool) -> None:
    host, apt = context.host, Apt(settings, context)
    proxies = "".join(f'Acquire::{key}::Proxy "{url}";\n' for key, url in settings.proxies.items())
    for path, text in ((PROXY_FILE, proxies), (CONF_FILE, settings.conf)):
        context.attempt(path, _set_file, (path, text))
    if settings.debconf:
        provision.attempt(context, "debconf_selections", apt.preseed, settings.debconf)
    with host.watching() as changes:
        if settings.changes_main:
            provision.attempt(context, "sources_list", apt.write_main, settings.main)
        for file, sources in settings.sources.items():
            provision.attempt(
                context, os.path.basename(file), partial(apt.add, file, sources), sources
            )
    # The user's commands expect to find the new packages without an update of their own.
    if changes or (must_refresh and host.live and context.mode.resumes):
        try:
            provision.manager(context).refresh()
        except Failure as failure:
            context.warn(f"the package lists could not be refreshed: {failure}")


def _set_file(file: tuple[str, str], context: Context) -> None:
    path, text = file
    if text:
        secret_files.write_settings(context, path, text)
    elif context.mode.prunes:
        context.host.remove(path)


class Apt:
    def __init__(self, settings: Settings, context: Context) -> None:
        self.settings, self.context, self.host = settings, context, context.host
        self.main_stanzas = f"{LISTS}/{distro.archive(context.host, context.distro)}.sources"

    @cached_property
    def arch(self) -> str:
        return apt_mirrors.architecture(self.context)

    @cached_property
    def variables(self) -> dict[str, str]:
        chosen = apt_mirrors.choose(self.settings.main, self.arch)
        return apt_mirrors.variables(chosen, self.arch, self.context)

    def preseed(self) -> None:
        answers = package_db.debconf_answers(self.host)
        lines = self.settings.debconf
        fields = ([*line.split(None, 3), ""] for line in lines)
        wanted = {field[1]: field[3] for field in fields if field[2] != "seen"}
        if not wanted or any(answers.get(name) != value for name, value in wanted.items()):
            self.host.disk.recorder.keep(
                self.host.resolve(package_db.DEBCONF_PASSWORDS), stays=True
            )
            self.host.run(["debconf-set-selections"], "".join(f"{line}\n" for line in lines))

    def write_main(self) -> None:
        host, main, stanzas = self.host, self.settings.main, self.main_stanzas
        off = {self._fill(apt_mirrors.suite_template(word)) for word in main.disabled}
        chosen = apt_mirrors.choose(main, self.arch)
        signers = {}
        for kind, mirror in chosen.items():
            if mirror.key:
                signers[kind] = f"{TRUSTED_KEYS}/{kind}.gpg"
                self._write_keys(signers[kind], [mirror.key])
        if not main.text and not any(mirror.names_a_place for mirror in chosen.values()):
            for path in filter(host.is_file, (MAIN_LIST, stanzas)):
                host.write(path, apt_mirrors.disable(host.text(path), off))
            return
        text = _checked(self._fill(main.text or apt_mirrors.layout(self.context, signers)))
        path, other = (stanzas, MAIN_LIST) if apt_mirrors.is_deb822(text) else (MAIN_LIST, stanzas)
        secret_files.write_settings(self.context, path, apt_mirrors.disable(text, off), ours=False)
        if any(line.strip()[:1] not in ("", "#") for line in host.text(other).splitlines()):
            host.write(other, f"# The sources are in {path}.\n")

    def add(self, file: str, sources: list[Source]) -> None:
        """The keys come first: a source without its key makes every refresh fail."""
        name = os.path.basename(file)
        keys: dict[str, list[Key]] = {}
        texts = []
        for source in sources:
            is_named = re.search(r"\$\{?KEY_FILE|\{\{ *KEY_FILE", source.text)
            if is_named and not any(each.key for each in sources):
                raise ConfigError("the source names $KEY_FILE", "give it a key or a keyid")
            key_file = f"{NAMED_KEYS if is_named else TRUSTED_KEYS}/{name}.gpg"
            if source.key:
                keys.setdefault(key_file, []).append(source.key)
            if source.text and not source.is_shorthand:
                texts.append(_checked(self._fill(source.text, KEY_FILE=key_file)))
        for key_file, wanted in keys.items():
            self._write_keys(key_file, wanted)
        self._write_sources(file, texts, all(source.append for source in sources))
        for source in sources:
            if source.is_shorthand:
                self._add_shorthand(self._fill(source.text))

    def _write_sources(self, file: str, texts: list[str], append: bool) -> None:
        if stanzas := [text for text in texts if apt_mirrors.is_deb822(text)]:
            path, whole = f"{file}.sources", "\n".join(stanzas)
            if append and path == self.main_stanzas and self.host.text(path) != whole:
                path = f"{file}-cloud-init.sources"
            secret_files.write_settings(self.context, path, whole)
        if new := [line for text in texts if text not in stanzas for line in text.splitlines()]:
            self._write_lines(f"{file}.list", new, append)

    def _write_lines(self, path: str, new: list[str], append: bool) -> None:
        lines = self.host.text(path).splitlines() if append else []
        is_ours = {*lines} <= {*new}
        for line in new:
            if line.split() not in (old.split() for old in lines):
                lines.append(line)
        with secret_files.holding_lines(self.context, path, filter(secret_files.has_password, new)):
            secret_files.write_settings(self.context, path, "\n".join([*lines, ""]), is_ours)

    def _write_keys(self, path: str, keys: list[Key]) -> None:
        found = []
        for key in keys:
            if key.text:
                found.append(apt_keys.dearmour(key.text))
                if not found[-1]:
                    hint = "paste the whole PGP PUBLIC KEY BLOCK after `key: |`"
                    raise ConfigError("key is not an OpenPGP public key", hint)
            elif known := apt_keys.select(self.host.read(path) or b"", key.keyid):
                found.append(known)
            elif self.host.live:
                found.append(apt_keys.fetch(self.host, key.keyserver, key.keyid))
            else:
                self.host.require_running()
                self.host.changed("key", key.keyid, "would fetch")
        self.host.write(path, b"".join(dict.fromkeys(found)), 0o644)

    def _add_shorthand(self, source: str) -> None:
        host = self.host
        if source.startswith("ppa:"):
            archive = source[4:] if "/" in source else f"{source[4:]}/ppa"
            line = rf"^[^#\n]*ppa\.launchpad(content)?\.net/{re.escape(archive)}/"
            files = (name for name in host.names(LISTS) if name.endswith((".list", ".sources")))
            if any(re.search(line, host.text(f"{LISTS}/{name}"), re.MULTILINE) for name in files):
                return
        if not host.which("add-apt-repository"):
            provision.manager(self.context).install(["software-properties-common"])
        host.run(["add-apt-repository", "--yes", "--no-update", "--", source])

    def _fill(self, text: str, **more: str) -> str:
        if "$" not in text and "{" not in text:
            return text
        if re.search(r"\$\{?RELEASE", text) and "RELEASE" not in self.variables:
            raise ConfigError("os-release has no VERSION_CODENAME", "name the suite in the source")
        return template.fill(text, {**self.variables, **more}, "apt")


def _checked(text: str) -> str:
    """One line that apt cannot read stops it for every repository."""
    if re.search(r"\$\((?!ARCH\))|`", re.sub(r"(?m)^\s*#.*", "", text)):
        raise ConfigError("no shell reads a source", "write $RELEASE for the codename")
    (_check_stanzas if apt_mirrors.is_deb822(text) else _check_lines)(text)
    return text.rstrip("\n") + "\n"


def _check_lines(text: str) -> None:
    for number, line in enumerate(text.splitlines(), 1):
        entry = line.partition("#")[0].strip()
        found = apt_mirrors.ONE_LINE.match(entry)
        if entry and not (found and found[1].endswith("/") == (found.end() == len(entry))):
            raise ConfigError(f"line {number} is no source", "write: deb URI SUITE COMPONENT")


def _check_stanzas(text: str) -> None:
    for stanza in re.sub(r"(?m)^#.*\n?|\r", "", text).lower().split("\n\n"):
        found = re.findall(r"(?m)^([\w-]+)[ \t]*:(.*(?:\n[ \t].*)*)", stanza)
        fields = {name: value.strip() for name, value in found}
        is_flat = fields.get("suites", "").endswith("/")
        needed = ("Types", "URIs", "Suites") + (() if is_flat else ("Components",))
        missing = [name for name in needed if not fields.get(name.lower())]
        if fields and missing and fields.get("enabled") not in WORDS_FOR_NO:
            raise ConfigError(f"a stanza has no {missing[0]}", "add that line")
