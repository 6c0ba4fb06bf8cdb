"""The options of the two firmware modules. They are apart because a host compiles all that a module imports."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ._host.firmware import Flash
from ._versions import FlashRules, firmware_release, readback_of

FLASH_OPTIONS = {
    "version": {"type": "str", "required": True},
    "readback_version": {"type": "str"},
    "bundle_sha256": {"type": "str", "default": ""},
    "stock_bundle": {"type": "bool", "default": False},
    "force_write": {"type": "bool", "default": False},
    "force_id": {"type": "str", "default": ""},
    "homogenize": {"type": "bool", "default": False},
    "continue_on_readback_failure": {"type": "bool", "default": False},
    "allow_downgrade": {"type": "bool", "default": False},
    "allow_major_downgrade": {"type": "bool", "default": False},
    "tt_flash": {"type": "str", "default": "tt-flash"},
    "timeout": {"type": "int", "default": 900},
    "allow_reboot": {"type": "bool", "default": False},
}


def flash_from(params: Mapping[str, Any]) -> Flash:
    version = firmware_release(params["version"])
    rules = FlashRules(
        readback=params["readback_version"] or readback_of(version),
        force_write=params["force_write"],
        homogenize=params["homogenize"],
        continue_on_readback_failure=params["continue_on_readback_failure"],
        allow_downgrade=params["allow_downgrade"],
        allow_major_downgrade=params["allow_major_downgrade"],
        bundle_sha256=params["bundle_sha256"],
        stock=params["stock_bundle"],
    )
    return Flash(
        version,
        rules,
        token=params["force_id"],
        executable=params["tt_flash"],
        timeout=params["timeout"],
        allow_reboot=params["allow_reboot"],
        driver=params.get("driver_version") or "",
        follows_repair=bool(params.get("follows_repair")),
    )
