"""What the controller tells a node Job, and what the Job answers.

The order travels in the Job's environment and the answer in its termination message, so a Job needs no
credentials, and no Service that a drain could evict.
"""

from __future__ import annotations

import base64
import json
import zlib
from dataclasses import dataclass, field, replace
from enum import StrEnum

from ...module_utils._codec import (
    FLAG,
    NUMBER,
    OBJECT,
    TEXT,
    TEXTS,
    Choice,
    Format,
    Maybe,
    NewerFormatError,
    Struct,
    UnreadableError,
)
from ...module_utils._errors import InputError
from .._rules.components.registry import FIRMWARE
from .._rules.objects.node_report import Baseline, Reading
from .._rules.snapshot import Fault
from .._text import Json

ORDER_VARIABLE = "TTFLEET_ORDER"
_ANSWER_BYTES = 4096  # the kubelet keeps no more
_MOST_HOLDERS = 12


class Work(StrEnum):
    OBSERVE = "observe"
    PREPARE = "prepare"
    ACTIVATE = "activate"
    REBOOT = "reboot"
    VALIDATE = "validate"
    ROLL_BACK = "rollback"
    RESUME = "resume"
    CLEAN = "clean"
    SLURM = "slurm"


class Cue(StrEnum):
    GO = "go"
    OFF = "off"


@dataclass(frozen=True)
class Order:
    work: Work
    node: str
    attempt: str
    """Tells this Job from an earlier one of the same name."""
    kind: str = ""
    policy: str = ""
    revision: str = ""
    inputs: Json = field(default_factory=dict)
    """For the role."""
    timeout: float = 0
    # With the rest, a later controller can take the Job's answer as if it had given the order itself.
    baseline: Baseline = field(default_factory=Baseline)
    slot_since: float | None = None
    prepared: tuple[str, ...] = ()
    rebooted: bool = False
    on_cue: bool = False
    """The Job gets ready, and touches nothing until it is told to go."""
    programs: tuple[str, ...] = ()
    """Those that the host must have, for the validation that follows the work."""

    @property
    def is_flash(self) -> bool:
        return self.work is Work.ACTIVATE and self.kind == FIRMWARE.name

    @property
    def policy_key(self) -> str:
        return f"{self.kind}/{self.policy}".strip("/")

    def dumps(self) -> str:
        # The kubelet would expand $(NAME) in a user's text.
        return _ORDER.dumps(self).replace("$", "\\u0024")

    @classmethod
    def loads(cls, text: str) -> Order:
        try:
            return _ORDER.loads(text, "the order")
        except NewerFormatError as error:
            raise InputError(f"this needs a newer node image: {error}") from None
        except UnreadableError:
            raise InputError(f"{ORDER_VARIABLE} holds no order that this release of ttfleet can read") from None


_ORDER_KEYS = {
    **dict.fromkeys(("node", "attempt", "kind", "policy", "revision"), TEXT),
    "work": Choice(Work),
    "inputs": OBJECT,
    "timeout": NUMBER,
    "slot_since": Maybe(NUMBER),
    "prepared": TEXTS,
    "baseline": Struct(Baseline, {"generation": NUMBER, "boot_id": TEXT}),
    "rebooted": FLAG,
    "on_cue": FLAG,
    "programs": TEXTS,
}
# An image that knows no cue must refuse the order, or it would act before the drain. Likewise, one that
# cannot validate must refuse before the cordon.
_ORDER = Format(Struct(Order, _ORDER_KEYS, since={"on_cue": 2, "programs": 3}), newest=3, skips_unknown=True)


@dataclass(frozen=True)
class _PackedAnswer:
    fault: Fault | None
    download_failed: bool
    reading: str | None


_FAULT = Struct(Fault, {"message": TEXT, "kind": TEXT, "reason": TEXT})
_ANSWER_KEYS = {"fault": Maybe(_FAULT), "downloadFailed": FLAG, "reading": Maybe(TEXT)}
_ANSWER = Format(
    Struct(_PackedAnswer, _ANSWER_KEYS, attributes={"downloadFailed": "download_failed"}), skips_unknown=True
)


@dataclass(frozen=True)
class Answer:
    """What a Job reports. With neither a reading nor a fault, it began and did not finish."""

    reading: Reading | None = None
    fault: Fault | None = None
    download_failed: bool = False

    def dumps(self) -> str:
        """The facts are compressed, so that those of 32 chips fit. A long message gives way to them."""
        reading = self.reading and replace(
            self.reading, facts=replace(self.reading.facts, holders=self.reading.facts.holders[:_MOST_HOLDERS])
        )
        packed = (
            base64.b64encode(zlib.compress(json.dumps(reading.to_dict()).encode(), 9)).decode() if reading else None
        )
        fault = self.fault
        while True:
            text = _ANSWER.dumps(_PackedAnswer(fault, self.download_failed, packed))
            if len(text) <= _ANSWER_BYTES or not fault or len(fault.message) < 100:
                return text
            third = len(fault.message) // 3
            fault = replace(fault, message=f"{fault.message[:third]} ... {fault.message[-third:]}")

    @classmethod
    def loads(cls, text: str) -> Answer | None:
        """None if no ttfleet wrote it."""
        try:
            packed = _ANSWER.loads(text, "the answer")
            unpacked = packed.reading and json.loads(zlib.decompress(base64.b64decode(packed.reading)))
        except NewerFormatError as error:
            return cls(fault=Fault(str(error)))
        except (UnreadableError, ValueError, zlib.error):
            return None
        return cls(Reading.from_dict(unpacked) if unpacked else None, packed.fault, packed.download_failed)
