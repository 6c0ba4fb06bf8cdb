"""What the controller tells a node Job, and what the Job answers.

The order travels in the Job's environment and the answer in its termination message, so a Job needs no
credentials, and no Service that a drain could evict.
"""

from __future__ import annotations

import base64
import json
import zlib
from dataclasses import asdict, dataclass, field, fields, replace
from enum import StrEnum

from .._errors import InputError
from .readings import Baseline, Reading
from .snapshot import Fault
from .vocabulary import FIRMWARE, Json

ORDER_VARIABLE = "TTFLEET_ORDER"
_FORMAT = 1
_FORMAT_ON_CUE = 2  # an image that knows no cue must refuse the order, or it would act before the drain
_ANSWER_BYTES = 4096  # the kubelet keeps no more
_MOST_HOLDERS = 12


class Work(StrEnum):
    OBSERVE = "observe"
    PREPARE = "prepare"
    ACTIVATE = "activate"
    REBOOT = "reboot"
    RESUME = "resume"
    CLEAN = "clean"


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

    @property
    def is_flash(self) -> bool:
        return self.work is Work.ACTIVATE and self.kind == FIRMWARE.name

    @property
    def policy_key(self) -> str:
        return f"{self.kind}/{self.policy}".strip("/")

    def dumps(self) -> str:
        # The kubelet would expand $(NAME) in a user's text.
        return json.dumps({"format": _FORMAT_ON_CUE if self.on_cue else _FORMAT, **asdict(self)}).replace(
            "$", "\\u0024"
        )

    @classmethod
    def loads(cls, text: str) -> Order:
        try:
            data = json.loads(text)
            if data["format"] not in (_FORMAT, _FORMAT_ON_CUE):
                raise InputError(f"the order is in format {data['format']}, which needs a newer node image")
            known = {one.name: data[one.name] for one in fields(cls) if one.name in data}
            parts = {"work": Work(data["work"]), "baseline": Baseline(**data["baseline"])}
            return cls(**{**known, **parts, "prepared": tuple(data["prepared"])})
        except (ValueError, KeyError, TypeError):
            raise InputError(f"{ORDER_VARIABLE} holds no order that this release of ttfleet can read") from None


@dataclass(frozen=True)
class Answer:
    """With neither a reading nor a fault, the Job began and did not finish."""

    reading: Reading | None = None
    fault: Fault | None = None
    download_failed: bool = False

    def dumps(self) -> str:
        """The facts are compressed, so that those of 32 chips fit. A long message gives way to them."""
        reading = self.reading and replace(
            self.reading, facts=replace(self.reading.facts, holders=self.reading.facts.holders[:_MOST_HOLDERS])
        )
        packed = reading and base64.b64encode(zlib.compress(json.dumps(reading.to_dict()).encode(), 9)).decode()
        fault = self.fault
        while True:
            answer = {"fault": fault and asdict(fault), "downloadFailed": self.download_failed, "reading": packed}
            text = json.dumps({"format": _FORMAT, **answer})
            if len(text) <= _ANSWER_BYTES or not fault or len(fault.message) < 100:
                return text
            third = len(fault.message) // 3
            fault = replace(fault, message=f"{fault.message[:third]} ... {fault.message[-third:]}")

    @classmethod
    def loads(cls, text: str) -> Answer | None:
        """None if no ttfleet wrote it."""
        try:
            data = json.loads(text)
            unpacked = data["reading"] and json.loads(zlib.decompress(base64.b64decode(data["reading"])))
            answer = cls(
                Reading.from_dict(unpacked) if unpacked else None,
                Fault(**data["fault"]) if data["fault"] else None,
                data["downloadFailed"],
            )
            return answer if data["format"] == _FORMAT else None
        except (ValueError, KeyError, TypeError, zlib.error):
            return None
