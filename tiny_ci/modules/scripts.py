"""scripts_vendor, scripts_per_* and scripts_user: run a folder of scripts in name order."""

from __future__ import annotations

from tiny_ci.config.problems import Problems
from tiny_ci.config.values import Config
from tiny_ci.engine.context import Context
from tiny_ci.host.fs.disk import DRAFT_SUFFIX

FOLDERS = {
    "scripts_vendor": "{instance}/scripts/vendor",
    "scripts_per_once": "{cloud}/scripts/per-once",
    "scripts_per_boot": "{cloud}/scripts/per-boot",
    "scripts_per_instance": "{cloud}/scripts/per-instance",
    "scripts_user": "{instance}/scripts",
}


def parse(config: Config, problems: Problems) -> list[str]:
    """The words to put before each vendor script."""
    prefix = config["vendor_data"].only("enabled", "prefix", "disabled_handlers")["prefix"]
    return prefix.argv() if prefix.is_list else prefix.line().split()


def waits(prefix: list[str], context: Context) -> bool:
    return bool(_scripts(context))


def run(prefix: list[str], context: Context) -> None:
    for name, raw, is_vendors in context.scripts:
        context.run_script(name, raw.decode(errors="surrogateescape"), prefix if is_vendors else [])
    for name, path in () if context.scripts else _scripts(context):
        if name == "runcmd" and _run_as_items(path, context):
            continue
        if context.host.which(path):
            context.run_command(
                name, [*prefix, path] if context.name == "scripts_vendor" else [path]
            )
        else:
            context.warn(f"{path} is skipped; make it executable with chmod +x")


def _run_as_items(path: str, context: Context) -> bool:
    """If the saved script is still the config's, it runs in a form that reports each item."""
    from tiny_ci.support import shell

    saved = context.host.text(path)
    is_as_saved = saved == shell.script(context.config["runcmd"])
    if is_ours := is_as_saved and context.name == "scripts_user" and bool(context.host.which(path)):
        shell.run(context, "runcmd", saved, path)
    return is_ours


def _scripts(context: Context) -> list[tuple[str, str]]:
    host = context.host
    folder = FOLDERS[context.name].format(instance=context.folder, cloud=context.layout.cloud)
    found = ((name, f"{folder}/{name}") for name in host.names(folder))
    return [(n, path) for n, path in found if host.is_file(path) and not n.endswith(DRAFT_SUFFIX)]
