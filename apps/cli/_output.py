"""What a command prints: JSON or YAML for programs; for people text, in colour only on a terminal."""

from __future__ import annotations

import json
import os
import re
import sys
from collections.abc import Callable
from enum import IntEnum
from typing import TYPE_CHECKING

import yaml

from ...plugins.plugin_utils._text import Json, printable

if TYPE_CHECKING:
    from ...plugins.plugin_utils._rules.reporting.generated_policies import Generated

FOR_PROGRAMS = ("json", "yaml")
_COLOUR_CODE = r"\x1b\[\d+m"


class Colour(IntEnum):
    BOLD = 1
    DIM = 2
    RED = 31
    GREEN = 32
    YELLOW = 33
    CYAN = 36


def show(output: str, data: Json, text: Callable[[], str]) -> None:
    """Print `data` or `text()`, as -o says. `text` answers for its own control characters, as `table` does."""
    print(serialised(output, data) if output in FOR_PROGRAMS else text(), flush=True)


def serialised(output: str, data: Json) -> str:
    """`data` as JSON or YAML. Both escape all that is not printable ASCII."""
    if output == "json":
        return json.dumps(data, indent=2)
    plain = json.loads(json.dumps(data))  # with no enums or tuples, and nothing shared that would get an anchor
    return yaml.safe_dump(plain, sort_keys=False, width=sys.maxsize).rstrip("\n")


def show_policies(generated: Generated, title: str) -> None:
    """Policies as a file holds them. The notes are comments in it, and also go to a person who has redirected it."""
    notes = [printable(line).replace("\n", " ") for line in generated.lines()]
    comments = "".join(f"# {line}\n".encode("ascii", "backslashreplace").decode() for line in (title, *notes))
    print(comments + "".join(f"---\n{serialised('yaml', one)}\n" for one in generated.manifests), end="", flush=True)
    if not sys.stdout.isatty():
        sys.stderr.writelines(f"{note}\n" for note in notes)


def is_terminal() -> bool:
    return sys.stdout.isatty() and os.environ.get("TERM") != "dumb"


def paint(text: str, colour: Colour | None) -> str:
    """The text made printable, and in that colour if a terminal is to show it and NO_COLOR does not object."""
    text = printable(text)
    if colour and text and is_terminal() and not os.environ.get("NO_COLOR"):
        return f"\x1b[{colour}m{text}\x1b[0m"
    return text


def clipped(line: str, width: int) -> str:
    """The line cut to `width`. One that is too long loses its colours, and ends in a sign that it was cut."""
    plain = re.sub(_COLOUR_CODE, "", line)
    return line if len(plain) <= width else f"{plain[: width - 1]}>"
