"""`ttfleet reset`: asks for a reset in the ledger, and has the controller or a playbook carry it out as a repair."""

from __future__ import annotations

import argparse
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from ...plugins.module_utils._errors import InputError
from ...plugins.plugin_utils._kube import lease
from ...plugins.plugin_utils._kube.client import temporary_client
from ...plugins.plugin_utils._kube.cluster import Cluster
from ...plugins.plugin_utils._playbook.session import Session
from ...plugins.plugin_utils._playbook.survey import Survey
from ...plugins.plugin_utils._playbook.workspace import Workspace
from ...plugins.plugin_utils._rules.components.registry import REPAIR
from ...plugins.plugin_utils._rules.ledger import overrides
from ...plugins.plugin_utils._rules.marks import node_status
from ...plugins.plugin_utils._rules.policy.model import Policy
from ...plugins.plugin_utils._rules.reporting import by_hand
from ...plugins.plugin_utils._rules.reporting.inventory import has_device
from ...plugins.plugin_utils._rules.snapshot import Snapshot
from ...plugins.plugin_utils._rules.states import BY_HAND, HOSTNAME_LABEL, UP_TO_DATE
from ...plugins.plugin_utils._text import listing, printable
from ._connect import operator_namespace, optional_connection
from ._policies import write_copy
from ._survey import Stderr, error_in, inventories_of, node_names, opened, results_in, run_playbook

_POLICIES = REPAIR.api_path()
_WhyNotBegun = Callable[[str], str]


def reset(args: argparse.Namespace) -> int:
    is_for_controller = _is_for_controller(args)
    inventories = [] if is_for_controller else inventories_of(args)
    if not (inventories or is_for_controller):
        raise InputError("no controller could reset that, so give the inventory that has its host with -i")
    with _surveyed(args, inventories) as (session, survey, targets):
        names, now = [target.node.name for target in targets], session.store.now()
        if along := [name for name in names if name not in args.nodes and _host_of(survey, name) not in args.nodes]:
            Stderr().say(f"{listing(along)} must be drained and reset too, being in the same group.")
        session.update_ledger(lambda ledger: overrides.reset_asked(ledger, names, now, now + args.timeout))
        try:
            if session.cluster and not inventories:
                why_not_begun = _by_controller(session, session.cluster, targets, now + args.timeout)
            else:
                why_not_begun = _by_playbook(args, inventories, session, survey, targets)
            ledger = session.store.read()[0]
        finally:
            session.update_ledger(lambda ledger: overrides.reset_asked(ledger, names, now, 0))
    failures = {
        name: by_hand.why_failed(ledger, name)
        if by_hand.has_begun(ledger, name)
        else f"not begun: {why_not_begun(name)}"
        for name in names
    }
    for name, failure in failures.items():
        print(printable(f"{name}: {failure or 'reset, and healthy'}"))
    return int(any(failures.values()))


def _is_for_controller(args: argparse.Namespace) -> bool:
    """Whether a controller leads, and has all the nodes. It needs no SSH, so it is asked unless -i or -f is given."""
    connection = optional_connection(args)
    if args.inventory or args.filename or not connection:
        return False
    with temporary_client(connection) as client:
        leader = lease.holder_at(lease.read(client, operator_namespace(client, args.namespace)), client.now())
        return bool(leader) and set(args.nodes) <= {node.name for node in Cluster(client).nodes()}


@contextmanager
def _surveyed(args: argparse.Namespace, inventories: list[str]) -> Iterator[tuple[Session, Survey, list[Snapshot]]]:
    """The fleet, and the nodes to reset. The whole inventory is read only if the hosts that were named do not do."""
    for limit in (",".join(args.nodes), None) if inventories else (None,):
        args.limit = limit
        with ExitStack() as stack:
            try:
                session = stack.enter_context(opened(args, inventories, Stderr(), look_for="facts"))
                survey = Survey(session, trust_labels=True)
                targets = _targets(args.nodes, survey, by_playbook=bool(inventories))
            except InputError:
                if limit:
                    continue
                raise
            yield session, survey, targets
            return


