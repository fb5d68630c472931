"""Name servers for an image that has no systemd-resolved or resolvconf to hand them on.

Ours are marked blocks in /etc/resolv.conf. A file that has lost them is someone else's.
"""

from __future__ import annotations

from tiny_ci.host import Host, env_file

FILE, STATE, LINKS = "/etc/resolv.conf", "/run/systemd/netif/state", "/run/systemd/netif/links"
# tiny-ci-resolver.service looks for the BEGIN line.
BEGIN, END = "# BEGIN tiny-ci: the network's name servers", "# END tiny-ci"


def put(host: Host, servers: list[str], search: list[str]) -> None:
    """Our servers go first and our `search` last, since those are the lines that count."""
    first = [BEGIN, *(f"nameserver {server}" for server in servers), END]
    domains = [domain for domain in search if not domain.startswith("~")]
    last = [BEGIN, f"search {' '.join(domains)}", END] if domains else []
    host.write(FILE, "\n".join([*first, *_own_lines(host), *last, ""]), 0o644)


def remove(host: Host) -> None:
    if is_ours(host):
        host.write(FILE, "".join(f"{line}\n" for line in _own_lines(host)))


def _own_lines(host: Host) -> list[str]:
    lines, is_ours = [], False
    for line in host.text(FILE).splitlines():
        if not is_ours and line != BEGIN:
            lines.append(line)
        is_ours = line == BEGIN or (is_ours and line != END)
    return lines


def is_ours(host: Host) -> bool:
    return BEGIN in host.text(FILE)


def follow_networkd(host: Host) -> None:
    """Take the servers that systemd-networkd has now, from its files and from leases."""
    state = dict(env_file.pairs(host.text(STATE)))
    servers, domains = state.get("DNS", "").split(), state.get("DOMAINS", "").split()
    if (servers or domains) and is_ours(host):
        put(host, [_with_zone(host, server) for server in servers], domains)


def _with_zone(host: Host, server: str) -> str:
    for index in host.names(LINKS) if server.startswith("fe80:") and "%" not in server else ():
        if server in host.text(f"{LINKS}/{index}").replace("=", " ").split():
            return f"{server}%{index}"
    return server
