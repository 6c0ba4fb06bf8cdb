"""`ttfleet plan`: the playbook's own first play and planner, without the downloads."""

from __future__ import annotations

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from ansible import constants

from ...plugins.module_utils._errors import InputError
from ...plugins.module_utils._kube.client import ApiError
from ...plugins.plugin_utils._rollout import tables
from ...plugins.plugin_utils._rollout.opening import new_setup, open_run
from ...plugins.plugin_utils._rollout.survey import Survey
from ...plugins.plugin_utils._rollout.workspace import Workspace

_COLLECTION = Path(__file__).parents[2]


class _Stderr:
    def say(self, text: str) -> None:
        print(tables.printable(text), file=sys.stderr)

    def warn(self, text: str) -> None:
        self.say(f"warning: {text}")


def plan(args: argparse.Namespace) -> None:
    options = {
        "policy": args.filename,
        "kubeconfig": args.kubeconfig,
        "context": args.context,
        "cluster": False if args.no_cluster else None,
    }
    setup, console = new_setup(options, run_id="plan", pid=os.getpid()), _Stderr()
    inventories = [] if args.from_labels else _inventories(args.inventory)
    with tempfile.TemporaryDirectory(prefix="ttfleet-") as folder:
        try:
            session = open_run(Workspace(Path(folder, "run")), setup, console, writes=False)
        except ApiError as error:
            raise InputError(str(error)) from None
        if inventories:
            _read_hosts(session.workspace, inventories, args.limit)
        elif not session.cluster:
            raise InputError("the policy is valid, but there is nothing to plan for: give an inventory or a KUBECONFIG")
        else:
            console.say("No inventory: versions come from the nodes' labels, and an unlabelled node counts as due.")
        survey = Survey(session, trust_labels=not inventories)
        for warning in survey.warnings():
            console.warn(warning)
        outlooks = survey.forecast()
    as_json = json.dumps({"nodes": [outlook.to_dict() for outlook in outlooks]}, indent=2)
    print(as_json if args.output == "json" else tables.plan_table(outlooks))


def _inventories(given: list[str] | None) -> list[str]:
    for source in given or ():
        if "," not in source and not os.path.exists(source):
            raise InputError(f"{source}: no such inventory")
    return given or [source for source in constants.DEFAULT_HOST_LIST if os.path.exists(source)]


def _read_hosts(workspace: Workspace, inventories: list[str], limit: str | None) -> None:
    command = [sys.executable, "-P", "-m", "ansible", "playbook", str(_COLLECTION / "playbooks/_observe.yml")]
    command += [*(f"--inventory={source}" for source in inventories), *([f"--limit={limit}"] if limit else [])]
    environment = {
        **os.environ,
        "_TTFLEET_WORKSPACE": str(workspace.folder),
        # This copy first: one from Galaxy would shadow it.
        "ANSIBLE_COLLECTIONS_PATH": os.pathsep.join([str(_COLLECTION.parents[2]), *constants.COLLECTIONS_PATHS]),
        "ANSIBLE_INVENTORY_ANY_UNPARSED_IS_FAILED": "true",
    }
    done = subprocess.run(command, env=environment, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    if done.returncode:
        lines = [line for line in (done.stdout + done.stderr).splitlines() if "ERROR" in line or "fatal" in line]
        raise InputError(f"cannot read the hosts: {tables.printable(lines[0] if lines else done.stderr.strip())}")
