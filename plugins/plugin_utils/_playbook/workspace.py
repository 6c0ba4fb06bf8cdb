"""What the workers of one run share: a private folder that ends with the run.

Ansible forks a worker for each task, so nothing stays in memory between steps. None of this is needed to
recover from a crash; that is what the ledger, the nodes and the hosts are for.
"""

from __future__ import annotations

import hashlib
import pickle
import shutil
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from enum import Enum, auto
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from ...module_utils._errors import InputError
from ...module_utils._files import is_locked, locked, write_atomically
from ...module_utils._host.facts import Facts
from ...module_utils._host.programs import Programs
from .._engine.fleet_index import FleetIndex
from .._engine.node_driver import Memory
from .._engine.webhook import Receiver
from .._report.result_table import Result
from .._rules.fleet.host_identity import InventoryHost
from .._rules.marks.node_status import Record, Report, following
from .._rules.objects.node import Node
from .._rules.policy.component import Kind
from .._rules.policy.model import Policy
from .._rules.snapshot import Candidate, MemberState, Progress, Run
from .._rules.states import UP_TO_DATE
from .._text import Json

if TYPE_CHECKING:
    from .._stores.ssh import CoordinationHost
    from .approval import Approval


@dataclass
class Setup:
    run: Run
    pid: int
    connection: Mapping[str, Any]
    """How to reach the cluster. Empty if there is none."""
    state_dir: str
    from_file: tuple[Policy, ...] | None
    reconnect_timeout: float = 60
    reads_hosts: bool = True
    looks_for: str = ""
    """What a command that only looks, and so needs no policy, asks of each host: `facts`, `programs` or `history`."""
    clock_offset: float = 0
    receiver: Receiver | None = None
    report: str = ""
    """The file for the run's HTML report."""
    coordination_host: CoordinationHost | None = None
    approval: Approval | None = None
    awx_job_id: str = ""
    left_out: Mapping[str, Node] = field(default_factory=dict)
    """The inventory's hosts that are not in this run, such as by --limit. They may be members of a group."""
    # The rest is filled in by planning.
    rounds: int = 0
    index: FleetIndex = field(default_factory=FleetIndex)
    hosts: Mapping[str, str] = field(default_factory=dict)
    """Inventory names by node name."""
    queue: tuple[str, ...] = ()
    """Node names, in the order of their turns."""
    next_canaries: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    bare_nodes: Mapping[str, Node] = field(default_factory=dict)
    started: frozenset[str] = frozenset()
    """The policies whose start has been announced."""
    artifacts: dict[str, str] = field(default_factory=dict)
    defects: dict[str, str] = field(default_factory=dict)
    """Like `artifacts`, by policy revision: the downloaded file, or why there is none."""
    signing: dict[str, tuple[str, str]] = field(default_factory=dict)
    """Likewise, the files that hold a Secret's key and certificate."""
    references: dict[str, tuple[str, str]] = field(default_factory=dict)
    """Likewise, `Policy.digest` and `Policy.certificate`."""
    results: tuple[Result, ...] | None = None
    """What became of each host, once the run has been closed."""
    stats: Mapping[str, Any] = field(default_factory=dict)
    """What check mode has to hand on."""


class Stage(Enum):
    QUEUED = auto()
    STARTED = auto()
    DROPPED = auto()
    """It held a slot when Ansible stopped running tasks for it."""
    FINISHED = auto()


class Standby(NamedTuple):
    """The process that waits on a host to do the work of one policy revision."""

    revision: str
    process: Json


