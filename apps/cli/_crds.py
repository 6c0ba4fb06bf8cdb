"""`ttfleet install-crds`. Helm never updates a CRD, and would delete one that it owned with all its policies."""

from __future__ import annotations

import argparse
from importlib.metadata import version

import yaml

from ...plugins.module_utils._errors import FleetError
from ...plugins.module_utils._host.system import wait_until
from ...plugins.module_utils._versions import numbers
from ...plugins.plugin_utils._kube.client import Client
from ...plugins.plugin_utils._rules.policy.schema import CRD_FOLDER
from ...plugins.plugin_utils._text import Json
from ._connect import connected

_PATH = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
_RELEASE = "ttfleet.io/release"
_SECONDS = 60


def install_crds(args: argparse.Namespace) -> int:
    with connected(args) as client:
        for path in sorted(CRD_FOLDER.glob("*.yaml")):
            crd = yaml.safe_load(path.read_text())
            print(f"{crd['metadata']['name']} {_install(client, crd)}")
    return 0


def _install(client: Client, crd: Json) -> str:
    path, ours = f"{_PATH}/{crd['metadata']['name']}", version("ttfleet")
    while True:
        stored = client.get(path)
        metadata = (stored or crd)["metadata"]
        theirs = metadata.get("annotations", {}).get(_RELEASE, "0")
        if numbers(theirs) > numbers(ours):  # an older schema would drop fields from the stored policies
            return f"is left as release {theirs} installed it"
        body = {**crd, "metadata": {**metadata, "annotations": {**metadata.get("annotations", {}), _RELEASE: ours}}}
        method, target = ("PUT", path) if stored else ("POST", _PATH)
        if written := client.call_unless((409,), method, target, body):
            break
    if not wait_until(lambda: _is_established(client.get(path) or {}), _SECONDS):
        raise FleetError(f"{metadata['name']} is not established after {_SECONDS} s")
    if not stored:
        return "created"
    return "unchanged" if written["metadata"]["generation"] == metadata["generation"] else "updated"


def _is_established(crd: Json) -> bool:
    conditions = crd.get("status", {}).get("conditions") or ()
    return any((condition["type"], condition["status"]) == ("Established", "True") for condition in conditions)
