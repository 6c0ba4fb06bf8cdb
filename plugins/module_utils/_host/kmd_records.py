"""What a host stores about its driver: each build, what is installed, an unfinished swap and a failed one."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from .._codec import FLAG, TEXT, TEXTS, Format, Maybe, Named, Struct
from .system import STATE, Record


@dataclass(frozen=True)
class BuildRecord:
    """All that went into a cached module, and the SHA-256 of what came out."""

    source: str
    headers: str
    compiler: str
    certificate: str
    module: str
    key: str = ""
    custom: bool | None = None
    """The source was asked for in place of the release's archive. None where the release that built it did not say;
    `certificate` is then the SHA-256 of the file as it was given, which may have been PEM."""


@dataclass(frozen=True)
class Origin:
    """What a module was built from and signed with. Each is empty if it is not known."""

    version: str = ""
    source: str = ""
    custom: bool = False
    certificate: str = ""


@dataclass(frozen=True)
class Installed:
    modules: Mapping[str, Origin] = field(default_factory=dict)
    """By the SHA-256 of each installed file."""
    hook: Origin = field(default_factory=Origin)
    """The origin of any other file, which the kernel hook has built since."""


@dataclass(frozen=True)
class Before:
    """The host as it was. It stays on disk until a swap has ended one way or the other, so that the run after a
    kill or a failure neither takes a half-working driver for a good one nor forgets the way back."""

    module: str | None
    bound: tuple[str, ...]
    readable: tuple[str, ...]
    reloads: bool = False
    """The swap loads a module. The one in the kernel may then be either build, and no file tells which."""
    custom: bool = False
    """One of those builds is from a custom source."""


@dataclass(frozen=True)
class Failure:
    version: str


BUILD = Format(
    Struct(
        BuildRecord,
        {
            "source": TEXT,
            "headers": TEXT,
            "compiler": TEXT,
            "certificate": TEXT,
            "module": TEXT,
            "key": TEXT,
            "custom": Maybe(FLAG),
        },
        since={"custom": 1},
    )
)
_ORIGIN = Struct(Origin, {"version": TEXT, "source": TEXT, "custom": FLAG, "certificate": TEXT})
INSTALLED = Record(f"{STATE}/installed.json", Format(Struct(Installed, {"modules": Named(_ORIGIN), "hook": _ORIGIN})))
SWAP = Record(
    f"{STATE}/swap.json",
    Format(
        Struct(
            Before,
            {"module": Maybe(TEXT), "bound": TEXTS, "readable": TEXTS, "reloads": FLAG, "custom": FLAG},
            since={"reloads": 1, "custom": 1},
        )
    ),
)
FAILURE = Record(f"{STATE}/failed-swap.json", Format(Struct(Failure, {"version": TEXT})))
