"""Gathers the evidence: a survey as `ttfleet plan` makes it, and what else the rules ask for. It only reads."""

from __future__ import annotations

import os
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from ...plugins.module_utils import _urls
from ...plugins.module_utils._errors import InputError
from ...plugins.plugin_utils._downloads import artifacts
from ...plugins.plugin_utils._engine import health_gate_reader
from ...plugins.plugin_utils._kube import volumes
from ...plugins.plugin_utils._playbook.session import Session
from ...plugins.plugin_utils._playbook.survey import Survey
from ...plugins.plugin_utils._rules.components.registry import DRIVER
from ...plugins.plugin_utils._rules.drain.plan import needs_pods
from ...plugins.plugin_utils._rules.objects.pods import Pod
from ...plugins.plugin_utils._rules.policy.health_gates import GateReading
from ...plugins.plugin_utils._rules.policy.model import Policy
from ...plugins.plugin_utils._rules.snapshot import Run, Snapshot
from ...plugins.plugin_utils._rules.states import Reason, State
from ._evidence import Case, Evidence, Objects
from ._objects import Reader
from ._rules import services
from ._shell import UNSEEN_FILE, Shell

_BLIP_SECONDS = 5


def examine(session: Session, shell: Shell, *, download: bool = False) -> Evidence:
    reader = Reader(session.cluster.client) if session.cluster else None
    objects = reader.installation() if reader else Objects()
    settings = _controllers_settings(objects)
    if not shell.policy_file:
        session.setup = replace(session.setup, run=_as_the_controller(session.setup.run, objects, settings))
    survey = Survey(session, trust_labels=True)
    gates = _lasting_gates(session, survey)
    cases = {
        name: _case(session, survey, replace(snapshot, gate_readings=gates), shell)
        for name, snapshot in survey.snapshots.items()
        if name in survey.entries or not shell.limit
    }
    fleet = Evidence(session.store.now(), cases, survey.policies, objects=objects, shell=shell)
    if any_node := next(iter(survey.snapshots.values()), None):  # all rules judge by that one reading of the slots
        live = frozenset(name for name, slot in any_node.ledger.slots.items() if any_node.is_live(slot))
        fleet = replace(fleet, now=any_node.now, ledger=any_node.ledger, live_slots=live)
    if reader:
        mirror = settings.get("TTFLEET_MIRROR") or os.environ.get("TTFLEET_MIRROR", "")
        fleet = _with_volumes(reader, _with_workloads(reader, fleet, mirror, session.setup.run.namespace))
    return replace(fleet, downloads=dict(_downloads(fleet, everywhere=download)))


def _controllers_settings(objects: Objects) -> dict[str, str]:
    if not objects.deployments:
        return {}
    container = objects.deployments[0]["spec"]["template"]["spec"]["containers"][0]
    return {variable["name"]: variable.get("value", "") for variable in container.get("env", ())}


def _as_the_controller(run: Run, objects: Objects, settings: Mapping[str, str]) -> Run:
    """`run` with the controller's settings: they decide which nodes count and which pods stay, not this shell's."""
    if leases := sorted(objects.leases, key=lambda lease: lease.renewed):
        run = replace(run, namespace=leases[-1].namespace)
    if objects.deployments:
        gates = settings.get("DRIVER_DEPLOY_GATES", ",".join(run.deploy_gates)).split(",")
        run = replace(
            run,
            namespace=objects.deployments[0]["metadata"]["namespace"],
            require_presence=settings.get("REQUIRE_TT_PCI_LABEL") != "false",
            deploy_gates=tuple(filter(None, map(str.strip, gates))),
        )
    return run


def _lasting_gates(session: Session, survey: Survey) -> dict[str, GateReading]:
    """The health gates' readings. A gate that is closed is read once more, so that a blip is no finding."""
    first = health_gate_reader.load(session.workspace.folder)
    if not any(reading.problem for reading in first.values()):
        return first
    time.sleep(_BLIP_SECONDS)
    session.gate_watch().read_now(survey.served)
    second = health_gate_reader.load(session.workspace.folder)
    return {key: reading for key, reading in second.items() if first.get(key, reading).problem}


