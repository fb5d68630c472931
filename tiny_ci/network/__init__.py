"""Network config: versions 1 and 2 and OpenStack's become one model, which a renderer writes."""

from __future__ import annotations

from tiny_ci.host import Host


def check(text: str, name: str) -> list[tuple[str, str]]:
    """The level and text of each problem in a network config."""
    from tiny_ci.network import reading

    return reading.from_text(text, name)[1]


def remove_generated(host: Host) -> None:
    """Remove what any renderer wrote, be it tiny-ci's or cloud-init's."""
    from tiny_ci.host import resolver
    from tiny_ci.network import generated, ifupdown

    for path in [*generated.present(host), *generated.of_other_renderers(host)]:
        host.remove(path)
    host.remove(generated.RESOLVER_LINK)
    resolver.remove(host)
    ifupdown.set_aside(host)
