"""The commands that only look."""

from __future__ import annotations

from .common import Commands, add_command, add_connection, add_output


def add(commands: Commands) -> None:
    about = "Show what a rollout would do. Changes and downloads nothing."
    plan = add_command(commands, "plan", "cli._plan:plan", about)
    plan.add_argument("-f", "--filename", metavar="FILE", help="a policy file (default: the cluster's policies)")
    plan.add_argument("-o", "--output", choices=["text", "json"], default="text")
    add_connection(plan)
    plan.add_argument("--no-cluster", action="store_true", help="ignore any kubeconfig")
    hosts = plan.add_mutually_exclusive_group()
    hosts.add_argument("-i", "--inventory", action="append", help="the hosts to read (default: Ansible's own)")
    hosts.add_argument("--from-labels", action="store_true", help="read no host; trust the agents, or else the labels")
    plan.add_argument("-l", "--limit", metavar="PATTERN", help="only these inventory hosts")
    plan.add_argument("ansible_args", nargs="*", metavar="-- ARG", help="for ansible-playbook, as in -- -u admin -K")

    about = "Say what a tt-smi snapshot or a firmware bundle holds."
    inspect = add_command(commands, "inspect", "cli._inspect:inspect", about)
    inspect.add_argument("file", metavar="FILE", help="- reads a snapshot from standard input")
    add_output(inspect)
