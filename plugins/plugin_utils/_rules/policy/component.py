"""What the planner and the engine ask of a kind of work. They never ask which one it is."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

from ....module_utils._host.facts import Facts
from ..._text import Json
from ..objects.node import Patch
from ..selectors import label_value
from ..states import COMMON_STATES, FAILED, IN_PROGRESS, UP_TO_DATE, Reason, State, Status

if TYPE_CHECKING:
    from .model import Policy

DKMS = "DKMS"

Condition = tuple[str, str]
"""A condition's status and reason."""
IDLE: Condition = ("False", "Idle")
PAUSED: tuple[Condition, Condition] = ("Unknown", "Paused"), ("False", "Paused")


class Need(Enum):
    """What a host lacks under a policy."""

    NOTHING = auto()
    HOST_MANAGED = auto()
    """Another tool owns it, so the host is left alone."""
    LOAD = auto()
    """Work that disturbs nobody, and so is done when the node is prepared."""
    DISRUPT = auto()
    """Work that takes a turn."""


@dataclass(frozen=True)
class HostOptions:
    """What the inventory, and not a policy, says of a host."""

    has_hooks: bool = False
    parameters: tuple[str, ...] | None = None
    install_packages: bool = False
    signed: bool = False
    certificate: str = ""
    accepted_chips: tuple[str, ...] = ()
    services: tuple[str, ...] = ()
    """The services that its drain stops."""


@dataclass(frozen=True)
class Staging:
    """Where a role finds what it needs beside the policy."""

    url: str = ""
    sha256: str = ""
    signing_key: str = ""
    signing_cert: str = ""


@dataclass(frozen=True)
class Counts:
    """A policy's nodes, by how far they are."""

    matched: int
    up_to_date: int
    in_progress: int
    failed: int

    @classmethod
    def of(cls, states: Iterable[str]) -> Counts:
        """Count nodes, given the state of each."""
        tally = Counter(states)
        by_group = (sum(tally[state] for state in group) for group in (UP_TO_DATE, IN_PROGRESS, FAILED))
        return cls(tally.total(), *by_group)

    @property
    def behind(self) -> int:
        return self.matched - self.up_to_date

    def to_dict(self) -> dict[str, int]:
        return {
            "matched": self.matched,
            "upToDate": self.up_to_date,
            "inProgress": self.in_progress,
            "failed": self.failed,
            "pending": self.behind - self.in_progress - self.failed,
        }


