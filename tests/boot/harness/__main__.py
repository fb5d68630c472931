"""Boot tiny-ci, or cloud-init beside it, on a real minimal Debian. Run as root in the project."""

from __future__ import annotations

import argparse
import json
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from . import bench, crash, images, scenarios, slots, tools
from .machine import Machine, clean_up_when_terminated
from .vm import VM

STATUS = "cloud-init status --long; systemctl --failed --no-legend"


def run_boot(args: argparse.Namespace) -> int:
    status = 0
    with Machine(args.agent, args.project) as machine:
        machine.seed_from(args.seed)
        for _ in range(args.boots):
            print("boot:", machine.boot())
            if machine.pid1:
                done = machine.run(args.run)
                print(done.stdout + done.stderr, end="")
                status = status or done.returncode
            machine.poweroff()
    return status


def run_vm(args: argparse.Namespace) -> int:
    tools.require(tools.FOR_VMS)
    status = 0
    with Machine(args.agent, args.project) as machine:
        machine.seed_from(args.seed)
        with VM(machine, args.memory) as vm:
            vm.add_disk("data")
            for _ in range(args.boots):
                print(vm.boot(args.run, timeout=args.timeout) + vm.output, end="", flush=True)
                status = status or vm.returncode or 0
    return status


def run_crash(args: argparse.Namespace) -> int:
    recovered = crash.sweep(args.agent, args.project, args.points, args.how)
    print(f"{recovered} of {args.points} recovered")
    return int(recovered < args.points)


def run_bench(args: argparse.Namespace) -> int:
    if args.scenarios:
        tools.require(tools.FOR_VMS)
    figures = (scenarios if args.scenarios else bench).measure(args.project, args.runs)
    print(json.dumps(figures) if args.json else bench.table(figures))
    return 0


def run_build(_: argparse.Namespace) -> int:
    with ThreadPoolExecutor() as pool:
        kernel = pool.submit(images.kernel_tree)
        images.layers("none", packages=images.CONSUMERS)
        kernel.result()
        images.layers("none", packages=slots.PACKAGES)
        images.layers("none", packages=["network-manager"], suite=images.OLDER_SUITE)
    return 0


def parser() -> argparse.ArgumentParser:
    top = argparse.ArgumentParser(prog="python3 -m tests.boot.harness", description=__doc__)
    top.add_argument("--project", type=Path, default=images.PROJECT)
    top.add_argument("--agent", choices=images.AGENTS, default="tiny-ci")
    commands = top.add_subparsers(required=True, dest="name")

    seeded = argparse.ArgumentParser(add_help=False)
    seeded.add_argument("seed", type=Path, help="a user-data file, or a folder of NoCloud files")
    seeded.add_argument("--run", default=STATUS, help="a command to run after each boot")
    seeded.add_argument("--boots", type=int, default=1)

    sub = commands.add_parser("boot", parents=[seeded], help="boot a container on a seed")
    sub.set_defaults(command=run_boot)

    sub = commands.add_parser("vm", parents=[seeded], help="boot in QEMU, with real disks")
    sub.add_argument("--memory", type=int, default=512, metavar="MIB")
    sub.add_argument("--timeout", type=float, default=300)
    sub.set_defaults(command=run_vm)

    sub = commands.add_parser("bench", help="boot time, memory and size, side by side")
    sub.add_argument("--runs", type=int, default=5)
    sub.add_argument("--scenarios", action="store_true", help="other first boots instead")
    sub.add_argument("--json", action="store_true")
    sub.set_defaults(command=run_bench)

    sub = commands.add_parser("crash", help="stop the first boot at many points; boot again")
    sub.add_argument("--points", type=int, default=30)
    ways = {"power-cut": "also lose what was not synced", "agent-only": "kill only the agent"}
    for how, meaning in ways.items():
        sub.add_argument(f"--{how}", dest="how", action="store_const", const=how, help=meaning)
    sub.set_defaults(command=run_crash, how="kill")

    sub = commands.add_parser("build", help="build the images that most boot tests share")
    sub.set_defaults(command=run_build)
    return top


def main() -> int:
    args = parser().parse_args()
    clean_up_when_terminated()
    try:
        tools.require(tools.FOR_CONTAINERS)
        return args.command(args)
    except (tools.HarnessError, OSError) as error:
        print(f"harness: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130


if __name__ == "__main__":
    sys.exit(main())
