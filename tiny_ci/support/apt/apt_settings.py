"""Reading the `apt` key, and the top-level keys that came before it."""

from __future__ import annotations

import re
from typing import NamedTuple

from tiny_ci.config.values import Config

LISTS = "/etc/apt/sources.list.d"
KEY_KEYS = ("key", "keyid", "keyserver")
OLD_SPELLINGS = {
    "sources": "apt_sources",
    "proxy": "apt_proxy",
    "http_proxy": "apt_http_proxy",
    "https_proxy": "apt_https_proxy",
    "ftp_proxy": "apt_ftp_proxy",
    "preserve_sources_list": "apt_preserve_sources_list",
    "sources_list": "apt_custom_sources_list",
    "add_apt_repo_match": "add_apt_repo_match",
}
OLD_MIRROR = ("apt_mirror", "apt_mirror_search", "apt_mirror_search_dns")
NEWER_KEYS = ("primary", "security", "disable_suites", "conf", "debconf_selections")


class Key(NamedTuple):
    text: str = ""
    keyid: str = ""
    keyserver: str = ""


class Mirror(NamedTuple):
    arches: list[str]
    uri: str
    search: list[str]
    search_dns: bool
    key: Key | None = None

    @property
    def names_a_place(self) -> bool:
        return bool(self.uri or self.search or self.search_dns)


class Source(NamedTuple):
    text: str
    is_shorthand: bool
    key: Key | None
    append: bool


class Main(NamedTuple):
    """The distro's own repositories."""

    mirrors: dict[str, list[Mirror]]  # primary and security
    text: str
    disabled: list[str]


class Settings(NamedTuple):
    main: Main
    changes_main: bool
    proxies: dict[str, str]
    conf: str
    debconf: list[str]
    sources: dict[str, list[Source]]  # by file, less its extension


def parse(config: Config) -> Settings | None:
    apt = config["apt"].only(*OLD_SPELLINGS, *NEWER_KEYS)
    given = {key: _either(apt[key], config[old]) for key, old in OLD_SPELLINGS.items()}
    primary, security, old = apt["primary"], apt["security"], [config[key] for key in OLD_MIRROR]
    mirrors = {"primary": _mirrors(primary) or _old_mirror(old), "security": _mirrors(security)}
    main = Main(mirrors, given["sources_list"].text(), apt["disable_suites"].words())
    changes_main = bool(any(mirrors.values()) or main.text or main.disabled)
    if given["preserve_sources_list"].flag() and changes_main:
        message = "is true, so mirrors, sources_list and disable_suites leave the sources alone"
        config.problems.notice(given["preserve_sources_list"], message)
        changes_main = False
    # Else a mistyped mirror would give way to the distro's public one.
    read = (primary, security, *old, given["sources_list"], given["preserve_sources_list"])
    proxies = {scheme: _url(given[f"{scheme}_proxy"]) for scheme in ("http", "https", "ftp")}
    proxies["http"] = proxies["http"] or _url(given["proxy"])
    settings = Settings(
        main,
        changes_main and all(value.ok for value in read),
        {scheme: url for scheme, url in proxies.items() if url},
        apt["conf"].text(),
        _debconf(apt["debconf_selections"]),
        _sources(given["sources"], _pattern(given["add_apt_repo_match"])),
    )
    return settings if any(settings[1:]) else None


def _either(new: Config, old: Config) -> Config:
    if old.given:
        overruled = ", which is set and wins" if new.given else ""
        old.problems.notice(old, f"is an old spelling of apt.{new.key}{overruled}")
    return new if new.given else old


def _url(value: Config) -> str:
    url = value.word()
    if '"' in url:
        value.problems.error(value, "must be a URL; write a quote as %22")
    return url if value.ok else ""


def _pattern(value: Config) -> str:
    default = r"^[\w-]+:\w"
    try:
        return re.compile(value.line(default)).pattern
    except re.error:
        value.problems.error(value, "must be a regular expression")
        return default


def _key(entry: Config) -> Key | None:
    keyid = "".join(entry["keyid"].line().upper().split()).removeprefix("0X")
    key = Key(entry["key"].text(), keyid, entry["keyserver"].word())
    return key if key.text or key.keyid else None


def _mirrors(given: Config) -> list[Mirror]:
    mirrors = []
    for entry in given.items():
        entry.only("arches", "uri", "search", "search_dns", *KEY_KEYS)
        arches, search = entry["arches"].words() or ["default"], entry["search"].words()
        uri, search_dns, key = entry["uri"].word(), entry["search_dns"].flag(), _key(entry)
        if entry.ok:
            mirrors.append(Mirror(arches, uri, search, search_dns, key))
    return mirrors


def _old_mirror(old: list[Config]) -> list[Mirror]:
    uri, search, dns = old
    for value in old:
        if value.given:
            value.problems.notice(value, "is an old spelling; use apt.primary")
    mirror = Mirror(["default"], uri.word(), search.words(), dns.flag())
    return [mirror] if mirror.names_a_place else []


def _debconf(given: Config) -> list[str]:
    sets = dict(given.pairs()) if given.is_mapping else {"": given}
    selections = []
    for _, item in sorted(sets.items()):
        lines = (line.strip() for line in item.text().replace("\\\n", "").splitlines())
        for line in (line for line in lines if line and not line.startswith("#")):
            if len(line.split()) < 3:
                item.problems.error(item, "must have lines of: package question type value")
            else:
                selections.append(line)
    return selections


def _sources(given: Config, shorthand: str) -> dict[str, list[Source]]:
    unnamed = [("cloud_config_sources", item) for item in given.items()]
    files: dict[str, list[Source]] = {}
    for name, entry in unnamed if given.is_list else given.pairs():
        entry.only("source", "filename", "append", *KEY_KEYS)
        text, key = entry["source"].text().strip(), _key(entry)
        file = re.sub(r"\.(list|sources)$", "", entry["filename"].line(name))
        if not file.startswith("/"):  # apt ignores a file with any other sign in its name
            file = f"{LISTS}/" + re.sub(r"[^\w.:-]|^\.", "_", file, flags=re.ASCII)
        is_shorthand = bool(re.search(shorthand, text))
        if is_shorthand:
            entry["source"].line()
        source = Source(text, is_shorthand, key, entry["append"].flag(True))
        if entry.ok and (text or key):
            files.setdefault(file, []).append(source)
    return files
