"""The commands that only look."""

from __future__ import annotations

from .common import Commands, add_command, add_fleet, add_output


def add(commands: Commands) -> None:
    about = "Show what a rollout would do. Changes and downloads nothing."
    plan = add_command(commands, "plan", "cli._plan:plan", about)
    plan.add_argument("-o", "--output", choices=["text", "json"], default="text")
    add_fleet(plan)

    about = "Say what a tt-smi snapshot or a firmware bundle holds."
    inspect = add_command(commands, "inspect", "cli._inspect:inspect", about)
    inspect.add_argument("file", metavar="FILE", help="- reads a snapshot from standard input")
    add_output(inspect)
