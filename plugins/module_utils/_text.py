"""Text from hosts and clusters, made safe to show."""

from __future__ import annotations

import re

# Also what reverses the direction of text, and half a character, which cannot be encoded.
_CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """A host's output must not be able to steer the terminal."""
    return _CONTROL.sub(" ", text)
