"""The actions that work on the control node. They are apart so that a node Job imports no Kubernetes client."""

from __future__ import annotations

import os
from pathlib import Path

from ansible import constants
from ansible.utils.display import Display

from ...module_utils._errors import InputError
from .._kube.client import Client
from .._kube.cluster import Cluster
from .._playbook.variables import is_empty
from .._playbook.workspace import Workspace
from .._report.journal import Journal
from .._settings import connection_for
from .._text import Json, printable
from .base import Action

# Left out, each of these means whatever is configured, which is not what an empty variable should get.
_NEVER_EMPTY = ("kubeconfig", "context", "policy", "policy_text", "state_dir", "coordination_host", "approval")


def run_workspace() -> Workspace:
    """Under Ansible's own temporary folder, which is private to one ansible-playbook and goes with it."""
    return Workspace(Path(os.environ.get("_TTFLEET_WORKSPACE") or f"{constants.DEFAULT_LOCAL_TMP}/ttfleet"))


class FleetAction(Action):
    def run(self, tmp: None = None, task_vars: Json | None = None) -> Json:
        result = super().run(tmp, task_vars)
        if result.get("failed") and constants.DEFAULT_NO_LOG:  # it would hide why, and our messages hold no secret
            self.warn(str(result.get("msg")))
        return result

    def arguments(self) -> Json:
        for name in _NEVER_EMPTY:
            if name in self._task.args and is_empty(self._task.args[name]):
                raise InputError(f"{name} is empty: give it a value, or leave it out for the default")
        return super().arguments()

    def say(self, text: str) -> None:
        self.report("text", text, text)

    def warn(self, text: str) -> None:
        if Journal.active:
            self.report("warning", text, f"[WARNING]: {text}")
        else:
            Display().warning(printable(text))

    def report(self, kind: str, content: object, text: str) -> None:
        """The progress view gets `content`, and the log `text`. With no such view, the screen gets the text too."""
        if Journal.active:
            Journal.active.write(kind, content)
        is_for_programs = "json" in constants.DEFAULT_STDOUT_CALLBACK
        Display().display(printable(text), stderr=is_for_programs, log_only=Journal.active is not None)

    def cluster(self, args: Json) -> Cluster:
        return Cluster(Client(connection_for(args, cluster=True), constants.DEFAULT_LOCAL_TMP))
