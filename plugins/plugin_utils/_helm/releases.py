"""The Helm releases of the whole stack, from one set of values in the shape of the vendor's umbrella chart."""

from __future__ import annotations

import hashlib
import json
import os
import re
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

from ansible.utils.vars import merge_hash

from ...module_utils import _urls
from ...module_utils._errors import FleetError, InputError
from .._downloads.artifacts import MIRROR_VARIABLE
from .._kube.client import Client
from .._rules.policy.yaml_documents import MAX_BYTES, read_documents
from .._text import Json, listing
from .charts import JOBSET, NFD, Upstream, helm

_APPS, _MARK = "/apis/apps/v1", "installed-by=ttfleet"
_PRIVILEGED = {"pod-security.kubernetes.io/enforce": "privileged"}
_PCI_ONLY = {"featureSources": ["pci"], "labelSources": ["pci"]}
_NFD_VALUES = {"worker": {"config": {"core": _PCI_ONLY}, "tolerations": [{"operator": "Exists"}]}}


@dataclass(frozen=True)
class Release:
    name: str
    chart: str
    values: Json

    @property
    def digest(self) -> str:
        """A digest of the chart and the values. Random for a chart in a registry, which may change under its name."""
        path = Path(self.chart)
        files = sorted(file for file in (path, *path.rglob("*")) if file.is_file())
        content = b"".join(file.read_bytes() for file in files) if files else os.urandom(16)
        return f"ttfleet {hashlib.sha256(content + json.dumps(self.values, sort_keys=True).encode()).hexdigest()[:16]}"


class Installer:
    def __init__(self, client: Client, namespace: str, environment: Mapping[str, str], *, dry: bool) -> None:
        """`environment` points Helm at the client's cluster."""
        self._client, self._namespace, self._environment, self._dry = client, namespace, environment, dry
        self._releases, self._ours = self._listed(), self._listed(f"--selector={_MARK}")

    def runs_elsewhere(self, chart: Upstream) -> str:
        """Where another's copy runs. Its CRDs would not tell, since they outlive it."""
        if chart.name in self._releases:
            return "" if chart.name in self._ours else "a release that this did not install"
        for workload in chain(self._client.items(f"{_APPS}/deployments"), self._client.items(f"{_APPS}/daemonsets")):
            images = (one["image"].rpartition("/")[2] for one in workload["spec"]["template"]["spec"]["containers"])
            if any(re.match(rf"(.*-)?{chart.name}(-rhel\d+)?([:@]|$)", image) for image in images):
                return "{namespace}/{name}".format_map(workload["metadata"])
        return ""

    def prepare_namespace(self) -> bool:
        path, metadata = f"/api/v1/namespaces/{self._namespace}", {"name": self._namespace, "labels": _PRIVILEGED}
        found = self._client.get(path)
        if found and _PRIVILEGED.items() <= found["metadata"].get("labels", {}).items():
            return False
        if not self._dry:
            method, target = ("PATCH", path) if found else ("POST", "/api/v1/namespaces")
            self._client.call(method, target, {"metadata": metadata})
        return True

    def check(self, release: Release) -> None:
        """Raise if the chart refuses the values."""
        self._upgrade(release, "--dry-run=client")

    def install(self, release: Release, timeout: int) -> str:
        """Bring the release up to date, and return "installed", "upgraded" or "unchanged"."""
        digest, outcome = release.digest, "installed"
        if release.name in self._releases:
            info = json.loads(self._helm("status", release.name, "--output=json"))["info"]
            outcome = "unchanged" if (info["status"], info.get("description")) == ("deployed", digest) else "upgraded"
        if self._dry:
            return outcome
        if outcome != "unchanged":
            options = ["--reset-values", f"--timeout={timeout}s", f"--description={digest}", f"--labels={_MARK}"]
            # JobSet's controller fills in fields that its chart declares, which Helm 4 would take for a conflict.
            if release.name == JOBSET.name and not helm("version", "--short").startswith("v3."):
                options.append("--server-side=false")
            self._upgrade(release, *options)
        self._await_deployments(release, timeout)
        return outcome

    def notes(self, release: Release) -> str:
        return "" if self._dry else self._helm("get", "notes", release.name).removeprefix("NOTES:")

    def _upgrade(self, release: Release, *options: str) -> None:
        words = "upgrade", "--install", release.name, release.chart, "--values=-"
        try:
            self._helm(*words, *options, stdin=json.dumps(release.values))
        except FleetError as error:  # Helm quotes a value that the chart's schema refuses
            said = str(error)
            for address in sorted(_addresses(release.values), key=len, reverse=True):
                said = said.replace(address, _urls.shown(address))
            raise type(error)(_urls.scrubbed(said)) from None

    def _await_deployments(self, release: Release, timeout: int) -> None:
        """Wait for the Deployments alone. Helm would also wait for a DaemonSet's pod on a node that is down."""
        deadline, path = time.monotonic() + timeout, f"{_APPS}/namespaces/{self._namespace}/deployments"
        while late := [one["metadata"]["name"] for one in self._client.items(path) if _is_late(one, release)]:
            if time.monotonic() > deadline:
                advice = f"see kubectl describe pods -n {self._namespace}"
                raise FleetError(f"{release.name}: {listing(late)} is not ready after {timeout} s; {advice}")
            time.sleep(1)

    def _listed(self, *options: str) -> set[str]:
        found = json.loads(self._helm("list", "--deployed", "--failed", "--pending", "--output=json", *options))
        return {release["name"] for release in found}

    def _helm(self, verb: str, *args: str, stdin: str = "") -> str:
        return helm(verb, f"--namespace={self._namespace}", *args, stdin=stdin, environment=self._environment)


