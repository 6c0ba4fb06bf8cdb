"""`ttfleet pause`, `resume`, `retry` and `release`. They change the ledger, which every run reads."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress

from ...plugins.module_utils._errors import InputError
from ...plugins.plugin_utils._kube.client import ApiError, temporary_client
from ...plugins.plugin_utils._kube.cluster import Cluster
from ...plugins.plugin_utils._playbook.options import coordination_host_for
from ...plugins.plugin_utils._rules.ledger import overrides
from ...plugins.plugin_utils._rules.ledger.model import EVERY_POLICY, Ledger
from ...plugins.plugin_utils._rules.marks import ledger_copy
from ...plugins.plugin_utils._rules.states import PRESENCE_LABEL
from ...plugins.plugin_utils._settings import connection_for
from ...plugins.plugin_utils._stores.base import update_ledger
from ...plugins.plugin_utils._stores.configmap import ClusterLedgerStore
from ...plugins.plugin_utils._stores.file import FileLedgerStore, default_state_dir
from ...plugins.plugin_utils._stores.ssh import HostLedgerStore
from ...plugins.plugin_utils._text import listing


def pause(args: argparse.Namespace) -> None:
    with opened(args) as (store, cluster, where):
        known = {name for policy in cluster.policies() for name in (policy.name, policy.key)} if cluster else None
        if known is not None and (unknown := [name for name in args.policies if name not in known]):
            print(f"warning: the cluster has no policy {listing(unknown)}; one from a file is held", file=sys.stderr)
        names = args.policies or [EVERY_POLICY]
        _, paused = update_ledger(store, lambda ledger: overrides.paused(ledger, names, store.now()))
        if cluster:
            _back_up(cluster, paused)
    print(f"Paused {listing(args.policies) or 'every policy'} {where}. Nodes in mid-turn finish; no other begins.")


def _back_up(cluster: Cluster, ledger: Ledger) -> None:
    """Copy the pause to a node, so that it outlives the slot record even if no run sees it first."""
    with suppress(ApiError):  # the right to pause does not include the right to write a node
        for node in cluster.nodes():
            if PRESENCE_LABEL not in node.labels:
                continue
            if cluster.patch_node(node, ledger_copy.patch(node, ledger_copy.part_of(ledger, node.name))):
                return


def resume(args: argparse.Namespace) -> None:
    def change(ledger: Ledger) -> Ledger:
        if args.policies and EVERY_POLICY in ledger.pauses:
            raise InputError("every policy is paused; pause those that are to stay so by name after `ttfleet resume`")
        named = [key for key in ledger.pauses if {key, key.partition("/")[2]} & {*args.policies}]
        if args.policies and not named:
            raise InputError(
                f"{listing(args.policies)} is not paused; paused are: {listing([*ledger.pauses]) or 'none'}"
            )
        return overrides.resumed(ledger, named or ledger.pauses)

    with opened(args) as (store, cluster, where):
        before, after = update_ledger(store, change)
        by_spec = [policy.key for policy in cluster.policies() if policy.paused] if cluster else []
    names = ["every policy" if key == EVERY_POLICY else key for key in before.pauses if key not in after.pauses]
    print(f"Resumed {listing(names)} {where}." if names else f"`ttfleet pause` holds nothing {where}.")
    if by_spec:
        print(f"spec.paused still holds {listing(by_spec)}.")


def retry(args: argparse.Namespace) -> None:
    def chosen(ledger: Ledger) -> list[str]:
        failed = sorted({failure.node for failure in ledger.failures}.difference(ledger.released))
        if unknown := [name for name in args.nodes if name not in (*failed, *ledger.released)]:
            raise InputError(f"{listing(unknown)} has not failed; the failed nodes are: {listing(failed) or 'none'}")
        return args.nodes or failed

    with opened(args) as (store, _, where):
        before, _ = update_ledger(store, lambda ledger: overrides.retried(ledger, chosen(ledger)))
    names = chosen(before)
    print(f"{listing(names)} will be tried again." if names else f"No node has failed {where}.")


def release(args: argparse.Namespace) -> None:
    def change(ledger: Ledger) -> Ledger:
        if unknown := [name for name in args.nodes if name not in (*ledger.named, *in_cluster)]:
            holding = listing(sorted(ledger.named.difference(ledger.released))) or "none"
            raise InputError(
                f"{listing(unknown)} is no node, has no slot and has not failed; these do or have: {holding}"
            )
        for name in args.nodes:
            ledger = overrides.released(ledger, name, store.now(), in_cluster=name in in_cluster)
        return ledger

    with opened(args) as (store, cluster, where):
        ledger = store.read()[0]
        # A Node that was deleted is still the cluster's, so that its release is forgotten with it.
        in_cluster = {name for name in args.nodes if cluster and (cluster.node(name) or name in ledger.cluster_nodes)}
        update_ledger(store, change)
    print(f"Gave up on {listing(args.nodes)} {where}: no slot or halt is left of it, and any cordon stays.")
    print(f"`ttfleet retry {' '.join(args.nodes)}` undoes this. A node that is down still counts for maxUnavailable.")


@contextmanager
def opened(
    args: argparse.Namespace,
) -> Iterator[tuple[ClusterLedgerStore | HostLedgerStore | FileLedgerStore, Cluster | None, str]]:
    """The ledger that a playbook would use from here, and words for where that is."""
    bare = args.no_cluster or args.state_dir or args.coordination_host
    connection = connection_for(vars(args), cluster=False if bare else None)
    if not args.state_dir and (host := coordination_host_for(vars(args), has_cluster=bool(connection))):
        with closing(HostLedgerStore(host)) as store:
            yield store, None, f"for runs without a cluster, in {host}"
        return
    if not connection:
        folder = args.state_dir or default_state_dir()
        yield FileLedgerStore(folder), None, f"for runs without a cluster, in {folder}"
        return
    with temporary_client(connection) as client:
        yield ClusterLedgerStore(client), Cluster(client), f"at {client.server}"
