"""The names that users see: the states and reasons of a node."""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import StrEnum

BY_HAND = "by-hand-"
"""The prefix of the name of the repair policy that `ttfleet reset` supplies."""
PRESENCE_LABEL = "feature.node.kubernetes.io/pci-1200_1e52.present"
HOSTNAME_LABEL = "kubernetes.io/hostname"
FABRIC_GROUP_LABEL = "tenstorrent.com/fabric.group"


class State(StrEnum):
    PENDING = "Pending"
    CORDONING = "Cordoning"
    DRAINING = "Draining"
    UPGRADING = "Upgrading"
    FLASHING = "Flashing"
    UNCORDONING = "Uncordoning"
    DONE = "Done"
    FAILED = "Failed"
    HOST_MANAGED = "HostManaged"
    UNLOADING = "Unloading"
    UNMANAGED = "Unmanaged"
    UNLOAD_FAILED = "UnloadFailed"
    REPAIRING = "Repairing"


COMMON_STATES = (State.PENDING, State.CORDONING, State.DRAINING, State.UNCORDONING, State.DONE, State.FAILED)
"""The states that every kind of policy has."""
AT_WORK = frozenset({State.UPGRADING, State.FLASHING, State.UNLOADING, State.REPAIRING})
IN_PROGRESS = frozenset({State.CORDONING, State.DRAINING, *AT_WORK, State.UNCORDONING})
UP_TO_DATE = frozenset({State.DONE, State.HOST_MANAGED, State.UNMANAGED})
FAILED = frozenset({State.FAILED, State.UNLOAD_FAILED})


class Reason(StrEnum):
    NONE = ""
    # Waiting
    NODE_CONFLICT = "NodeConflict"
    EXTERNAL_CORDON = "ExternalCordon"
    AUTO_UPGRADE_DISABLED = "AutoUpgradeDisabled"
    PAUSED = "Paused"
    ROLLOUT_HALTED = "RolloutHalted"
    TRANSIENT_API_ERROR = "TransientAPIError"
    INVALID_POLICY = "InvalidPolicy"
    POD_NOT_EVICTABLE = "PodNotEvictable"
    OTHER_UPGRADE_FAILED = "OtherUpgradeFailed"
    SLOTS_STUCK = "SlotsStuck"
    HOST_UNREACHABLE = "HostUnreachable"
    NODE_NOT_FOUND = "NodeNotFound"
    NO_DEVICE = "NoDevice"
    VENDOR_OPERATOR_RUNNING = "VendorOperatorRunning"
    DRIVER_NOT_LOADED = "DriverNotLoaded"
    INCOMPATIBLE_VERSIONS = "IncompatibleVersions"
    CHIP_UNREADABLE = "ChipUnreadable"
    DRIVER_BLACKLISTED = "DriverBlacklisted"
    TOO_MANY_UNAVAILABLE = "TooManyUnavailable"
    OUTSIDE_WINDOW = "OutsideWindow"
    NO_WINDOW_FITS = "NoWindowFits"
    HEALTH_GATE_CLOSED = "HealthGateClosed"
    HEALTH_GATE_SETTLING = "HealthGateSettling"
    WAITING_FOR_CANARY = "WaitingForCanary"
    CANARY_NOT_WATCHED = "CanaryNotWatched"
    NO_CANARY = "NoCanary"
    CANARY_SOAKING = "CanarySoaking"
    RELEASED = "Released"
    GROUP_TOO_LARGE = "GroupTooLarge"
    GROUP_BLOCKED = "GroupBlocked"
    GROUP_MEMBER_FAILED = "GroupMemberFailed"
    CABLED_TO_OTHERS = "CabledToOthers"
    JOB_NOT_STARTED = "JobNotStarted"
    UNREADABLE_MARK = "UnreadableMark"
    INTERNAL_ERROR = "InternalError"
    WAITING_FOR_REPAIR = "WaitingForRepair"
    HEALTH_UNKNOWN = "HealthUnknown"
    TOO_MANY_UNHEALTHY = "TooManyUnhealthy"
    DRIVER_WOULD_BE_LOST = "DriverWouldBeLost"
    OTHER_MAINTENANCE = "OtherMaintenance"
    SLURM_UNREACHABLE = "SlurmUnreachable"
    # Under way
    WAITING_FOR_GROUP = "WaitingForGroup"
    CHECKING_LINKS = "CheckingLinks"
    WAITING_FOR_COMPLETION = "WaitingForCompletion"
    VOLUMES_ATTACHED = "VolumesAttached"
    CORDONING = "Cordoning"
    DRAINING = "Draining"
    EVICTION_BLOCKED = "EvictionBlocked"
    INSTALLING = "Installing"
    FLASHING = "Flashing"
    UNLOADING = "Unloading"
    REPAIRING = "Repairing"
    MAINTAINING = "Maintaining"
    REBOOTING = "Rebooting"
    VALIDATING = "Validating"
    ROLLING_BACK = "RollingBack"
    UNCORDONING = "Uncordoning"
    # Ended
    UNMANAGED = "Unmanaged"
    UNLOAD_FAILED = "UnloadFailed"
    READY = "Ready"
    FLASH_SUCCEEDED = "FlashSucceeded"
    ALREADY_UP_TO_DATE = "AlreadyUpToDate"
    HOST_MANAGED_KMD = "HostManagedKMD"
    BUILDER_CRASH_LOOP = "BuilderCrashLoop"
    BUILDER_IMAGE_PULL_FAILED = "BuilderImagePullFailed"
    FLASH_JOB_FAILED = "FlashJobFailed"
    FLASHER_IMAGE_PULL_FAILED = "FlasherImagePullFailed"
    DRAIN_TIMEOUT = "DrainTimeout"
    ROLLED_BACK = "RolledBack"
    HOOK_FAILED = "HookFailed"
    REBOOT_FAILED = "RebootFailed"
    SETUP_FAILED = "SetupFailed"
    CANARY_UNHEALTHY = "CanaryUnhealthy"
    LINKS_LOST = "LinksLost"
    VALIDATION_FAILED = "ValidationFailed"
    HEALTHY = "Healthy"
    REPAIR_FAILED = "RepairFailed"
    MAINTAINED = "Maintained"
    NO_REBOOT_REQUIRED = "NoRebootRequired"
    MAINTENANCE_FAILED = "MaintenanceFailed"
    SLURM_FAILED = "SlurmFailed"


