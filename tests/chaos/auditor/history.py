"""All that was seen of one episode. It is plain data, so a test can make one up."""

from dataclasses import dataclass, field
from typing import NamedTuple

from .cluster import Cluster

ADMIN = "admin"


class Finding(NamedTuple):
    promise: int
    text: str


@dataclass(frozen=True)
class Change:
    """One watch event. The lab has one etcd, so `version` orders the changes of all resources."""

    version: int
    seen: float
    resource: str
    name: str
    object: dict | None


@dataclass
class Call:
    """A write, by ttfleet through the proxy or by the admin."""

    actor: str
    step: str
    time: float
    """When it was asked for. It took effect no earlier."""
    node: str = ""
    path: str = ""
    ok: bool = False
    version: int = 0
    """Of the change that it made, where the answer tells."""

    @property
    def by_ttfleet(self):
        return self.actor != ADMIN


@dataclass(frozen=True)
class Host:
    """A host's files. They stayed so until the next sample."""

    time: float = field(compare=False)
    driver: str
    chips: dict
    """The firmware of each chip on the bus."""
    staged: dict = field(default_factory=dict)
    """When each `kind version` was built or stored."""
    flash: str = ""
    swapping: bool = False
    squatted: bool = False
    """A process outside any pod holds a device."""
    sick: bool = False
    """A chip is hung or off the bus."""
    maintained: tuple = ()
    """The ids whose command has succeeded."""
    owes_reboot: bool = False


@dataclass(frozen=True)
class Rest:
    """ttfleet has had all the time that it could need."""

    cluster: Cluster
    hosts: dict
    mended: bool = False
    """Every obstacle has been taken away too."""
    unproven: frozenset = frozenset()
    """The nodes that have yet to pass their validation."""


@dataclass
class History:
    start: Cluster
    samples: dict
    """By node. Only these nodes are judged."""
    changes: list = field(default_factory=list)
    calls: list = field(default_factory=list)
    events: dict = field(default_factory=dict)
    """By node, from its events.jsonl."""
    hung: list = field(default_factory=list)
    cuts: list = field(default_factory=list)
    """(node, from, until) of each power cut or forced deletion."""
    rests: list = field(default_factory=list)
    idle_from: float = float("inf")
    """From here on, every host matched its policies."""