def _case(session: Session, survey: Survey, planned: Snapshot, shell: Shell) -> Case:
    """A node's case, as if no run retried it or adopted its slot: the doctor is there to say that one must."""
    snapshot = replace(
        planned,
        run=replace(planned.run, retry=False, started=planned.now),
        peers=replace(planned.peers, unfinished=frozenset(), attended=frozenset()),
    )
    if not shell.policy_file:
        snapshot = replace(snapshot, policies=(*snapshot.policies, *_stand_ins(Case(snapshot))))
    entry = survey.entries.get(snapshot.node.name)
    case = Case(snapshot, entry.host, entry.programs) if entry else Case(snapshot)
    if session.cluster and snapshot.node.in_cluster and (case.behind or snapshot.slot) and not needs_pods(planned):
        return replace(case, snapshot=session.cluster.workloads.added_to(snapshot))
    return case


def _stand_ins(case: Case) -> Iterator[Policy]:
    """Policies in place of a file that was not given, but has left the node in trouble. Only versions are known."""
    for kind, record in case.records.items():
        is_halted = record.reason == Reason.ROLLOUT_HALTED  # which hides what else the node waits for
        is_troubled = record.status.is_warning or record.state == State.HOST_MANAGED or is_halted
        if record.from_file and is_troubled and not case.owner(kind):
            spec = {"version": ".".join(record.target.split(".")[:3]), "nodeAffinity": {}}
            if kind != DRIVER:
                spec["readbackVersion"] = record.target
            yield Policy.from_manifest(kind, {"metadata": {"name": record.policy}, "spec": spec}, file=UNSEEN_FILE)


def _with_workloads(reader: Reader, fleet: Evidence, mirror: str, namespace: str) -> Evidence:
    objects, cases = fleet.objects, fleet.cases.values()
    if any(case.drain.pods(case.snapshot).evict for case in cases):
        slices = reader.items("/apis/discovery.k8s.io/v1/endpointslices")
        objects = replace(
            objects,
            budgets=reader.items("/apis/policy/v1/poddisruptionbudgets"),
            needed_services=services.needed(slices, reader.webhooks(), fleet.policies, mirror, namespace),
        )
    named = {uid for _, serving in objects.needed_services.values() for uid in serving}
    named |= {holder.pod_uid or "" for case in cases if case.facts for holder in case.facts.holders}

    def may_be_named(pod: Pod) -> bool:
        return pod.uid in named or pod.terminating or (pod.uses_device and pod.ignores_cordon)

    pods = (pod for case in cases for pod in case.snapshot.pods or () if may_be_named(pod))
    return replace(fleet, objects=reader.with_pods(objects, pods))


def _with_volumes(reader: Reader, fleet: Evidence) -> Evidence:
    """The evidence with the idle volumes of nodes that may reboot. Only a reboot waits for them."""

    def may_reboot(case: Case) -> bool:
        policies: Sequence[Policy] = case.snapshot.claims.owners if case.snapshot.slot else case.behind
        return case.snapshot.pods is not None and any(policy.upgrade("allowReboot") for policy in policies)

    cases = {name: case for name, case in fleet.cases.items() if may_reboot(case)}
    attached = {attachment["spec"]["nodeName"] for attachment in reader.items(volumes.PATH)} if cases else set()
    idle = {
        name: volumes.idle(reader.client, name, cases[name].snapshot.pods or ()) for name in attached & cases.keys()
    }
    changed = {name: replace(cases[name], volumes=tuple(map(str, found))) for name, found in idle.items()}
    return replace(fleet, cases={**fleet.cases, **changed})


def _downloads(fleet: Evidence, *, everywhere: bool) -> Iterator[tuple[str, str]]:
    """Each due download's policy key and error. Unless `everywhere`, only files that a playbook would read here."""
    for policy in fleet.policies:
        is_ours = bool(fleet.shell.inventories) and (policy.file or not fleet.has_controller)
        if policy.served and policy.has_download and fleet.waiting(policy):
            is_local = not _urls.is_web(artifacts.location_of(policy))
            if everywhere or (is_ours and is_local):
                yield policy.key, _try(policy)


def _try(policy: Policy) -> str:
    with tempfile.TemporaryDirectory(prefix="ttfleet-") as scratch:
        try:
            artifacts.fetch_for(policy, Path(scratch))
        except InputError as error:
            return str(error)
    return ""
