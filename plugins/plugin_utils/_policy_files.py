"""Reading policies from wherever a user keeps them."""

from __future__ import annotations

from pathlib import Path

from ..module_utils._errors import InputError
from ..module_utils._fleet.documents import MAX_BYTES
from ..module_utils._fleet.manifests import read_policies
from ..module_utils._fleet.policy import Policy


def read_policy_file(name: str) -> tuple[Policy, ...]:
    if not name:
        raise InputError("policy is empty: give a file, or leave it out to use the cluster's policies")
    try:
        with Path(name).expanduser().open("rb") as stream:
            return tuple(read_policies(stream.read(MAX_BYTES + 1), name))
    except OSError as error:
        raise InputError(f"{name}: cannot read the policy file: {error.strerror}") from None
