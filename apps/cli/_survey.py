"""The fleet that a command's options point at, read as a rollout would read it."""

from __future__ import annotations

import argparse
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from ansible import constants

from ...plugins.module_utils._errors import InputError
from ...plugins.plugin_utils._kube.client import ApiError
from ...plugins.plugin_utils._playbook.options import new_setup, open_run
from ...plugins.plugin_utils._playbook.session import Console, Session
from ...plugins.plugin_utils._playbook.survey import Survey
from ...plugins.plugin_utils._playbook.workspace import Workspace
from ...plugins.plugin_utils._report.result_table import Result
from ...plugins.plugin_utils._rules.snapshot import Snapshot
from ...plugins.plugin_utils._text import listing, printable
from .._own_ansible import COLLECTION, playbook_command
from ._policies import read_named, write_copy


class Stderr:
    def say(self, text: str) -> None:
        print(printable(text), file=sys.stderr)

    def warn(self, text: str) -> None:
        self.say(f"warning: {text}")

    def report(self, kind: str, content: object, text: str) -> None:
        self.say(text)


def inventories_of(args: argparse.Namespace) -> list[str]:
    """The sources that the options of `add_fleet` name, or else Ansible's own."""
    if args.from_labels:
        return []
    for source in args.inventory or ():
        if "," not in source and not os.path.exists(source):
            raise InputError(f"{source}: no such inventory")
    return args.inventory or [source for source in constants.DEFAULT_HOST_LIST if os.path.exists(source)]


@contextmanager
def opened(
    args: argparse.Namespace,
    inventories: list[str],
    console: Console,
    *,
    diagnose: bool = False,
    look_for: str | None = None,
) -> Iterator[Session]:
    """A run that writes nothing, with the hosts of `inventories` read. With either option it needs no policy."""
    from_file = None if args.filename is None else read_named(args, args.filename)
    with tempfile.TemporaryDirectory(prefix="ttfleet-") as folder:
        workspace = Workspace(Path(folder, "run"))
        copy = from_file and write_copy(from_file, Path(folder, "policies.json"))
        # With no hosts to run a playbook on, it is the controller's plan, which tries no failed node again by itself.
        options = {
            "policy": copy,
            "retry_failed": bool(inventories),
            "diagnose": diagnose,
            "look_for": look_for,
            **_connection(args),
        }
        setup = replace(new_setup(options, run_id="plan", pid=os.getpid()), from_file=from_file)
        if inventories:
            variables = {"policy": copy, "_ttfleet_diagnose": diagnose, "_ttfleet_look_for": look_for}
            # Through Ansible, so that the inventory's connections and ttfleet_ variables count as in the run.
            done = run_playbook(args, inventories, "_observe.yml", variables, workspace, "--check")
            if done.returncode:
                raise InputError(error_in(done.stdout + done.stderr))
            if from_file:  # under the names of the user's own files
                workspace.save_setup(replace(workspace.setup(), from_file=from_file))
            session = Session(workspace, console)
        elif setup.from_file and not setup.connection:
            raise InputError("the policy is valid, but there is nothing to plan for: give an inventory or a KUBECONFIG")
        else:
            try:
                session = open_run(workspace, setup, console, writes=False)
            except ApiError as error:
                raise InputError(str(error)) from None
        yield session


def read_fleet(args: argparse.Namespace, look_for: str, *, reads_hosts: bool = True) -> Survey:
    """Every node that the options point at: the inventory's hosts as they are now, and the rest as their agents say."""
    inventories = inventories_of(args) if reads_hosts else []
    if args.limit and reads_hosts and not inventories:
        raise InputError("--limit chooses among an inventory's hosts, and there is no inventory")
    with opened(args, inventories, Stderr(), look_for=look_for) as session:
        if reads_hosts and not (inventories or session.cluster):
            raise InputError("there is nothing to look at: give an inventory with -i, or set KUBECONFIG")
        return Survey(session, trust_labels=True)


def chosen(args: argparse.Namespace, survey: Survey) -> list[Snapshot]:
    """The survey's nodes, less those that --limit leaves out."""
    return [snapshot for name, snapshot in survey.snapshots.items() if name in survey.entries or not args.limit]


def node_names(survey: Survey, given: Iterable[str]) -> set[str]:
    """The nodes that the user means, each given by its own name or by its inventory host's."""
    aliases = {entry.host.name: node for node, entry in survey.entries.items()}
    names = {aliases.get(name, name) for name in given}
    if unknown := sorted(names.difference(survey.snapshots)):
        raise InputError(f"there is no node or host named {listing(unknown)}")
    return names


def _connection(args: argparse.Namespace) -> dict[str, object]:
    return {"kubeconfig": args.kubeconfig, "context": args.context, "cluster": False if args.no_cluster else None}


def run_playbook(
    args: argparse.Namespace,
    inventories: list[str],
    name: str,
    variables: Mapping[str, object],
    workspace: Workspace,
    *flags: str,
) -> subprocess.CompletedProcess[str]:
    """Run one of the collection's playbooks on the fleet that the options of `add_fleet` name. It prints nothing."""
    command, environment = invocation(args, inventories, name, variables, workspace)
    environment |= {"ANSIBLE_NOCOLOR": "true", "ANSIBLE_STDOUT_CALLBACK": "default"}
    return subprocess.run([*command, *flags], env=environment, capture_output=True, text=True)


def invocation(
    args: argparse.Namespace, inventories: list[str], name: str, variables: Mapping[str, object], workspace: Workspace
) -> tuple[list[str], dict[str, str]]:
    """The command and the environment that run one of the collection's playbooks on the fleet."""
    variables = {**variables, **{f"ttfleet_{option}": value for option, value in _connection(args).items()}}
    given = {variable: value for variable, value in variables.items() if value is not None}
    command = playbook_command(name, given, workspace.folder.parent)
    command += [f"--inventory={source}" for source in inventories]
    if args.limit:
        command.append(f"--limit={args.limit}")
    command += [*(f"--vault-id={identity}" for identity in args.vault_ids), *args.ansible_args]
    environment = {
        **os.environ,
        "_TTFLEET_WORKSPACE": str(workspace.folder),
        # This copy first: one from Galaxy would shadow it.
        "ANSIBLE_COLLECTIONS_PATH": os.pathsep.join([str(COLLECTION.parents[2]), *constants.COLLECTIONS_PATHS]),
        "ANSIBLE_INVENTORY_ANY_UNPARSED_IS_FAILED": "true",
    }
    return command, environment


def results_in(workspace: Workspace) -> tuple[Result, ...] | None:
    """What became of each host. None if the playbook did not get that far."""
    try:
        return workspace.setup().results
    except InputError:
        return None


def error_in(output: str) -> str:
    """The first error in a playbook's output."""
    error = re.search(r"(?:\[ERROR\]|error): (?:(?:Task|Action) failed: )*(.*)", output)
    return printable(error.group(1) if error else output.strip())
