"""The repair of sick chips. When one may begin is in `work/repair_attempts.py` and `work/repair_holds.py`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from ....module_utils._host.facts import Facts
from ....module_utils._host.repair_record import LADDER
from ..._text import Json
from ..objects.health import describe
from ..objects.node import Patch
from ..policy.component import IDLE, PAUSED, Component, Condition, Counts, HostOptions, Need, Staging
from ..policy.model import Policy
from ..states import COMMON_STATES, FABRIC_GROUP_LABEL, Reason, State, Status

_REBOOT, _POWER_CYCLE = "reboot", "powerCycle"
_IN_BAND = ("ipmitool", "chassis", "power", "cycle")


class Repair(Component):
    """Brings sick chips back. Its role goes as far as reloading the driver; the planner reboots and cycles power."""

    name = "repair"
    api_version = "ttfleet.io/v1alpha1"
    resource = "RepairPolicy"
    plural = "repairpolicies"
    label_prefix = "repair.ttfleet.io"
    owner_label = "repair.ttfleet.io/owned-by"
    version_label = ""
    states = (*COMMON_STATES, State.REPAIRING)
    target_fields = ("actions", "powerCycleCommand", "maxAttempts")
    ignored_rules = ("canary", "haltOnFailure")
    default_group_label = FABRIC_GROUP_LABEL
    goal = "healthy"

    role = "ttfleet.tenstorrent.repair"
    usual_seconds = 120
    working = Status(State.REPAIRING, Reason.REPAIRING)
    failed = Reason.REPAIR_FAILED
    pull_failed = Status(State.REPAIRING, Reason.JOB_NOT_STARTED)
    prepares = False
    repairs = True
    passes_stuck_nodes = True  # or an upgrade's halt would hold up every repair
    keeps_deviceless_nodes = True  # that is just when a repair is needed

    @classmethod
    def current_version(cls, facts: Facts) -> str:
        return ""

    def need(self, facts: Facts, options: HostOptions) -> Need:
        return Need.DISRUPT if facts.symptoms else Need.NOTHING

    def obstacle(self, facts: Facts) -> Status | None:
        message = "no driver is loaded, so the chips cannot be judged; load one, or apply a driver policy"
        return Status(State.PENDING, Reason.DRIVER_NOT_LOADED, message) if facts.lacks_driver else None

    def status_at_rest(self, facts: Facts) -> Status:
        return Status(State.DONE, Reason.HEALTHY)

    def why_not_in_place(self, facts: Facts) -> str:
        tried, notes = (facts.repair.tried, facts.repair.notes) if facts.repair else ((), ())
        said = describe(facts) or ("no driver is loaded" if facts.lacks_driver else "the chips were not reset")
        return "; ".join([f"{said} after {', '.join(tried)}" if tried and facts.symptoms else said, *notes])

    @property
    def may_reboot(self) -> bool:
        return _REBOOT in self._actions

    @property
    def power_cycle(self) -> tuple[str, ...]:
        return tuple(self.policy.spec.get("powerCycleCommand") or _IN_BAND) if _POWER_CYCLE in self._actions else ()

    @property
    def _actions(self) -> Sequence[str]:
        return () if self.policy.defect else self.policy.spec["actions"]

    def role_inputs(self, staging: Staging, turn: Sequence[Policy]) -> Json:
        """The actions that the role may take. The planner adds the inputs of the attempt."""
        return {"actions": [action for action in LADDER if action in self._actions]}

    def planned_steps(self, facts: Facts, options: HostOptions) -> Iterator[str]:
        ladder = [action for action in (*LADDER, _REBOOT, _POWER_CYCLE) if action in self._actions]
        if facts.symptoms:
            yield f"{'repair by ' + ' or '.join(ladder) if ladder else 'quarantine'} ({describe(facts)})"
        else:
            yield "reset"

    def marks(self, state: State, version: str, tt_smi: str) -> Patch:
        return Patch()

    def conditions(self, counts: Counts, *, is_paused: bool) -> tuple[Condition, Condition]:
        if not counts.behind:
            return ("True", "AllHealthy"), IDLE
        if counts.behind == counts.failed:
            return ("False", "NodesFailed"), IDLE
        return PAUSED if is_paused else (("False", "NodesUnhealthy"), ("True", Reason.REPAIRING))
