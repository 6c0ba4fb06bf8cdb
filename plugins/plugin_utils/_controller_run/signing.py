"""The certificates in the Secrets that policies name, so that the controller notices a new signing key."""

from __future__ import annotations

import math
import time
from contextlib import suppress
from dataclasses import replace

from ...module_utils._errors import InputError
from ...module_utils._host import certificates
from .._kube.client import ApiError
from .._kube.cluster import Cluster
from .._rules.policy.model import Policy

_SECONDS = 5  # it may get Secrets, but not watch them


class Certificates:
    def __init__(self, cluster: Cluster, namespace: str) -> None:
        self._cluster, self._namespace = cluster, namespace
        self._known: dict[str, tuple[float, str]] = {}

    def added_to(self, policy: Policy) -> Policy:
        """One that cannot be read leaves the last in force. The Job that mounts it then says what is wrong."""
        name = "" if policy.defect else policy.spec.get("signing", {}).get("secretRef", {}).get("name")
        if not name:
            return policy
        expires, identity = self._known.get(name, (-math.inf, ""))
        if time.monotonic() > expires:
            with suppress(ApiError, InputError, KeyError):
                identity = certificates.identity(self._cluster.secret(self._namespace, name)["tls.crt"])
            self._known[name] = time.monotonic() + _SECONDS, identity
        return replace(policy, certificate=identity)
