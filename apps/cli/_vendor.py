"""`kubectl tt driver` and `kubectl tt fw`: the sub-commands of the vendor's plugins, on what ttfleet has.

The vendor's try a node again by deleting its pod or Job. Ours delete neither, since that could cut a flash short.
"""

from __future__ import annotations

import argparse
from collections.abc import Callable, Mapping, Sequence

from ...plugins.module_utils._errors import FleetError, InputError
from ...plugins.plugin_utils._kube.client import Client
from ...plugins.plugin_utils._kube.cluster import Cluster
from ...plugins.plugin_utils._rules.components.registry import DRIVER, FIRMWARE
from ...plugins.plugin_utils._rules.ledger import overrides
from ...plugins.plugin_utils._rules.ledger.model import Ledger
from ...plugins.plugin_utils._rules.objects.node import Patch
from ...plugins.plugin_utils._rules.policy.component import Kind
from ...plugins.plugin_utils._rules.reporting.durations import age
from ...plugins.plugin_utils._rules.reporting.overview import NodeProgress, PolicyProgress
from ...plugins.plugin_utils._rules.states import FAILED, UP_TO_DATE, State
from ...plugins.plugin_utils._stores.base import update_ledger
from ...plugins.plugin_utils._stores.configmap import ClusterLedgerStore
from ...plugins.plugin_utils._text import listing, table
from . import _job_logs
from ._connect import connected, operator_namespace
from ._feed import Feed
from ._job_logs import WorkPod
from ._names import node_named
from ._output import Colour, paint, show
from ._view import by_state

_CLEARED = Patch(
    labels=dict.fromkeys((FIRMWARE.key("upgrade-state"), FIRMWARE.owner_label, FIRMWARE.key("skip"))),
    annotations=dict.fromkeys(
        (FIRMWARE.key("desired-version"), FIRMWARE.key("current-version"), FIRMWARE.job_annotation)
    ),
)
_DRIVER_COLUMNS = ("NODE", "POD", "PHASE", "READY", "RESTARTS", "AGE")
_FIRMWARE_COLUMNS = ("NODE", "STATE", "CURRENT", "AGE", "JOB / MESSAGE")


def status(args: argparse.Namespace) -> None:
    with connected(args) as client:
        board = Feed(client, args.namespace).read()
        standings, now = [standing for standing in board.standings if standing.kind == args.kind], board.now
        asks = args.kind == DRIVER and standings and args.output == "text"
        pods = _job_logs.pods(client, operator_namespace(client, args.namespace), DRIVER) if asks else []
    newest = {(pod.policy, pod.node): pod for pod in reversed(pods)}
    blocks = (
        _driver_block(one, newest, now) if args.kind == DRIVER else _firmware_block(one, now) for one in standings
    )
    data = {
        "policies": [standing.to_dict() for standing in standings],
        "nodes": [entry for standing in standings for entry in standing.entries(now)],
    }
    show(args.output, data, lambda: "\n\n".join(blocks) or f"The cluster has no {args.kind.resource}.")


def logs(args: argparse.Namespace) -> int:
    with connected(args) as client:
        namespace = operator_namespace(client, args.namespace)
        pods = [pod for pod in _job_logs.pods(client, namespace, args.kind, args.node) if pod.policy == args.policy]
        if not pods:
            _require(client, args.kind, args.policy)
            where = f"{args.kind.name} policy {args.policy}" + (f" on {args.node}" if args.node else "")
            raise FleetError(f"{namespace} has no pod of {where}: a Job is kept for a day, and a playbook starts none")
        return _job_logs.follow(client, namespace, pods)


def retry(args: argparse.Namespace) -> None:
    """`driver restart` for all of a policy's failed nodes, and `fw retry` for one."""

    def failed(ledger: Ledger) -> list[str]:
        own = {failure.node for failure in ledger.failures if failure.policy == f"{args.kind.name}/{args.policy}"}
        return sorted(own & {args.node} if args.node else own.difference(ledger.released))

    with connected(args) as client:
        before, _ = update_ledger(ClusterLedgerStore(client), lambda ledger: overrides.retried(ledger, failed(ledger)))
        names = failed(before)
        if not names:
            _require(client, args.kind, args.policy)
    if args.node and not names:
        advice = "one that differs from its policy is flashed unasked, and flasher.forceWrite writes it again"
        raise InputError(f"{args.node} has not failed under firmware policy {args.policy}; {advice}")
    idle = f"No node has failed under driver policy {args.policy}. One that differs from it is upgraded unasked."
    print(f"{listing(names)} will be tried again." if names else idle)


def clear(args: argparse.Namespace) -> None:
    with connected(args) as client:
        cluster = Cluster(client)
        while True:
            node, ledger = node_named(cluster, args.node), ClusterLedgerStore(client).read()[0]
            # Without its owner's label, a rival policy could claim it half way.
            if (slot := ledger.slots.get(node.name)) and not slot.parked:
                raise FleetError(f"{node.name} is in mid-turn; let that end first")
            patch = _CLEARED.against(node)
            if not patch or cluster.patch_node(node, patch):
                break
    removed = [key.partition("/")[2] for key in (*patch.labels, *patch.annotations)]
    print(f"Removed from {node.name}: {', '.join(removed)}." if removed else f"{node.name} has nothing to clear.")
    if any(failure.node == node.name for failure in ledger.failures):
        print(f"Its failure stands: `ttfleet retry {node.name}` tries it again.")


def _require(client: Client, kind: Kind, name: str) -> None:
    if Cluster(client).manifest(kind, name) is None:
        raise InputError(f"the cluster has no {kind.resource} named {name}")


def _block(
    standing: PolicyProgress,
    keys: Mapping[str, object],
    header: Sequence[str],
    cells: Callable[[NodeProgress], Sequence[str]],
) -> str:
    title = paint(f"POLICY: {standing.name}", Colour.BOLD)
    if standing.paused:
        title += paint(" [PAUSED]", Colour.YELLOW)
    summary = [paint(f"  {key + ':':12}{value}", None) for key, value in {"version": standing.version, **keys}.items()]
    return "\n".join([title, *summary, "", table(header, [(cells(line), ()) for line in standing.lines], by_state)])


def _driver_block(standing: PolicyProgress, pods: Mapping[tuple[str, str], WorkPod], now: float) -> str:
    """A driver policy's status. With no DaemonSet, a node's pod is its last Job's, ready once the node is done."""

    def cells(line: NodeProgress) -> Sequence[str]:
        pod, ready = pods.get((standing.name, line.node)), str(line.status.state in UP_TO_DATE).lower()
        if pod is None:
            return line.node, "-", "-", ready, "-", "-"
        return line.node, pod.name, pod.phase, ready, str(pod.restarts), age(now - pod.created)

    counts, manages = standing.counts, not (standing.policy and standing.policy.component.removes_driver)
    keys = {
        "matched": counts["matched"],
        "scheduled": counts["matched"] if manages else 0,
        "ready": counts["upToDate"] if manages else 0,
        "failed": counts["failed"],
        "ds": "<none>",
    }
    return _block(standing, keys, _DRIVER_COLUMNS, cells)


def _firmware_block(standing: PolicyProgress, now: float) -> str:
    def cells(line: NodeProgress) -> Sequence[str]:
        status = line.status
        said = status.message if status.state in (*FAILED, State.PENDING) else ""
        since = age(now - line.since) if line.since else "-"
        return line.node, status.state, line.version or "-", since, said or line.job or "-"

    keys = {key: standing.counts[key] for key in ("matched", "upToDate", "inProgress", "failed")}
    return _block(standing, keys, _FIRMWARE_COLUMNS, cells)
