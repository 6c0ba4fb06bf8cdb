"""The firmware in the cards' flash."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path

from ....module_utils._errors import InputError
from ....module_utils._host import flash_record
from ....module_utils._host.bundle import read_bundle
from ....module_utils._host.bundle_record import is_another
from ....module_utils._host.facts import Facts
from ....module_utils._host.flash_refusal import refusal
from ....module_utils._versions import (
    REMOTE,
    FlashRules,
    firmware_order,
    firmware_release,
    is_downgrade,
    readback_of,
    same_firmware,
)
from ..._text import Json
from ..objects.node import Patch
from ..policy.component import Component, HostOptions, Need, Staging
from ..policy.model import Policy
from ..selectors import label_value
from ..states import COMMON_STATES, Reason, State, Status

FIRMWARE_VERSION = "firmware.tenstorrent.com/fw-version"
_FAILED_FLASHES = (flash_record.DAMAGED, flash_record.UNVERIFIED, flash_record.REFUSED)


class Firmware(Component):
    """Stages a bundle while the node is in service, and flashes it in its turn."""

    name = "firmware"
    api_version = "firmware.tenstorrent.com/v1alpha1"
    resource = "TenstorrentFirmwarePolicy"
    plural = "tenstorrentfirmwarepolicies"
    label_prefix = "firmware.tenstorrent.com"
    owner_label = "firmware.tenstorrent.com/owned-by"
    version_label = FIRMWARE_VERSION
    state_label = "firmware.tenstorrent.com/upgrade-state"
    job_annotation = "firmware.tenstorrent.com/last-flash-job"
    states = (*COMMON_STATES, State.FLASHING)
    url_field, sha256_field = "bundleURL", "bundleSHA256"
    image_block, image_variable = "flasher", "FLASHER_IMAGE"

    role = "ttfleet.tenstorrent.firmware"
    usual_seconds = 600
    working = Status(State.FLASHING, Reason.FLASHING)
    failed = Reason.FLASH_JOB_FAILED
    pull_failed = Status(State.FLASHING, Reason.FLASHER_IMAGE_PULL_FAILED)  # the vendor's pair, which alerts know
    upgrades_devices = needs_driver = writes_flash = True

    @cached_property
    def rules(self) -> FlashRules:
        policy, flasher = self.policy, self.policy.spec.get("flasher", {})
        return FlashRules(
            readback=policy.spec.get("readbackVersion") or readback_of(policy.version),
            force_write=flasher.get("forceWrite", False),
            homogenize=flasher.get("homogenizeFirmwareVersions", False),
            continue_on_readback_failure=flasher.get("continueOnReadbackFailure", False),
            allow_downgrade=flasher.get("allowDowngrade", False),
            allow_major_downgrade=flasher.get("allowMajorDowngrade", False),
            bundle_sha256=policy.sha256 or policy.digest,
            stock=not (policy.url or policy.sha256),
        )

    @property
    def target(self) -> str:
        return self.rules.readback

    @classmethod
    def current_version(cls, facts: Facts) -> str:
        """Every version that the chips run, with commas between."""
        return ",".join(sorted(set(filter(None, facts.firmware.values()))))

    @classmethod
    def origin(cls, facts: Facts) -> str:
        bundle = facts.bundle
        is_custom = bundle and bundle.custom and same_firmware(bundle.readback, cls.current_version(facts))
        return bundle.sha256 if bundle and is_custom else ""

    def need(self, facts: Facts, options: HostOptions) -> Need:
        is_due = flash_record.is_due(facts.firmware, facts.flash, facts.bundle, self.rules, self.policy.revision)
        return Need.DISRUPT if is_due else Need.NOTHING

    def is_known_by_digest(self, facts: Facts | None) -> bool:
        """Whether ttfleet has written the chips. Otherwise only their version is known."""
        return facts is not None and facts.bundle is not None

    def status_at_rest(self, facts: Facts) -> Status:
        was_flashed = facts.flash is not None and facts.flash.readback == self.target
        return Status(State.DONE, Reason.FLASH_SUCCEEDED if was_flashed else Reason.ALREADY_UP_TO_DATE)

    def has_strayed(self, facts: Facts) -> bool:
        return bool(self.rules.strays(facts.firmware))

    def why_not_in_place(self, facts: Facts) -> str:
        return ": ".join(filter(None, (super().why_not_in_place(facts), facts.flash.message if facts.flash else "")))

    def recorded_failure(self, facts: Facts) -> str:
        flash = facts.flash
        if flash and flash.token == self.policy.revision and flash.state in _FAILED_FLASHES:
            return f"the host says that its last flash failed: {flash.message}"
        return ""

    @property
    def timeout(self) -> int:
        return int(self.policy.upgrade("flashTimeoutSeconds") or 0)

    def awaits_reboot(self, facts: Facts) -> bool:
        return facts.flash is not None and facts.flash.awaits_reboot(facts.boot_id)

    @property
    def works_blind(self) -> bool:
        return self.rules.continue_on_readback_failure

    def role_inputs(self, staging: Staging, turn: Sequence[Policy]) -> Json:
        rules, first = self.rules, next(policy for policy in turn if not policy.component.repairs)
        return {
            **super().role_inputs(staging, turn),
            "readback_version": rules.readback,
            "bundle_sha256": rules.bundle_sha256,
            "stock_bundle": rules.stock,
            "force_write": rules.force_write,
            "force_id": self.policy.revision,
            "homogenize": rules.homogenize,
            "continue_on_readback_failure": rules.continue_on_readback_failure,
            "allow_downgrade": rules.allow_downgrade,
            "allow_major_downgrade": rules.allow_major_downgrade,
            "allow_reboot": self.may_reboot,
            "timeout": self.timeout,
            # Empty if the flash comes under the driver that is loaded now.
            "driver_version": first.version if first.component.loads_driver else "",
            **({"follows_repair": True} if turn[0] is not first else {}),
            **self.inputs_beside(turn),
        }

    def inputs_beside(self, others: Sequence[Policy]) -> Json:
        return {"allow_reboot": True} if any(policy.component.plans_reboot for policy in others) else {}

    @classmethod
    def spec_for(cls, version: str, origin: str) -> Json:
        if "," in version:
            raise InputError(f"its chips run different firmware ({version}), which no policy can ask for")
        return {"version": _as_published(cls.release(version)), **({"bundleSHA256": origin} if origin else {})}

    @classmethod
    def downgrade_fields(cls, running: str, version: str) -> Json:
        higher = [one for one in running.split(",") if one and is_downgrade(one, version, firmware=True)]
        if any((firmware_order(one) or ())[:1] != (firmware_order(version) or ())[:1] for one in higher):
            raise InputError(
                f"firmware {version} is a lower major version than {running}; if you accept the vendor's warning"
                " against that, write a policy with flasher.forceWrite and flasher.allowMajorDowngrade"
            )
        return {"flasher": {"allowDowngrade": True}} if higher or "" in running.split(",") else {}

    @classmethod
    def release(cls, version: str) -> str:
        return firmware_release(version)

    @classmethod
    def file_names(cls, version: str) -> list[str]:
        return [f"fw_pack-{one}.fwbundle" for one in dict.fromkeys((_as_published(version), version))]

    @classmethod
    def vendor_url(cls, version: str) -> str:
        name = _as_published(version)
        if name.count(".") == 3:  # these were files of a repository, and no release's assets
            folder = f"tt-firmware/raw/v{name if name.startswith('80.') else name.removesuffix('.0')}"
        else:
            folder = f"tt-system-firmware/releases/download/v{name}"
        return f"https://github.com/tenstorrent/{folder}/{cls.file_names(version)[0]}"

    def check_download(self, path: Path) -> None:
        read_bundle(path, expected=self.target)

    def planned_steps(self, facts: Facts, options: HostOptions) -> Iterator[str]:
        before = self.current_version(facts) or "unknown"
        if before != self.target:
            goes_back = any(is_downgrade(version, self.target, firmware=True) for version in before.split(","))
            yield f"firmware {before} -> {self.target}{' (downgrade)' if goes_back else ''}"
        elif facts.flash and facts.flash.needs_rewrite and not facts.busy:
            yield f"write firmware {before} again (its last flash did not end well)"
        elif is_another(facts.bundle, self.rules):
            yield f"write firmware {before} again from another bundle"
        elif self.rules.force_write and not (facts.flash and facts.flash.token == self.policy.revision):
            yield f"write firmware {before} again to every chip (forceWrite)"
        else:
            yield f"firmware {before} again, unless every chip reads back"

    def foreseen_failure(self, facts: Facts, options: HostOptions) -> str:
        # An n300's second chip is unknown until tt-smi is asked.
        chips = {address: version for address, version in facts.firmware.items() if version or REMOTE not in address}
        return refusal(self.rules, facts.devices, chips, facts.flash) if facts.bound else ""

    def marks(self, state: State, version: str, tt_smi: str) -> Patch:
        # Chips that disagree have no one version, and a label must not claim one.
        agreed = version if version and "," not in version else None
        return Patch(
            labels={self.state_label: state, FIRMWARE_VERSION: agreed and label_value(agreed)},
            annotations={self.key("current-version"): agreed, self.key("desired-version"): self.policy.version},
        )


def _as_published(version: str) -> str:
    """The version as in the name of the vendor's bundle, which has four parts up to 18.2.0."""
    readback = readback_of(version)
    if readback.startswith("80.") or readback == "18.2.0.0":
        return readback
    release, _, candidate = readback.rpartition(".")
    return release if candidate == "0" else f"{release}-rc{candidate}"
