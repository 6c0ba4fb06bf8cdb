"""The host as a node of Slurm, if it is one: how that is found out, and what Slurm says of it."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace

from .._codec import NUMBER, TEXT, TEXTS, Format, Many, Struct
from .system import NOT_FOUND, STATE, Host, Outcome, ReadError, Record

TURN_REASON = "ttfleet: out of service for a rollout"
SICK_REASON = "ttfleet: sick chip: "
"""How the reason begins with which a health check drains."""
_DAEMONS = ("slurmd", "slurmd-wlm")
_USUAL_FILES = ("/etc/slurm/slurm.conf", "/etc/slurm-llnl/slurm.conf", "/run/slurm/conf/slurm.conf")
_CLOSED = {"DRAIN", "DOWN", "FAIL", "FUTURE"}
_OCCUPIED = {"ALLOCATED", "MIXED", "COMPLETING"}
_MOST_JOBS, _MOST_CHARACTERS = 8, 200  # the facts must fit a Job's answer
_COMMAND_SECONDS = 120


@dataclass(frozen=True)
class SlurmJob:
    id: str
    name: str = ""
    ends: float = 0
    """When its time limit ends it; 0 if it has none."""

    def __str__(self) -> str:
        return f"Slurm job {self.id} ({self.name})" if self.name else f"Slurm job {self.id}"


@dataclass(frozen=True)
class SlurmNode:
    name: str
    state: tuple[str, ...] = ()
    """The base state and the flags, as in IDLE and DRAIN."""
    reason: str = ""
    jobs: tuple[SlurmJob, ...] = ()
    """Those that end last."""
    slurmd_started: int = 0
    drained_at: float = 0
    """When a turn drained it, by the run's clock. 0 if no turn has."""
    error: str = ""
    """Why Slurm could not be asked."""

    @property
    def is_closed(self) -> bool:
        """Whether Slurm starts no job on it."""
        return not _CLOSED.isdisjoint(self.state)

    @property
    def is_sick(self) -> bool:
        return self.is_closed and self.reason.startswith(SICK_REASON)

    @property
    def is_closed_for_turn(self) -> bool:
        """Whether the reason is a turn's. From 23.02 on, Slurm adds " : Not responding" to that of a silent node."""
        return self.is_closed and self.reason.partition(" : ")[0] == TURN_REASON

    @property
    def is_closed_by_us(self) -> bool:
        return self.is_sick or self.is_closed_for_turn

    @property
    def is_anothers(self) -> bool:
        """Whether an admin, or Slurm itself, has taken it out. A reboot that is pending would come in mid-flash."""
        return (self.is_closed and not self.is_closed_by_us) or any("REBOOT" in flag for flag in self.state)

    @property
    def is_held(self) -> bool:
        """Whether a turn has drained it, and has yet to undo that."""
        return bool(self.drained_at) or self.is_closed_for_turn

    @property
    def is_occupied(self) -> bool:
        return bool(self.jobs) or not _OCCUPIED.isdisjoint(self.state)


_JOB = Struct(SlurmJob, {"id": TEXT, "name": TEXT, "ends": NUMBER})
_TEXTS = dict.fromkeys(("name", "reason", "error"), TEXT)
_TIMES = dict.fromkeys(("slurmd_started", "drained_at"), NUMBER)
SLURM_NODE = Struct(SlurmNode, {**_TEXTS, **_TIMES, "state": TEXTS, "jobs": Many(_JOB)})


@dataclass(frozen=True)
class Client:
    """How Slurm's commands are run for this host. Each part is empty if the default will do."""

    node: str = ""
    folder: str = ""
    conf: str = ""

    def run(self, host: Host, program: str, *arguments: str) -> Outcome:
        settings = ["SLURM_TIME_FORMAT=%s"]
        if self.conf:
            settings.append(f"SLURM_CONF={self.conf}")
        path = f"{self.folder}/{program}" if self.folder else program
        return host.run("env", *settings, path, *arguments, timeout=_COMMAND_SECONDS)


@dataclass(frozen=True)
class Hold:
    """The record of a turn's drain. With it the node is found again after a reboot, before slurmd is up."""

    client: Client
    since: float
    boot_id: str
    slurmd_started: int
    """As Slurm last gave it before a reboot."""


_CLIENT = Struct(Client, dict.fromkeys(("node", "folder", "conf"), TEXT))
_HOLD = Struct(Hold, {"client": _CLIENT, "since": NUMBER, "boot_id": TEXT, "slurmd_started": NUMBER})
HOLD = Record(f"{STATE}/slurm.json", Format(_HOLD))


