"""The cluster that a command's options point at."""

from __future__ import annotations

import argparse
import os
from contextlib import AbstractContextManager, suppress
from typing import Any

from ...plugins.plugin_utils._kube import installation, lease
from ...plugins.plugin_utils._kube.client import ApiError, Client, temporary_client
from ...plugins.plugin_utils._rules.objects.pods import DEFAULT_NAMESPACE
from ...plugins.plugin_utils._settings import connection_for


def connected(args: argparse.Namespace) -> AbstractContextManager[Client]:
    return temporary_client(connection_for(vars(args), cluster=True))


def optional_connection(args: argparse.Namespace) -> dict[str, Any]:
    """The connection of a command that can do without a cluster. Empty if there is none, or with --no-cluster."""
    return connection_for(vars(args), cluster=False if args.no_cluster else None)


def operator_namespace(client: Client, given: str | None) -> str:
    """Where the controller runs: as given, or else where its Lease was last renewed, or where its pods are."""
    if named := given or os.environ.get("TT_OPERATOR_NAMESPACE") or os.environ.get("OPERATOR_NAMESPACE"):
        return named
    try:
        leases = list(client.items(lease.ALL_PATH, fieldSelector=lease.BY_NAME))
    except ApiError as error:
        if error.status != 403:
            raise
        raise ApiError(f"cannot look for the controller's namespace; name it with --namespace: {error}", 403) from None
    newest = max(leases, key=lambda one: one.get("spec", {}).get("renewTime", ""), default=None)
    if newest:
        return str(newest["metadata"]["namespace"])
    with suppress(ApiError):  # a reader of the status need not be allowed to list pods
        return next(iter(installation.namespaces(client)), DEFAULT_NAMESPACE)
    return DEFAULT_NAMESPACE
