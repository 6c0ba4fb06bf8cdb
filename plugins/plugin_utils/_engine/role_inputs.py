"""The variables that a policy gives its role."""

from __future__ import annotations

from collections.abc import Sequence

from .._rules.policy.model import Policy
from .._rules.states import DRIVER
from .._text import Json


def driver_at_flash(policies: Sequence[Policy]) -> str:
    """The version that the first of the policies loads; empty if the flash comes under the present driver."""
    return policies[0].version if policies[0].kind == DRIVER else ""


def role_inputs(policy: Policy, url: str, sha256: str, signing: tuple[str, str]) -> Json:
    common = {"version": policy.version, "url": url, "sha256": sha256}
    if policy.kind == DRIVER:
        key, certificate = signing
        return {
            **common,
            "state": "absent" if policy.unmanages else "present",
            "force_unload": bool(policy.upgrade("forceUnload")),
            "rollback": policy.upgrade("rollbackOnFailure"),
            "take_over": bool(policy.spec.get("takeOver")),
            "custom_source": bool(policy.url or policy.sha256),
            "signing_key": key,
            "signing_cert": certificate,
        }
    rules = policy.flash_rules
    return {
        **common,
        "readback_version": rules.readback,
        "bundle_sha256": rules.bundle_sha256,
        "stock_bundle": rules.stock,
        "force_write": rules.force_write,
        "force_id": policy.revision,
        "homogenize": rules.homogenize,
        "continue_on_readback_failure": rules.continue_on_readback_failure,
        "allow_major_downgrade": rules.allow_major_downgrade,
        "allow_reboot": bool(policy.upgrade("allowReboot")),
        "timeout": policy.upgrade("flashTimeoutSeconds"),
    }
