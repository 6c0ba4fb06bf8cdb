"""The command that runs a rollout."""

from __future__ import annotations

from .common import Commands, add_command, add_fleet, add_namespace, positive


def add(commands: Commands) -> None:
    about = "Bring the hosts to their policies, within the budget."
    more = "Exit 0 if all are there, 2 for bad input, 3 if a host failed, and 4 if some still wait."
    rollout = add_command(commands, "rollout", "cli._rollout:rollout", about, more)
    add_fleet(rollout, reads_labels=False)
    add_namespace(rollout, "the chart's, if it runs in two")
    rollout.add_argument("--forks", type=positive, metavar="N", help="hosts at once; give at least maxParallel")
    text = "for Ansible's full output (default: its log_path, or else a new file in ~/.local/state/ttfleet/logs)"
    rollout.add_argument("--log", metavar="FILE", help=text)
