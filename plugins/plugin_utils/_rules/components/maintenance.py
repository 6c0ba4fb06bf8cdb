"""Patches and reboots. Its role runs the command; the reboot is a step of the planner's, in `planner/restart.py`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from ....module_utils._host.facts import Facts
from ....module_utils._host.maintenance import ALWAYS, IF_REQUIRED, NEVER
from ..._text import Json
from ..objects.node import Patch
from ..policy import host_command
from ..policy.component import Component, HostOptions, Need, Staging
from ..policy.model import Policy
from ..states import Reason, State, Status


class Maintenance(Component):
    """Runs a command on the host, and reboots it.

    It is due until the host has recorded the policy's id. With no id, it is due whenever the host asks for a reboot.
    """

    name = "maintenance"
    api_version = "ttfleet.io/v1alpha1"
    resource = "MaintenancePolicy"
    plural = "maintenancepolicies"
    label_prefix = "maintenance.ttfleet.io"
    owner_label = "maintenance.ttfleet.io/owned-by"
    version_label = ""
    target_fields = ("id", "command", "reboot")

    role = "ttfleet.tenstorrent.maintenance"
    usual_seconds = 600
    working = Status(State.UPGRADING, Reason.MAINTAINING)
    failed = Reason.MAINTENANCE_FAILED
    pull_failed = Status(State.FAILED, Reason.JOB_NOT_STARTED)
    changes_system = True

    @classmethod
    def spec_problems(cls, spec: Json) -> Iterator[tuple[str, str]]:
        command = spec.get("command")
        if "id" not in spec and spec["reboot"] != IF_REQUIRED:
            advice = f"give one, or set reboot to {IF_REQUIRED} to reboot whenever a host asks for it"
            yield "id", f"is required; {advice}"
        if command and (flaw := host_command.flaw(command)):
            yield "command", flaw

    @property
    def target(self) -> str:
        return str(self.policy.spec.get("id", ""))

    @classmethod
    def current_version(cls, facts: Facts) -> str:
        """The last id that is done, reboot and all."""
        record = facts.maintenance
        return next((one for one in reversed(record.done) if not record.owes_reboot(one, facts.boot_id)), "")

    @property
    def selects_all_nodes(self) -> bool:
        return self.policy.spec.get("allNodes") is True

    @property
    def recurs(self) -> bool:
        return not self.target

    def need(self, facts: Facts, options: HostOptions) -> Need:
        if self._is_left_out(facts):
            return Need.NOTHING
        is_due = facts.reboot_required if self.recurs else self.target not in facts.maintenance.done
        return Need.DISRUPT if is_due or (not self.recurs and self.awaits_reboot(facts)) else Need.NOTHING

    def _is_left_out(self, facts: Facts) -> bool:
        """Whether the host has no device though the policy asks for one, in a run that ignores the presence label."""
        return not (self.selects_all_nodes or facts.devices or facts.other_cards or facts.known.addresses)

    def status_at_rest(self, facts: Facts) -> Status:
        if self._is_left_out(facts):
            return Status(State.DONE, Reason.NO_DEVICE)
        return Status(State.DONE, Reason.NO_REBOOT_REQUIRED if self.recurs else Reason.MAINTAINED)

    def has_strayed(self, facts: Facts) -> bool:
        return False

    def why_not_in_place(self, facts: Facts) -> str:
        if not self.awaits_reboot(facts):
            return self._own_failure(facts) or "its command was cut short"
        if why := facts.driver.why_lost_at_boot:
            return f"the host was not rebooted, because {why}"
        return "the host still asks for a reboot after it has had one" if self.recurs else "the host was not rebooted"

    def recorded_failure(self, facts: Facts) -> str:
        failure = self._own_failure(facts)
        return failure and f"the host says that its last maintenance failed: {failure}"

    def _own_failure(self, facts: Facts) -> str:
        return facts.maintenance.failure if facts.maintenance.latest == self.target else ""

    @property
    def timeout(self) -> int:
        return 0 if self.policy.defect else int(self.policy.spec["timeoutSeconds"]) + host_command.MARGIN_SECONDS

    @property
    def may_reboot(self) -> bool:
        return bool(self.policy.spec["reboot"] != NEVER)

    @property
    def plans_reboot(self) -> bool:
        return self.may_reboot

    @property
    def reboot_timeout(self) -> int:
        return 0 if self.policy.defect else int(self.policy.spec.get("rebootTimeoutSeconds", 0))

    def awaits_reboot(self, facts: Facts) -> bool:
        record = facts.maintenance
        return self.may_reboot and not record.failure and record.owes_reboot(self.target, facts.boot_id)

    def role_inputs(self, staging: Staging, turn: Sequence[Policy]) -> Json:
        spec = self.policy.spec
        command = spec.get("command", [])
        return {"id": self.target, "command": command, "reboot": spec["reboot"], "timeout": spec["timeoutSeconds"]}

    def planned_steps(self, facts: Facts, options: HostOptions) -> Iterator[str]:
        command, is_owed = self.policy.spec.get("command"), self.awaits_reboot(facts)
        if not is_owed and (command or self.target):  # its arguments may hold a secret
            yield " ".join(filter(None, ("maintenance", self.target, f"({command[0]})" if command else "")))
        if self.may_reboot:
            is_certain = is_owed or facts.reboot_required or self.policy.spec["reboot"] == ALWAYS
            yield "reboot" if is_certain else "reboot if required"

    def marks(self, state: State, version: str, tt_smi: str) -> Patch:
        return Patch()