_WARNINGS = frozenset(
    {
        Reason.NODE_CONFLICT,
        Reason.EXTERNAL_CORDON,
        Reason.EVICTION_BLOCKED,
        Reason.FLASHER_IMAGE_PULL_FAILED,
        Reason.DRIVER_NOT_LOADED,
        Reason.CHIP_UNREADABLE,
        Reason.DRIVER_BLACKLISTED,
        Reason.INCOMPATIBLE_VERSIONS,
        Reason.VENDOR_OPERATOR_RUNNING,
        Reason.INVALID_POLICY,
        Reason.POD_NOT_EVICTABLE,
        Reason.SLOTS_STUCK,
        Reason.HOST_UNREACHABLE,
        Reason.NODE_NOT_FOUND,
        Reason.TOO_MANY_UNAVAILABLE,
        Reason.NO_WINDOW_FITS,
        Reason.CANARY_NOT_WATCHED,
        Reason.NO_CANARY,
        Reason.ROLLING_BACK,
        Reason.HEALTH_GATE_CLOSED,
        Reason.GROUP_TOO_LARGE,
        Reason.GROUP_BLOCKED,
        Reason.GROUP_MEMBER_FAILED,
        Reason.CABLED_TO_OTHERS,
        Reason.JOB_NOT_STARTED,
        Reason.UNREADABLE_MARK,
        Reason.INTERNAL_ERROR,
        Reason.HEALTH_UNKNOWN,
        Reason.TOO_MANY_UNHEALTHY,
        Reason.DRIVER_WOULD_BE_LOST,
        Reason.SLURM_UNREACHABLE,
    }
)


@dataclass(frozen=True)
class Status:
    """Where one node stands under one policy."""

    state: State
    reason: str = Reason.NONE
    message: str = ""
    routine: bool = field(default=False, compare=False)
    """Every node passes through it, so it is worth no line in a plan or a log."""
    until: float = field(default=0, compare=False)
    """When the clock alone will end it."""

    @property
    def is_warning(self) -> bool:
        return self.state in FAILED or self.reason in _WARNINGS

    def __str__(self) -> str:
        reason = f" ({self.reason})" if self.reason not in (Reason.NONE, self.state) else ""
        return f"{self.state}{reason}" + (f": {self.message}" if self.message else "")


COMPONENT = "ttfleet.io/component"
