"""What the modules that install and set up software share."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tiny_ci.config.values import Config
from tiny_ci.engine.context import Context
from tiny_ci.errors import Failure
from tiny_ci.host import NOT_RUNNING, Host, services
from tiny_ci.host.packages import installers, managers
from tiny_ci.state.layout import RUN


def manager(context: Context) -> managers.Packages:
    return managers.Packages(context.host, context.family, lambda text: context.say(text, end=""))


def attempt(context: Context, entry: str, action: Callable[[], object], wanted: object) -> None:
    context.attempt(entry, lambda *_: action(), wanted)


def path(value: Config, default: str = "") -> str:
    typed = value.line(default)
    if typed and not typed.startswith("/"):
        value.problems.error(value, "must be an absolute path")
    return typed


def run_tool(context: Context, argv: Sequence[str]) -> None:
    """Run an installer on the live machine, with its output in the log."""
    context.host.unflushed.update(("/", "/etc", "/opt", "/usr", "/var"))
    code, said = installers.run_shown(argv, lambda text: context.say(text, end=""))
    if code:
        raise installers.failure_of(argv[0], code, said)


def install_with(context: Context, name: str, installer: Callable[[], object]) -> None:
    """For software that no package database knows."""
    host = context.host
    if not host.running:
        host.skipped("package", name, NOT_RUNNING)
    elif host.dry:
        host.changed("package", name, "would install")
    else:
        installer()
        host.changed("package", name, "installed")


def run_script(context: Context, url: str, arguments: Sequence[str], tries: int = 3) -> None:
    from tiny_ci.fetch import Fetcher, shown

    script = Fetcher(context.host, tries=tries).get(url)
    first = script.partition(b"\n")[0].decode(errors="replace")
    if not script.strip() or first.startswith("<"):
        raise Failure(f"{shown(url)} gave no script", "check the URL")
    # Naming the interpreter works where /run is mounted noexec.
    interpreter = first[2:].split() if first.startswith("#!") else ["/bin/sh"]
    file = f"{RUN}/{context.name}-install"
    context.host.write_volatile(file, script, 0o700)
    try:
        run_tool(context, [*interpreter, file, *arguments])
    finally:
        context.host.discard(file)


def keep_running(host: Host, service: str, changed: bool) -> None:
    services.enable(host, service)
    if changed and services.is_active(host, service):
        services.restart(host, service)
    else:
        services.start(host, service)
