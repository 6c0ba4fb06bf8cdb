"""A decision, as the variables that a playbook acts on."""

from __future__ import annotations

from collections.abc import Sequence

from .._rules.components.registry import KINDS
from .._rules.policy.component import Staging
from .._rules.policy.model import Policy
from .._text import Json
from .workspace import Setup

NONE: Json = {
    **dict.fromkeys(("granted", "load", "drain", "reboot", "rebooted", "resume", "drained", "waiting"), False),
    "roles": [],
    "power_cycle": [],
    "reboot_timeout": 0,
    **{kind.name: {} for kind in KINDS},
}


def for_policies(policies: Sequence[Policy], setup: Setup, more: Json | None = None) -> Json:
    """The roles that have work to do, in order, and under each kind's name its role's inputs. The first gets `more`."""
    inputs = {one.kind.name: one.component.role_inputs(_staging(one, setup), policies) for one in policies}
    if more:
        inputs[policies[0].kind.name] |= more
    return {**inputs, "roles": [one.component.role for one in policies if one.component.role]}


def _staging(policy: Policy, setup: Setup) -> Staging:
    # The file on the control node, not the policy's URL: that may hold a token, and these are logged.
    return Staging(setup.artifacts.get(policy.revision, ""), policy.sha256, *setup.signing.get(policy.revision, ()))
