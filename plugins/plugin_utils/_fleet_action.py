"""The actions that work on the control node. They are apart so that a node Job imports no Kubernetes client."""

from __future__ import annotations

import os
from pathlib import Path

from ansible import constants
from ansible.utils.display import Display

from ..module_utils._fleet.vocabulary import Json
from ..module_utils._kube.client import Client
from ..module_utils._kube.cluster import Cluster
from ._action import Action
from ._rollout.opening import connection_for
from ._rollout.tables import printable
from ._rollout.workspace import Workspace


def run_workspace() -> Workspace:
    """Under Ansible's own temporary folder, which is private to one ansible-playbook and goes with it."""
    return Workspace(Path(os.environ.get("_TTFLEET_WORKSPACE") or f"{constants.DEFAULT_LOCAL_TMP}/ttfleet"))


class FleetAction(Action):
    def say(self, text: str) -> None:
        # A machine reads the output of a JSON callback.
        Display().display(printable(text), stderr="json" in constants.DEFAULT_STDOUT_CALLBACK)

    def warn(self, text: str) -> None:
        Display().warning(printable(text))

    def cluster(self, args: Json) -> Cluster:
        return Cluster(Client(connection_for(args, cluster=True), constants.DEFAULT_LOCAL_TMP))