def _targets(given: Sequence[str], survey: Survey, *, by_playbook: bool) -> list[Snapshot]:
    named = node_names(survey, given)
    names = sorted({name for node in named for name in by_hand.going_with(survey.snapshots[node])})
    if by_playbook and (lacking := [name for name in names if name not in survey.entries]):
        raise InputError(f"{listing(lacking)} must be reset, and is not in the inventory")
    targets = [survey.snapshots[name] for name in names]
    if empty := [target.node.name for target in targets if not has_device(target)]:
        raise InputError(f"{listing(empty)} has no Tenstorrent device")
    if released := [name for name in names if name in survey.ledger.released]:
        raise InputError(f"{listing(released)} was given up on; take it back first with `ttfleet retry`")
    return targets


def _host_of(survey: Survey, node: str) -> str:
    return survey.entries[node].host.name if node in survey.entries else node


def _by_controller(session: Session, cluster: Cluster, targets: Sequence[Snapshot], deadline: float) -> _WhyNotBegun:
    names, said = [target.node.name for target in targets], dict[str, str]()
    supplied = {policy.name for one in targets if (policy := one.repair_policy) and policy.name.startswith(BY_HAND)}
    if lacking := [target for target in targets if not target.repair_policy]:
        values = sorted({target.node.labels.get(HOSTNAME_LABEL, "") for target in lacking})
        manifest = by_hand.policy_for(
            lacking, {"matchExpressions": [{"key": HOSTNAME_LABEL, "operator": "In", "values": values}]}
        )
        cluster.client.call_unless((409,), "POST", _POLICIES, manifest)
        supplied.add(manifest["metadata"]["name"])
    try:
        while True:
            ledger = session.store.read()[0]
            is_late = session.store.now() > deadline
            waiting = [name for name in names if not by_hand.has_ended(ledger, name)]
            in_turn = [name for name in waiting if name in ledger.slots and not ledger.slots[name].parked]
            if not (in_turn if is_late else waiting):
                return lambda name: said.get(name, "the controller has not taken it up")
            for node in filter(None, map(cluster.node, waiting)):
                record = node_status.read(node, REPAIR)
                if record and record.state not in UP_TO_DATE and said.get(node.name) != str(record.status):
                    said[node.name] = str(record.status)
                    Stderr().say(f"{node.name}: {record.status}")
            time.sleep(1)
    finally:
        # It stays for a node that is out of service, to say why, and to see its turn through.
        if session.store.read()[0].slots.keys().isdisjoint(names):
            for name in supplied:
                cluster.client.call_unless((404,), "DELETE", f"{_POLICIES}/{name}")


def _by_playbook(
    args: argparse.Namespace, inventories: list[str], session: Session, survey: Survey, targets: Sequence[Snapshot]
) -> _WhyNotBegun:
    """Run the rollout playbook, with no policy that could upgrade anything."""
    policies = [policy for policy in survey.policies if policy.component.repairs and not policy.defect]
    lacking = [target for target in targets if not target.repair_policy]
    supplied = [Policy.from_manifest(REPAIR, by_hand.policy_for(lacking, {}), file="-")] if lacking else []
    args.limit = ",".join(_host_of(survey, target.node.name) for target in targets)
    Stderr().say(f"Resetting {listing([target.node.name for target in targets])} by playbook.")
    with tempfile.TemporaryDirectory(prefix="ttfleet-") as folder:
        by_key = {policy.key: policy for policy in (*policies, *supplied)}
        file = write_copy(list(by_key.values()), Path(folder, "policies.json"))
        variables = {"policy": file, "ttfleet_retry_failed": False, "ttfleet_operator_namespace": args.namespace}
        workspace = Workspace(Path(folder, "run"))
        done = run_playbook(args, inventories, "rollout.yml", variables, workspace)
        messages = {result.host: result.message for result in results_in(workspace) or ()}
    if session.cluster and supplied:
        _forget(session, session.cluster, supplied[0], lacking)
    return lambda name: messages.get(_host_of(survey, name)) or error_in(done.stdout + done.stderr)


def _forget(session: Session, cluster: Cluster, policy: Policy, targets: Sequence[Snapshot]) -> None:
    """Take the supplied policy's marks off the nodes that are back in service."""
    slots = session.store.read()[0].slots
    for name in (target.node.name for target in targets if target.node.in_cluster and target.node.name not in slots):
        while (node := cluster.node(name)) and (patch := node_status.without(node, policy)):
            cluster.patch_node(node, patch)
