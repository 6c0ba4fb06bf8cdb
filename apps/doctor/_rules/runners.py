"""Whether anyone is there to carry out the cluster's policies. Many fleets have only playbooks, which is no fault."""

from __future__ import annotations

from collections.abc import Iterator

from ....plugins.plugin_utils._rules.scheduling import start_conditions
from ....plugins.plugin_utils._text import listing, timestamp
from .._evidence import Evidence, has_flag
from .._findings import NO_NODE, Code, Finding


def check(fleet: Evidence) -> Iterator[Finding]:
    objects = fleet.objects
    if fleet.leader or any(name.startswith("leases") for name in objects.forbidden):
        return
    due = _unattended(fleet)
    # One that only observes takes no Lease, and one that has just started has yet to.
    is_expected = not all(has_flag(deployment, "--observe-only") for deployment in objects.deployments)
    is_starting = any(map(fleet.is_new, fleet.own_pods("controller")))
    if (not due and not is_expected) or is_starting:
        return
    waits = f", and {listing(due)} must be upgraded" if due else ""
    if stale := max((lease for lease in objects.leases if lease.holder), key=lambda one: one.renewed, default=None):
        message = f"the controller {stale.holder} last renewed its Lease in {stale.namespace} at"
        yield Finding(NO_NODE, Code.STALE_LEASE, f"{message} {timestamp(stale.renewed)}{waits}", [fleet.start()])
    else:
        only = "the controller only observes" if objects.deployments and not is_expected else "no controller runs"
        message = f"{only}{', no playbook is at work' if due else ''}{waits}"
        yield Finding(NO_NODE, Code.NO_CONTROLLER, message, [fleet.start()])


def _unattended(fleet: Evidence) -> list[str]:
    """The nodes that could go ahead. Whoever gives a policy file is about to run it."""
    if fleet.shell.policy_file:
        return []
    idle = [policy for policy in fleet.policies if not policy.file and not fleet.is_attended(policy)]
    cases = {case.name: case for policy in idle for case in fleet.waiting(policy) if policy in case.work.due}
    return sorted(
        name for name, case in cases.items() if not start_conditions.outside_window(case.snapshot, case.work.due)
    )
