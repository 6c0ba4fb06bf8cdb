"""Why a host's chips cannot be flashed, from their readings alone. The plan and the host both ask here."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from .._versions import FlashRules
from .devices import ZEROS, Device, unreadable
from .flash_record import UNVERIFIED, FlashRecord


def refusal(
    rules: FlashRules, devices: Sequence[Device], chips: Mapping[str, str | None], record: FlashRecord | None
) -> str:
    """Why they cannot be flashed; empty if they can. `chips` has the versions that count, also of remote chips."""
    if record and record.state == UNVERIFIED and record.readback == rules.readback:
        mended = record.local_chips  # what they show may be stale
    else:
        mended = {device.address for device in devices if device.blank and record and record.needs_rewrite}
    accepted = ("", ZEROS) if rules.continue_on_readback_failure else ("",)
    if blank := unreadable(one for one in devices if one.blank not in accepted and one.address not in mended):
        return f"{', '.join(blank)}; once its workloads are gone, reset it with `tt-smi -r`, or reboot the host"
    known = {address: rules.readback if address in mended else version for address, version in chips.items()}
    return rules.refusal(known) or ""
