"""The kernel driver, tt-kmd."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from ....module_utils._compatibility import conflict, traits
from ....module_utils._errors import InputError
from ....module_utils._host.archives import regular_files
from ....module_utils._host.facts import Facts
from ....module_utils._host.kmd import Wanted
from ....module_utils._versions import driver_release, is_downgrade
from ..._text import Json, listing
from ..objects.node import Patch
from ..policy.component import DKMS, IDLE, PAUSED, Component, Condition, Counts, HostOptions, Kind, Need, Staging
from ..policy.model import Policy
from ..selectors import label_value
from ..states import COMMON_STATES, Reason, State, Status

KMD_VERSION = "driver.tenstorrent.com/kmd-version"
INSTALL_MODE = "driver.tenstorrent.com/install-mode"
TT_SMI_VERSION = "tt-smi.driver.tenstorrent.com/version"
_INSTALL_MODES = {State.HOST_MANAGED: "host", State.DONE: "container", State.UNMANAGED: None}


class Driver(Component):
    """Builds the driver while the node is in service, and swaps it in its turn."""

    name = "driver"
    api_version = "driver.tenstorrent.com/v1alpha1"
    resource = "TenstorrentDriverPolicy"
    plural = "tenstorrentdriverpolicies"
    label_prefix = "driver.tenstorrent.com"
    owner_label = "ttfleet.io/driver-owned-by"
    version_label = KMD_VERSION
    states = (
        *COMMON_STATES,
        State.UPGRADING,
        State.HOST_MANAGED,
        State.UNLOADING,
        State.UNMANAGED,
        State.UNLOAD_FAILED,
    )
    url_field, sha256_field = "source.url", "source.sha256"
    image_block, image_variable = "installer", "DRIVER_IMAGE"

    role = "ttfleet.tenstorrent.kmd"
    rollback_module, standby_module = "kmd_rollback", "kmd_activate"
    failed = Reason.BUILDER_CRASH_LOOP
    upgrades_devices = loads_driver = True

    @classmethod
    def for_spec(cls, spec: Json) -> Kind:
        return Unmanage if spec.get("unmanage") else cls

    @classmethod
    def current_version(cls, facts: Facts) -> str:
        return facts.driver.loaded or ""

    @classmethod
    def origin(cls, facts: Facts) -> str:
        driver = facts.driver
        if driver.dkms:
            return DKMS
        return driver.loaded_source if driver.custom_source else ""

    def need(self, facts: Facts, options: HostOptions) -> Need:
        policy = self.policy
        if facts.driver.dkms and not policy.spec.get("takeOver"):
            return Need.HOST_MANAGED
        is_signed = options.signed or bool(policy.spec.get("signing"))
        wanted = Wanted(policy.version, options.parameters, options.install_packages, is_signed)
        if facts.kernel:  # facts that are guessed from labels know only the version
            source, certificate = policy.sha256 or policy.digest, policy.certificate or options.certificate
            wanted = replace(wanted, source_sha256=source, certificate=certificate, stock=not (policy.url or source))
        if facts.driver.needs_unload(wanted):
            return Need.DISRUPT
        return Need.NOTHING if facts.driver.is_in_place(wanted) and facts.bound else Need.LOAD

    def obstacle(self, facts: Facts) -> Status | None:
        """The status of a host that blacklists the driver, which would be gone after a reboot."""
        is_banned = facts.driver.ban and facts.devices
        return Status(State.PENDING, Reason.DRIVER_BLACKLISTED, facts.driver.ban) if is_banned else None

    def status_at_rest(self, facts: Facts) -> Status:
        bare = [kernel.release for kernel in facts.driver.newer_kernels if kernel.driver != self.policy.version]
        warning = f"kernel {listing(bare)} would boot without this driver; install its headers"
        return Status(State.DONE, Reason.READY, warning if bare else "")

    def why_left_alone(self, facts: Facts) -> str:
        return f"{_dkms_owner(facts)}; set spec.takeOver to move it to ttfleet"

    def recorded_failure(self, facts: Facts) -> str:
        version = self.policy.version
        return f"the host says that {version} failed to load" if facts.driver.failed_version == version else ""

    @property
    def works_beside_holders(self) -> bool:
        return bool(self.policy.upgrade("forceUnload"))

    def role_inputs(self, staging: Staging, turn: Sequence[Policy]) -> Json:
        policy = self.policy
        return {
            **super().role_inputs(staging, turn),
            "state": "absent" if self.removes_driver else "present",
            "force_unload": self.works_beside_holders,
            "rollback": policy.upgrade("rollbackOnFailure"),
            "keep_previous": bool(policy.checks),
            "take_over": bool(policy.spec.get("takeOver")),
            "custom_source": bool(policy.url or policy.sha256),
            "signing_key": staging.signing_key,
            "signing_cert": staging.signing_cert,
        }

    def rollback_inputs(self, facts: Facts, version: str) -> Json | None:
        chips = ((traits(one.architecture, one.board, one.serial), one.firmware) for one in facts.devices)
        is_incompatible = any(conflict(chip, version, firmware) for chip, firmware in chips if firmware)
        if is_incompatible or not self.policy.upgrade("rollbackOnFailure"):
            return None
        return {"version": version, "force_unload": self.works_beside_holders}

    @classmethod
    def spec_for(cls, version: str, origin: str) -> Json:
        return super().spec_for(version, origin) | ({} if origin in ("", DKMS) else {"source": {"sha256": origin}})

    @classmethod
    def release(cls, version: str) -> str:
        return driver_release(version)

    @classmethod
    def file_names(cls, version: str) -> list[str]:
        return [f"ttkmd-{version}.tar.gz"]

    @classmethod
    def vendor_url(cls, version: str) -> str:
        return f"https://github.com/tenstorrent/tt-kmd/archive/refs/tags/{cls.file_names(version)[0]}"

    def check_download(self, path: Path) -> None:
        if not [member for member, _ in regular_files(path) if Path(member.name).name == "Makefile"]:
            raise InputError("it holds no Makefile")

    def planned_steps(self, facts: Facts, options: HostOptions) -> Iterator[str]:
        driver, before = facts.driver, self.current_version(facts) or "none"
        if before != self.target:
            remark = " (downgrade)" if is_downgrade(before, self.target, firmware=False) else ""
            yield f"driver {before} -> {self.target}{remark}"
        elif self.need(facts, options) is not Need.DISRUPT:
            yield f"build and install driver {self.target} (no reload)"
        elif options.parameters not in (None, driver.parameters):
            yield f"reload driver {self.target} with new parameters"
        elif driver.unbound:
            yield f"reload driver {self.target} (its last swap lost a device)"
        else:
            yield f"rebuild driver {self.target} from another source, and reload it"
        if driver.dkms:
            yield "take over from DKMS" + (f" (removes package {driver.package})" if driver.package else "")

    def foreseen_failure(self, facts: Facts, options: HostOptions) -> str:
        if facts.unsupported or facts.headers or options.install_packages:
            return facts.unsupported
        return f"kernel {facts.kernel} has no headers to build against"

    def marks(self, state: State, version: str, tt_smi: str) -> Patch:
        labels = {KMD_VERSION: label_value(version) or None}
        if state in _INSTALL_MODES:
            labels[INSTALL_MODE] = _INSTALL_MODES[state]
        if tt_smi:
            labels[TT_SMI_VERSION] = label_value(tt_smi)
        return Patch(labels)

    def status_fields(self, counts: Counts) -> Json:
        desired, ready = (0, 0) if self.removes_driver else (counts.matched, counts.up_to_date)
        like_a_daemon_set = {"matched": counts.matched, "desired": desired, "ready": ready, "available": ready}
        progress = {"upToDate": counts.up_to_date, "inProgress": counts.in_progress, "failed": counts.failed}
        return {"summary": like_a_daemon_set | progress}

    def conditions(self, counts: Counts, *, is_paused: bool) -> tuple[Condition, Condition]:
        if is_paused:
            return PAUSED
        if counts.behind:
            return ("False", "Installing"), ("True", "Rolling")
        return ("True", "AllReady" if counts.matched else "NoMatchingNodes"), IDLE


class Unmanage(Driver):
    """Takes ttfleet's driver off the nodes of a driver policy that says `unmanage`."""

    working = Status(State.UNLOADING, Reason.UNLOADING)
    failed = Reason.UNLOAD_FAILED
    standby_module = ""
    prepares = upgrades_devices = loads_driver = False
    is_forced = removes_driver = True

    def need(self, facts: Facts, options: HostOptions) -> Need:
        if facts.driver.dkms:
            return Need.HOST_MANAGED
        return Need.DISRUPT if facts.driver.is_managed else Need.NOTHING

    def obstacle(self, facts: Facts) -> None:
        return None

    def status_at_rest(self, facts: Facts) -> Status:
        return Status(State.UNMANAGED, Reason.UNMANAGED)

    def why_left_alone(self, facts: Facts) -> str:
        return _dkms_owner(facts)

    def has_strayed(self, facts: Facts) -> bool:
        return False

    def why_not_in_place(self, facts: Facts) -> str:
        return "the driver is still on the host"

    def planned_steps(self, facts: Facts, options: HostOptions) -> Iterator[str]:
        yield f"remove driver {facts.driver.loaded or facts.driver.installed}"

    def foreseen_failure(self, facts: Facts, options: HostOptions) -> str:
        return ""

    def status_fields(self, counts: Counts) -> Json:
        phase = {} if counts.behind or self.policy.defect else {"phase": State.UNMANAGED.value}
        return super().status_fields(counts) | phase

    def conditions(self, counts: Counts, *, is_paused: bool) -> tuple[Condition, Condition]:
        if counts.failed:
            return ("False", "UnloadFailed"), ("False", "Halted")
        return (("False", "Unmanaging"), ("True", "Unmanaging")) if counts.behind else (("True", "Unmanaged"), IDLE)


def _dkms_owner(facts: Facts) -> str:
    driver = facts.driver
    source = f"package {driver.package}" if driver.package else driver.dkms[0]
    return f"DKMS owns the driver, {driver.loaded or 'not loaded'} ({source})"