class Component(ABC):
    """A kind of work. The class describes its CRD, and an instance judges hosts by one policy."""

    # Its CRD, which is crds/PLURAL.yaml, and its marks on nodes

    name: ClassVar[str]
    api_version: ClassVar[str]
    resource: ClassVar[str]
    plural: ClassVar[str]
    label_prefix: ClassVar[str]
    owner_label: ClassVar[str]
    version_label: ClassVar[str]
    state_label: ClassVar[str] = ""
    job_annotation: ClassVar[str] = ""
    """The node annotation that names the last Job to do its work, if it has one."""
    states: ClassVar[Collection[State]] = (*COMMON_STATES, State.UPGRADING)
    target_fields: ClassVar[tuple[str, ...]] = (
        *("version", "source", "bundleURL", "bundleSHA256", "readbackVersion", "flasher", "signing", "takeOver"),
        *("installer", "unmanage"),
    )
    """The fields whose change makes a new rollout. Stored revisions depend on this list."""
    url_field: ClassVar[str] = ""
    sha256_field: ClassVar[str] = ""
    """Where the spec names the download and its checksum, as dotted paths. Empty if it has no download."""
    image_block: ClassVar[str] = ""
    """Where the spec may name an image for the controller's Jobs."""
    image_variable: ClassVar[str] = "TOOLS_IMAGE"
    """The controller's variable that names their default image."""

    ignored_rules: ClassVar[tuple[str, ...]] = ()
    """The fields of upgradePolicy that count as unset."""
    default_group_label: ClassVar[str] = ""
    """The label by which its nodes go together, if no policy of theirs has groupBy."""
    goal: ClassVar[str] = "up to date"
    """What a node is that needs no work."""

    # Its work

    role: ClassVar[str]
    """The role that does the work. Its task files `prepare` and `activate` find their inputs in `_turn.NAME`."""
    rollback_module: ClassVar[str] = ""
    """The module that undoes the role's work within the same turn, if there is one."""
    usual_seconds: ClassVar[int] = 300
    """How long its part of a turn is taken to last, until one has been measured."""
    working: Status = Status(State.UPGRADING, Reason.INSTALLING)
    failed: Reason = Reason.SETUP_FAILED
    pull_failed: ClassVar[Status] = Status(State.FAILED, Reason.BUILDER_IMAGE_PULL_FAILED)

    prepares: ClassVar[bool] = True
    """It has tasks to run before the cordon."""
    standby_module: ClassVar[str] = ""
    """The module of its role that can be started before the cordon, and wait for the drain."""
    is_forced: ClassVar[bool] = False
    """It goes ahead although spec.paused is set, and drains the device pods although the drain is off."""
    is_user_tasks: ClassVar[bool] = False
    """Nothing on the host shows that it was done, so it is done once in each run."""
    upgrades_devices: ClassVar[bool] = False
    """It is judged by the chips: it skips a host that has none of ours, and waits while one cannot be read."""
    repairs: ClassVar[bool] = False
    """It brings sick chips back, and has no version. So it goes before other work, and halts nothing."""
    passes_stuck_nodes: ClassVar[bool] = False
    """Nodes that are parked, or that another tool has, take nothing from its budget."""
    keeps_deviceless_nodes: ClassVar[bool] = False
    """It keeps a node that has lost the presence label, which goes with the last card."""
    changes_system: ClassVar[bool] = False
    """It changes the whole host, in ways that no fact shows: it spares the control plane, and is always validated."""
    needs_driver: ClassVar[bool] = False
    loads_driver: ClassVar[bool] = False
    removes_driver: ClassVar[bool] = False
    writes_flash: ClassVar[bool] = False

    def __init__(self, policy: Policy) -> None:
        self.policy = policy

    @classmethod
    def for_spec(cls, spec: Json) -> Kind:
        """The class that does what a policy of this kind asks for."""
        return cls

    @classmethod
    def spec_problems(cls, spec: Json) -> Iterator[tuple[str, str]]:
        """Each field of this kind's own that is wrong, beyond what its schema can say, with the cause."""
        yield from ()

    @classmethod
    def api_group(cls) -> str:
        return cls.api_version.partition("/")[0]

    @classmethod
    def api_path(cls) -> str:
        return f"/apis/{cls.api_version}/{cls.plural}"

    @classmethod
    def is_the_vendors(cls) -> bool:
        """Every cluster has the vendor's kinds. A user of the others need not have their CRDs, or rights to them."""
        return cls.api_group().endswith(".tenstorrent.com")

    @classmethod
    def key(cls, name: str) -> str:
        """A label or annotation under this kind's prefix."""
        return f"{cls.label_prefix}/{name}"

    # Judging a host

    @property
    def target(self) -> str:
        """The version as the host will report it."""
        return self.policy.version

    @classmethod
    @abstractmethod
    def current_version(cls, facts: Facts) -> str:
        """What the host runs; empty if nothing, or if that cannot be read."""

    @property
    def selects_all_nodes(self) -> bool:
        """Whether it is also for nodes that have no device."""
        return False

    @property
    def recurs(self) -> bool:
        """Whether nodes fall due again and again under one revision of the policy."""
        return False

    @classmethod
    def origin(cls, facts: Facts) -> str:
        """Where the host's version came from: empty for the vendor's release, `DKMS`, or a download's SHA-256."""
        return ""

    def need(self, facts: Facts, options: HostOptions) -> Need:
        return Need.NOTHING if self.current_version(facts) == self.target else Need.DISRUPT

    def obstacle(self, facts: Facts) -> Status | None:
        """What a person must change on the host first. A turn that has begun is finished all the same."""
        return None

    def is_known_by_digest(self, facts: Facts | None) -> bool:
        """Whether the host can tell which download it has, and not only which version."""
        return True

    def status_at_rest(self, facts: Facts) -> Status:
        """The status of a host that needs no work."""
        return Status(State.DONE, Reason.READY)

    def why_left_alone(self, facts: Facts) -> str:
        """Who owns it instead, where the need is HOST_MANAGED."""
        return ""

    def has_strayed(self, facts: Facts) -> bool:
        """Whether a canary no longer runs what it was given."""
        return self.current_version(facts) != self.target

    def why_not_in_place(self, facts: Facts) -> str:
        """The failure of work that has ended, and is still needed."""
        return f"the host reads back {self.current_version(facts) or 'nothing'}, and {self.target} is not in place"

    def recorded_failure(self, facts: Facts) -> str:
        """What the host's own files say of a failure under this policy; empty if nothing."""
        return ""

    # Doing the work

    @property
    def timeout(self) -> int:
        """The seconds that the work may take on one host; 0 if the policy sets no limit."""
        return 0

    @property
    def works_beside_holders(self) -> bool:
        """Whether the work goes ahead although a process still has a device open."""
        return False

    @property
    def works_blind(self) -> bool:
        """Whether the work goes ahead on a chip that reads all zeros."""
        return False

    @property
    def may_reboot(self) -> bool:
        return bool(self.policy.upgrade("allowReboot"))

    @property
    def plans_reboot(self) -> bool:
        """Whether a reboot is part of the work, and not a last resort. The first drain then empties the node."""
        return False

    @property
    def reboot_timeout(self) -> int:
        """The seconds that a host may take to come back; 0 if the policy sets no limit."""
        return 0

    def awaits_reboot(self, facts: Facts) -> bool:
        """Whether the work has ended, and needs only a reboot to be in place."""
        return False

    @property
    def power_cycle(self) -> tuple[str, ...]:
        """The command that cycles a host's power, where a reboot was not enough. Empty if that is not allowed."""
        return ()

    @property
    def may_restart(self) -> bool:
        return self.may_reboot or bool(self.power_cycle)

    def role_inputs(self, staging: Staging, turn: Sequence[Policy]) -> Json:
        """The role's variables, less their prefix. `turn` has all the work that is due, in order."""
        return {"version": self.policy.version, "url": staging.url, "sha256": staging.sha256}

    def inputs_beside(self, others: Sequence[Policy]) -> Json:
        """Those of the role's variables that depend on the other policies that the turn serves, due or done."""
        return {}

    # Going back

    def rollback_inputs(self, facts: Facts, version: str) -> Json | None:
        """The options of `rollback_module` that bring back `version` after a failed validation. None if it may not."""
        return None

    @classmethod
    def spec_for(cls, version: str, origin: str) -> Json:
        """The fields of a policy that ask for what `current_version` and `origin` have said. Raises InputError."""
        return {"version": cls.release(version)}

    @classmethod
    def downgrade_fields(cls, running: str, version: str) -> Json:
        """The further fields that take a host from `running` to `version`. Raises InputError if it is not safe.

        `running` has every version that the host may run, with commas between. An empty one is not known.
        """
        return {}

    # Its download, if it has a `url_field`

    @classmethod
    def release(cls, version: str) -> str:
        """A version that a user wrote, as the vendor names it. Raises InputError."""
        return version

    @classmethod
    def file_names(cls, version: str) -> list[str]:
        """The names that a release's file may have in a mirror, the vendor's first."""
        raise NotImplementedError

    @classmethod
    def vendor_url(cls, version: str) -> str:
        raise NotImplementedError

    def check_download(self, path: Path) -> None:
        """Raises InputError for what can be seen to be wrong without a host."""
        raise NotImplementedError

    # Telling people

    def planned_steps(self, facts: Facts, options: HostOptions) -> Iterator[str]:
        yield f"{self.name} {self.current_version(facts) or 'none'} -> {self.target}"

    def foreseen_failure(self, facts: Facts, options: HostOptions) -> str:
        """What the facts already say that preparing the host would find; empty if nothing."""
        return ""

    def marks(self, state: State, version: str, tt_smi: str) -> Patch:
        """The labels and annotations that show a node's state and versions."""
        return Patch({self.version_label: label_value(version) or None})

    def status_fields(self, counts: Counts) -> Json:
        """The part of a policy's `.status` that differs between kinds."""
        return {"summary": counts.to_dict()}

    def conditions(self, counts: Counts, *, is_paused: bool) -> tuple[Condition, Condition]:
        """The policy's conditions Ready and Progressing."""
        if counts.failed:
            return ("False", "NodesFailed"), ("False", "Halted")
        if counts.behind:
            return PAUSED if is_paused else (("False", "NodesPending"), ("True", "NodesUpgrading"))
        return ("True", "AllUpToDate"), IDLE


Kind = type[Component]
"""A component's class, where it stands for a CRD."""