def read_values(given: object) -> Json:
    """The stack's values, from a mapping or from the name of a file with one."""
    if isinstance(given, str):
        try:
            with Path(given).expanduser().open("rb") as stream:
                parts = [document.value for document in read_documents(stream.read(MAX_BYTES + 1), given)]
        except OSError as error:
            raise InputError(f"{given}: cannot read the values file: {error.strerror}") from None
    else:
        parts = [] if given is None else [given]
    where = given if isinstance(given, str) else "values"
    values: Json = {}
    for part in parts:
        if not isinstance(part, dict):
            raise InputError(f"{where}: must map the chart's values by name")
        values = merge_hash(values, part)
    for name in (JOBSET.name, NFD.name):
        if not isinstance(values.get(name) or {}, dict) or not isinstance(_wish(values, name), bool):
            raise InputError(f"{where}: {name}: must be a mapping, in which enabled is true or false")
    return values


def wanted(values: Json, switches: Mapping[Upstream, bool | None]) -> Iterator[Upstream]:
    return (chart for chart, switch in switches.items() if (_wish(values, chart.name) if switch is None else switch))


def values_for(chart: Upstream, values: Json) -> Json:
    """An upstream chart's values. With a mirror, its image comes from where ttfleet's do."""
    own = {key: value for key, value in (values.get(chart.name) or {}).items() if key not in ("enabled", "alwaysLabel")}
    defaults: Json = dict(_NFD_VALUES) if chart == NFD else {}
    if os.environ.get(MIRROR_VARIABLE) and values.get("registry"):
        secrets = values.get("imagePullSecrets") or []
        defaults["image"] = {"repository": f"{str(values['registry']).rstrip('/')}/{chart.name}"}
        if chart == NFD:
            defaults["imagePullSecrets"] = secrets
        else:
            defaults["image"]["pullSecrets"] = secrets
    return dict(merge_hash(defaults, own))


def _wish(values: Json, name: str) -> object:
    return (values.get(name) or {}).get("enabled", True)


def _addresses(value: object) -> Iterator[str]:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _addresses(item)
    elif isinstance(value, str) and _urls.may_hold_secret(value):
        yield value


def _is_late(deployment: Json, release: Release) -> bool:
    metadata, status, wanted = deployment["metadata"], deployment["status"], deployment["spec"]["replicas"]
    if metadata.get("annotations", {}).get("meta.helm.sh/release-name") != release.name:
        return False
    counts = {status.get(name, 0) for name in ("replicas", "updatedReplicas", "availableReplicas")}
    return status.get("observedGeneration") != metadata["generation"] or counts != {wanted}