def read(host: Host) -> SlurmNode | None:
    """What Slurm says of the host; None if it is no node of Slurm."""
    found = find(host)
    return found[1] if found else None


def find(host: Host) -> tuple[Client, SlurmNode] | None:
    """How to ask Slurm, and what it says of the host; None if that is no node.

    A host that runs slurmd is a node. One that only has Slurm's configuration is, if the controller says so.
    """
    hold = HOLD.load(host)
    known = hold.client if hold else _client_of_daemon(host)
    if not (known or any(map(host.exists, _USUAL_FILES))):
        return None
    client = known or Client()
    if not client.node:
        client = replace(client, node=_own_name(host, client))
    node = replace(_ask(host, client), drained_at=hold.since if hold else 0)
    return (client, node) if known or not node.error else None


def _client_of_daemon(host: Host) -> Client | None:
    for folder in _daemons(host):
        words, environment = (host.read(f"{folder}/cmdline") or "").split("\0"), {}
        with suppress(ReadError):  # any user may ask Slurm, though only root may read this
            environment = dict(one.partition("=")[::2] for one in (host.read(f"{folder}/environ") or "").split("\0"))
        prefix = words[0].rpartition("/sbin/")[0]
        beside = f"{prefix}/bin" if prefix and host.is_file(f"{prefix}/bin/scontrol") else ""
        return Client(_option(words, "-N"), beside, _option(words, "-f") or environment.get("SLURM_CONF", ""))
    return None


def _daemons(host: Host) -> Iterator[str]:
    """The folders in /proc of root's slurmd. One in a pod is Kubernetes's to drain, and any user can name a process."""
    for folder in (f"/proc/{pid}" for pid in host.entries("/proc") if pid.isdigit()):
        with suppress(ReadError, FileNotFoundError, ProcessLookupError):
            is_daemon = host.read(f"{folder}/comm") in _DAEMONS
            is_roots = is_daemon and host.path(folder).stat().st_uid == host.path("/proc").stat().st_uid
            if is_roots and not re.search("kubepods|docker|libpod", host.read(f"{folder}/cgroup") or ""):
                yield folder


def _option(words: list[str], flag: str) -> str:
    joined = (word[len(flag) :] for word in words if word.startswith(flag))
    return next((value for word, value in zip(words, words[1:]) if word == flag), "") or next(joined, "")


def _own_name(host: Host, client: Client) -> str:
    hostname = (host.read("/proc/sys/kernel/hostname") or "").partition(".")[0]
    for asked in ([hostname], []):  # with none, Slurm also tries the host's full name and its addresses
        aliases = client.run(host, "scontrol", "show", "aliases", *asked)
        lines = [line for line in aliases.output.splitlines() if not line.startswith("scontrol:")]
        if aliases.ok and (names := " ".join(lines).split()):
            return names[0]
    return hostname


def _ask(host: Host, client: Client) -> SlurmNode:
    shown = client.run(host, "scontrol", "show", "node", client.node)
    state = re.search(r"(?m)^\s+State=(\S+)", shown.output)
    if not (shown.ok and state):
        return SlurmNode(client.node, error=complaint("scontrol", shown))
    listed = client.run(host, "squeue", "--all", "--noheader", f"--nodelist={client.node}", "--format=job %i %e %j")
    if not listed.ok:
        return SlurmNode(client.node, error=complaint("squeue", listed))
    jobs = [
        SlurmJob(identity, name[:40], int(ends) if ends.isdecimal() else 0)
        for identity, ends, name in re.findall(r"(?m)^job (\S+) (\S+) ?(.*)$", listed.output)
    ]
    reason = re.search(r"(?m)^\s+Reason=(.*?)(?: \[[^\[\]]*@[^\[\]]*\])?$", shown.output)
    started = re.search(r"\bSlurmdStartTime=(\d+)", shown.output)
    return SlurmNode(
        client.node,
        tuple(re.findall(r"[A-Z_]+", state[1])),
        reason[1][:_MOST_CHARACTERS] if reason else "",
        tuple(sorted(jobs, key=lambda job: (bool(job.ends), -job.ends, job.id))[:_MOST_JOBS]),
        int(started[1]) if started else 0,
    )


def complaint(program: str, outcome: Outcome) -> str:
    if outcome.code == NOT_FOUND:
        return f"the host runs slurmd, but has no {program}"
    return f"{program} failed: {outcome.tail(1)}"[:_MOST_CHARACTERS]
