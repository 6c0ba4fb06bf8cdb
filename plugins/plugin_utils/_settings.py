"""The settings that every entry point shares: from its options, or else from the environment."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

from ..module_utils._errors import InputError
from ._kube import connection, installation
from ._kube.client import Client
from ._rules.marks.cordon import DEFAULT_GATES
from ._rules.objects.pods import DEFAULT_NAMESPACE
from ._rules.selectors import Requirement
from ._rules.snapshot import Run
from ._text import listing

GATE_SECONDS = 600


def run_settings(options: Mapping[str, Any], run_id: str = "", process: str = "") -> Run:
    """A run's settings: as given, or else from the variables that the vendor's operator reads, or its defaults."""
    presence, gates = options.get("require_presence_label"), options.get("deploy_gates")
    if gates is None:
        gates = os.environ.get("DRIVER_DEPLOY_GATES", ",".join(DEFAULT_GATES)).split(",")
    try:
        gates = tuple(Requirement(gate.strip(), "Exists").key for gate in gates if gate.strip())
    except ValueError as error:
        raise InputError(f"deploy_gates: {error}") from None
    return Run(
        id=run_id,
        process=process,
        retry=options.get("retry_failed", True),
        maintenance=options.get("maintenance", False),
        require_presence=os.environ.get("REQUIRE_TT_PCI_LABEL") != "false" if presence is None else presence,
        deploy_gates=gates,
        namespace=given_namespace(options) or DEFAULT_NAMESPACE,
        work_timeout=options.get("work_timeout", Run.work_timeout),
        gate_patience=options.get("gate_timeout", GATE_SECONDS),
        own_node=os.environ.get("NODE_NAME", ""),
    )


def given_namespace(options: Mapping[str, Any]) -> str:
    return options.get("operator_namespace") or os.environ.get("OPERATOR_NAMESPACE", "")


def operator_namespace(options: Mapping[str, Any], client: Client) -> str:
    """ttfleet's namespace: as given, or else where the chart's pods are, or else the vendor's."""
    if given := given_namespace(options):
        return given
    found = installation.namespaces(client)
    if len(found) > 1:
        raise InputError(in_several(found))
    return found[0] if found else DEFAULT_NAMESPACE


def in_several(namespaces: list[str]) -> str:
    return f"ttfleet has pods in the namespaces {listing(namespaces)}: name its own with ttfleet_operator_namespace"


def connection_for(options: Mapping[str, Any], *, cluster: bool | None) -> dict[str, Any]:
    """The connection options; empty for no cluster.

    With `cluster` unset, a cluster that is configured must answer: its nodes must never pass for bare hosts.
    """
    resolved = {} if cluster is False else connection.resolve(options)
    if cluster and not resolved:
        raise InputError("no cluster is configured: set KUBECONFIG")
    return resolved