@dataclass
class Entry(Memory):
    """One host's part in the run. Only the worker for that host writes it while a play runs."""

    host: InventoryHost
    progress: Progress
    before: Facts | None
    node: Node
    stage: Stage = Stage.QUEUED
    rank: int = 0
    candidate: Candidate | None = None
    member: MemberState | None = None
    unit: str = ""
    """A name that the hosts share which take their turn together."""
    wide: bool = False
    """Its unit has more hosts than there are forks, so they cannot all wait for each other at once."""
    in_lockstep: bool = False
    """Its play is linear, so it must never block for another member."""
    orders: tuple[Policy, ...] = ()
    """The work last handed to the playbook."""
    standby: Standby | None = None
    rebooting: bool = False
    selected: bool = False
    """Some policy owns the host and is free to change it."""
    shown: dict[str, tuple[str, str]] = field(default_factory=dict)
    out_since: float = 0
    seconds_out: float = 0
    programs: Programs | None = None
    history: str = ""
    """Like `programs`, only if the setup looks for it."""
    records: dict[Kind, Record] = field(default_factory=dict)
    """The status records that a Node would carry, for this run alone, and also for a host outside any cluster."""

    def remember(self, reports: Iterable[Report], now: float) -> None:
        for report in reports:
            if report.owns:
                old, out = self.records.get(report.policy.kind), bool(self.out_since)
                self.records[report.policy.kind] = following(
                    old, report, observed_at=0, now=now, out=out, crossing=True
                )

    @property
    def is_done(self) -> bool:
        return bool(self.shown) and all(state in UP_TO_DATE for state, _ in self.shown.values())


class Workspace:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._others: dict[str, tuple[bytes, Entry]] = {}

    def reset(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)
        self.folder.mkdir(mode=0o700, parents=True)

    def setup(self) -> Setup:
        try:
            setup: Setup = pickle.loads((self.folder / "setup").read_bytes())
        except FileNotFoundError:
            raise InputError("no rollout is under way: run the step load first") from None
        return setup

    def save_setup(self, setup: Setup) -> None:
        self._save(self.folder / "setup", setup)

    def entry(self, host: str) -> Entry:
        entry: Entry = pickle.loads(self._stored_entry(host))
        return entry

    def other_entry(self, host: str) -> Entry:
        """Another worker's entry, which must not be changed. It is asked for at every step, so a copy is kept."""
        stored = self._stored_entry(host)
        if self._others.get(host, (b"",))[0] != stored:
            self._others[host] = stored, pickle.loads(stored)
        return self._others[host][1]

    def entries(self) -> list[Entry]:
        entries = [pickle.loads(path.read_bytes()) for path in self.folder.glob("hosts/[!.]*")]
        return sorted(entries, key=lambda entry: entry.host.name)

    def save(self, entry: Entry) -> None:
        self._save(self._entry_path(entry.host.name), entry)

    @contextmanager
    def ticket(self, entry: Entry) -> Iterator[None]:
        """A place in the line for slots. It is a lock, so a worker that dies gives it up."""
        path = self.folder / "line" / str(entry.rank)
        try:
            with locked(path, timeout=5):
                yield
        finally:
            with suppress(FileNotFoundError):
                path.unlink()
                self.ring()

    def line(self) -> list[int]:
        """The ranks of the hosts that wait for a slot."""
        return sorted(int(path.name) for path in self.folder.glob("line/*") if is_locked(path))

    def ring(self) -> None:
        """Wake the workers that wait, so that they need not poll the API."""
        (self.folder / "bell").write_text(str(time.monotonic_ns()))

    def bell(self) -> str:
        try:
            return (self.folder / "bell").read_text()
        except FileNotFoundError:
            return ""

    def sleep(self, seconds: float, heard: str) -> None:
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline and self.bell() == heard:
            time.sleep(0.02)

    def _entry_path(self, host: str) -> Path:
        return self.folder / "hosts" / hashlib.sha256(host.encode()).hexdigest()

    def _stored_entry(self, host: str) -> bytes:
        try:
            return self._entry_path(host).read_bytes()
        except FileNotFoundError:
            advice = "run the step observe for it before the step plan"
            raise InputError(f"{host} is not part of the rollout: {advice}") from None

    def _save(self, path: Path, value: object) -> None:
        write_atomically(path, pickle.dumps(value), mode=0o600, durable=False)
