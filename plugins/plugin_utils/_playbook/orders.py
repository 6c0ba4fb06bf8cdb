"""A decision, as the variables that a playbook acts on."""

from __future__ import annotations

from collections.abc import Sequence

from .._engine.role_inputs import driver_at_flash, role_inputs
from .._rules.policy.model import Policy
from .._rules.states import DRIVER, FIRMWARE, KINDS
from .._text import Json
from .workspace import Setup

NONE: Json = {
    **dict.fromkeys(("granted", "load", "drain", "reboot", "resume", "drained", "waiting"), False),
    "driver_last": False,
    **{kind.name: {} for kind in KINDS},
}


def for_policies(policies: Sequence[Policy], setup: Setup) -> Json:
    # The file on the control node, not the policy's URL: that may hold a token, and these are logged.
    work = {
        one.kind.name: role_inputs(
            one, setup.artifacts.get(one.revision, ""), one.sha256, setup.signing.get(one.revision, ("", ""))
        )
        for one in policies
        if not one.maintenance
    }
    if FIRMWARE.name in work:
        work[FIRMWARE.name]["driver_version"] = driver_at_flash(policies)
    return {**work, "driver_last": list(work) == [FIRMWARE.name, DRIVER.name]}
