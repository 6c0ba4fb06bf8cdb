"""Installs the whole stack with Helm. The options are documented in modules/stack.py."""

from __future__ import annotations

import os
import re
import tempfile
from pathlib import Path
from typing import Any, ClassVar

from ansible import constants

from ..module_utils._errors import InputError
from ..plugin_utils._actions.cluster_action import FleetAction
from ..plugin_utils._helm.charts import JOBSET, NFD, own_chart
from ..plugin_utils._helm.releases import Installer, Release, read_values, values_for, wanted
from ..plugin_utils._kube.client import Client
from ..plugin_utils._settings import connection_for
from ..plugin_utils._text import Json

_NAME = re.compile(r"[a-z0-9]([a-z0-9-]{0,51}[a-z0-9])?")


class ActionModule(FleetAction):
    options: ClassVar[dict[str, Any]] = {
        "values": {"type": "raw"},
        "chart": {"type": "str"},
        "release": {"type": "str", "default": "ttfleet"},
        "namespace": {"type": "str", "default": "ttfleet-system"},
        "jobset": {"type": "bool"},
        "nfd": {"type": "bool"},
        "timeout": {"type": "int", "default": 600},
        "kubeconfig": {"type": "path"},
        "context": {"type": "str"},
    }

    def perform(self, args: Json) -> Json:
        for option in ("release", "namespace"):
            if not _NAME.fullmatch(args[option]):
                raise InputError(f"{option}: {args[option]!r} must be up to 53 lower-case letters, digits and dashes")
        values, installer, outcomes = read_values(args["values"]), self._installer(args), {}
        with tempfile.TemporaryDirectory(dir=constants.DEFAULT_LOCAL_TMP) as scratch:
            releases, own = [], dict(values)
            for chart in wanted(values, {NFD: args["nfd"], JOBSET: args["jobset"]}):
                if elsewhere := installer.runs_elsewhere(chart):
                    outcomes[chart.name] = f"left alone, as it runs in {elsewhere}"
                else:
                    releases.append(Release(chart.name, str(chart.fetch(Path(scratch))), values_for(chart, values)))
                    own[chart.name] = _also_ours(values.get(chart.name) or {}) if chart == NFD else {}
            releases.append(Release(args["release"], os.path.expanduser(args["chart"] or own_chart()), own))
            for release in releases:  # all of them, before anything changes
                installer.check(release)
            changed = installer.prepare_namespace()
            outcomes |= {release.name: installer.install(release, args["timeout"]) for release in releases}
        self.say("".join(f"{name}: {outcome}\n" for name, outcome in outcomes.items()) + installer.notes(releases[-1]))
        return {"changed": changed or not {"installed", "upgraded"}.isdisjoint(outcomes.values()), "releases": outcomes}

    def _installer(self, args: Json) -> Installer:
        connection = connection_for({key: args[key] for key in ("kubeconfig", "context")}, cluster=True)
        if others := sorted(connection.keys() - {"kubeconfig", "context", "in_cluster"}):
            raise InputError(f"Helm takes only a kubeconfig, and would miss K8S_AUTH_{others[0].upper()}; unset that")
        environment = {
            "KUBECONFIG": os.path.expanduser(connection.get("kubeconfig", "")),
            "HELM_KUBECONTEXT": connection.get("context", ""),
        }
        client = Client(connection, constants.DEFAULT_LOCAL_TMP)
        return Installer(client, args["namespace"], environment, dry=self.check_mode)


def _also_ours(nfd: Json) -> Json:
    """Those of NFD's values that our own discovery follows. Our chart would name the others as not used."""
    ours: Json = {key: nfd[key] for key in ("enabled", "alwaysLabel") if key in nfd}
    if isinstance(worker := nfd.get("worker"), dict):
        ours["worker"] = {key: worker[key] for key in ("nodeSelector", "affinity", "tolerations") if key in worker}
    return ours
