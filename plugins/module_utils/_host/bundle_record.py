"""Which bundle was last written to the chips, which themselves report only its version."""

from __future__ import annotations

from dataclasses import dataclass

from .._codec import FLAG, TEXT, Format, Struct
from .._versions import FlashRules, same_firmware
from .system import STATE, Record


@dataclass(frozen=True)
class WrittenBundle:
    readback: str
    sha256: str
    custom: bool
    """It was named in place of the release's own."""


BUNDLE = Struct(WrittenBundle, {"readback": TEXT, "sha256": TEXT, "custom": FLAG})
RECORD = Record(f"{STATE}/bundle.json", Format(BUNDLE))


def is_another(written: WrittenBundle | None, rules: FlashRules) -> bool:
    """Whether the chips are known to hold the wanted version from another bundle. A doubt is no reason to flash."""
    if written is None or not same_firmware(written.readback, rules.readback):
        return False
    return written.sha256 != rules.bundle_sha256.lower() if rules.bundle_sha256 else rules.stock and written.custom
