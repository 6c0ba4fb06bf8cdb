"""The client of a program that runs in a pod, or beside a cluster with KUBECONFIG. It does not load Ansible."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager

from ..plugins.module_utils._errors import InputError
from ..plugins.plugin_utils._kube import connection
from ..plugins.plugin_utils._kube.client import Client


@contextmanager
def own_cluster() -> Iterator[Client]:
    if not (options := connection.resolve({})):
        raise InputError("no cluster is configured: set KUBECONFIG")
    with tempfile.TemporaryDirectory(prefix="ttfleet-") as scratch:
        yield Client(options, scratch, timeout=10)
