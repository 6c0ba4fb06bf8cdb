"""What the doctor reports. The codes are stable, and docs/reference/doctor-codes.md lists them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum

from ...plugins.plugin_utils._text import Json

NO_NODE = ""


class Code(StrEnum):
    """The kinds of finding, in the order of the report: a cause comes before what follows from it."""

    # The installation
    MISSING_RIGHTS = "MissingRights"
    CRD_MISSING = "CrdMissing"
    VENDOR_OPERATOR_RUNNING = "VendorOperatorRunning"
    POD_CRASH_LOOPING = "PodCrashLooping"
    POD_NOT_STARTING = "PodNotStarting"
    TWO_CONTROLLERS = "TwoControllers"
    AGENT_MISSING = "AgentMissing"
    DEVICE_SERVICE_MISPLACED = "DeviceServiceMisplaced"
    # Policies
    INVALID_POLICY = "InvalidPolicy"
    DOWNLOAD_FAILED = "DownloadFailed"
    NO_MATCHING_NODES = "NoMatchingNodes"
    NODE_CONFLICT = "NodeConflict"
    # Hosts
    HOST_UNREACHABLE = "HostUnreachable"
    NODE_NOT_READY = "NodeNotReady"
    NODE_NOT_FOUND = "NodeNotFound"
    PRESENCE_LABEL_MISSING = "PresenceLabelMissing"
    NO_DEVICE = "NoDevice"
    VERSION_LABEL_WRONG = "VersionLabelWrong"
    HOST_UNSUPPORTED = "HostUnsupported"
    HEADERS_MISSING = "HeadersMissing"
    COMPILER_MISSING = "CompilerMissing"
    TOOL_BROKEN = "ToolBroken"
    HOST_MANAGED = "HostManaged"
    DRIVER_NOT_LOADED = "DriverNotLoaded"
    DRIVER_BLACKLISTED = "DriverBlacklisted"
    DRIVER_WOULD_BE_LOST = "DriverWouldBeLost"
    HUGEPAGES_UNUSABLE = "HugepagesUnusable"
    DEVICE_BROKER_INSTALLED = "DeviceBrokerInstalled"
    DEVICE_IN_USE = "DeviceInUse"
    CHIP_UNHEALTHY = "ChipUnhealthy"
    FLASH_INCOMPLETE = "FlashIncomplete"
    FIRMWARE_REFUSED = "FirmwareRefused"
    INCOMPATIBLE_VERSIONS = "IncompatibleVersions"
    # Drains
    EXTERNAL_CORDON = "ExternalCordon"
    OTHER_MAINTENANCE = "OtherMaintenance"
    SLURM_UNREACHABLE = "SlurmUnreachable"
    POD_NOT_EVICTABLE = "PodNotEvictable"
    EVICTION_BLOCKED = "EvictionBlocked"
    POD_KEEPS_RETURNING = "PodKeepsReturning"
    POD_STUCK_TERMINATING = "PodStuckTerminating"
    ONLY_ENDPOINT = "OnlyEndpoint"
    VOLUMES_ATTACHED = "VolumesAttached"
    # Node Jobs
    BUILDER_IMAGE_PULL_FAILED = "BuilderImagePullFailed"
    FLASHER_IMAGE_PULL_FAILED = "FlasherImagePullFailed"
    JOB_NOT_STARTING = "JobNotStarting"
    # Failed turns
    IMAGE_UNUSABLE = "ImageUnusable"
    BUILD_FAILED = "BuildFailed"
    SIGNATURE_REFUSED = "SignatureRefused"
    OLD_MODULE_LOADED = "OldModuleLoaded"
    LOAD_FAILED = "LoadFailed"
    FLASH_FAILED = "FlashFailed"
    DRAIN_TIMEOUT = "DrainTimeout"
    REBOOT_FAILED = "RebootFailed"
    HOOK_FAILED = "HookFailed"
    CANARY_UNHEALTHY = "CanaryUnhealthy"
    LINKS_LOST = "LinksLost"
    VALIDATION_FAILED = "ValidationFailed"
    REPAIR_FAILED = "RepairFailed"
    MAINTENANCE_FAILED = "MaintenanceFailed"
    SLURM_FAILED = "SlurmFailed"
    UPGRADE_FAILED = "UpgradeFailed"
    # The rollout
    UNREADABLE_MARK = "UnreadableMark"
    NODE_PARKED = "NodeParked"
    NODE_RELEASED = "NodeReleased"
    RUN_DIED = "RunDied"
    SLOT_OVERDUE = "SlotOverdue"
    CORDON_LEFT_BEHIND = "CordonLeftBehind"
    STARTUP_TAINT = "StartupTaint"
    ROLLOUT_HALTED = "RolloutHalted"
    PAUSED = "Paused"
    AUTO_UPGRADE_DISABLED = "AutoUpgradeDisabled"
    TOO_MANY_UNAVAILABLE = "TooManyUnavailable"
    TOO_MANY_UNHEALTHY = "TooManyUnhealthy"
    GROUP_TOO_LARGE = "GroupTooLarge"
    GROUP_BLOCKED = "GroupBlocked"
    CABLED_TO_OTHERS = "CabledToOthers"
    HEALTH_GATE_CLOSED = "HealthGateClosed"
    NO_WINDOW_FITS = "NoWindowFits"
    CANARY_NOT_WATCHED = "CanaryNotWatched"
    NO_CANARY = "NoCanary"
    STALE_LEASE = "StaleLease"
    NO_CONTROLLER = "NoController"


@dataclass(frozen=True)
class Finding:
    node: str
    code: Code
    message: str
    steps: Sequence[str]
    """Shell commands, each of which must succeed before the next."""

    @property
    def fix(self) -> str:
        return " && ".join(dict.fromkeys(self.steps))

    def to_dict(self) -> Json:
        return {"node": self.node, "code": self.code.value, "message": self.message, "fix": self.fix}
