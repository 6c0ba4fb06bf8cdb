"""The commands that step in: pauses, retries and repairs."""

from __future__ import annotations

import argparse

from .common import Commands, add_cluster, add_command, add_connection, add_policies, add_policy_file, duration


def add(commands: Commands) -> None:
    def override(name: str, about: str, module: str = "_overrides") -> argparse.ArgumentParser:
        command = add_command(commands, name, f"cli.{module}:{name}", about, "It changes no policy.")
        add_cluster(command, uses_namespace=False)
        command.add_argument("--no-cluster", action="store_true", help="ignore any kubeconfig")
        place, text = command.add_mutually_exclusive_group(), "the playbook's ttfleet_{}; implies --no-cluster"
        place.add_argument("--state-dir", metavar="DIR", help=text.format("state_dir"))
        place.add_argument("--coordination-host", metavar="ADDRESS", help=text.format("coordination_host"))
        return command

    add_policies(override("pause", "Let no more nodes begin."))
    add_policies(override("resume", "Undo `ttfleet pause`."))
    retry = override("retry", "Try failed nodes again, or take back a released one.")
    retry.add_argument("nodes", nargs="*", metavar="NODE", help="default: all that have failed")
    release = override("release", "Give up on a node: free its slot and lift the halt, but keep its cordon.")
    release.add_argument("nodes", nargs="+", metavar="NODE")
    about = "Make a damaged slot record or cordon annotation anew, from the nodes' other marks."
    override("rebuild", about, "_rebuild")
    _add_repairs(commands)


def _add_repairs(commands: Commands) -> None:
    about = "Drain nodes, reset their chips and check them, within the budget."
    more = "A running controller does it; with -i or -f, or if there is none, a playbook."
    reset = add_command(commands, "reset", "cli._reset:reset", about, more)
    reset.add_argument("nodes", nargs="+", metavar="NODE")
    text = "how long to wait for their turns to begin (default: 1h)"
    reset.add_argument("--timeout", type=duration, default=3600, metavar="TIME", help=text)
    add_policy_file(reset, "the policies whose budget and drain to keep, in place of the cluster's")
    add_cluster(reset)
    reset.add_argument("--no-cluster", action="store_true", help="ignore any kubeconfig")
    reset.add_argument("-i", "--inventory", action="append", help="for the playbook (default: Ansible's own)")
    reset.add_argument("ansible_args", nargs="*", metavar="-- ARG", help="for ansible-playbook, as in -- -u admin -K")
    reset.set_defaults(from_labels=False)

    about = "Force off a cordoned node the volumes that none of its pods uses."
    detach = add_command(commands, "detach", "cli._detach:detach", about, "Their CSI driver is not asked.")
    detach.add_argument("node", metavar="NODE")
    add_cluster(detach, uses_namespace=False)

    about = "Take ttfleet's driver, tools and files off nodes, in Jobs. It drains nothing."
    clean = add_command(commands, "clean", "cli._clean:clean", about, "Run it in the controller's pod.")
    clean.add_argument("nodes", nargs="+", metavar="NODE")
    clean.add_argument("--vendor-too", action="store_true", help="also what DKMS and the vendor's operator left")
    add_connection(clean)
