"""An entry of one of a policy's lists, such as a health gate or a validation's check."""

from __future__ import annotations

import hashlib
import json
from dataclasses import dataclass
from functools import cached_property

from ..._text import Json


@dataclass(frozen=True)
class NamedEntry:
    spec: Json

    @cached_property
    def id(self) -> str:
        """A digest of the entry. It is the same for one that two policies share, which then runs once."""
        return hashlib.sha256(json.dumps(self.spec, sort_keys=True).encode()).hexdigest()[:16]

    @property
    def name(self) -> str:
        return str(self.spec["name"])
