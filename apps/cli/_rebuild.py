"""`ttfleet rebuild`: makes damaged state anew from what is still whole, and keeps a copy of what it replaces."""

from __future__ import annotations

import argparse
import json
import tempfile

from ...plugins.module_utils._codec import NewerFormatError, UnreadableError
from ...plugins.module_utils._errors import FleetError
from ...plugins.plugin_utils._rules.marks import cordon, ledger_copy
from ...plugins.plugin_utils._settings import run_settings
from ._overrides import opened


def rebuild(args: argparse.Namespace) -> None:
    with opened(args) as (store, cluster, where):
        gates, nodes = run_settings({}).deploy_gates, cluster.nodes() if cluster else []
        receipts = {node.name: node.annotations[cordon.RECEIPT] for node in nodes if cordon.mended(node, gates)}
        try:
            store.read()
            record = None
        except NewerFormatError:
            raise
        except UnreadableError:
            record = store.read_text()
        if record is None and not receipts:
            print(f"Nothing is damaged {where}.")
            return
        with tempfile.NamedTemporaryFile("w", prefix="ttfleet-damaged-", suffix=".json", delete=False) as copy:
            json.dump({"slotRecord": record and record[0], "cordons": receipts}, copy, indent=2)
        print(f"What was damaged is kept in {copy.name}.")
        for name in receipts:
            while cluster and (node := cluster.node(name)) and (patch := cordon.mended(node, gates)):
                cluster.patch_node(node, patch)
            print(f"Rebuilt the annotation {cordon.RECEIPT} of {name}.")
        if record:
            if not store.swap(ledger_copy.rebuilt(cluster.nodes() if cluster else (), store.now()), record[1]):
                raise FleetError("the slot record has changed meanwhile; run this again")
            source = "the nodes' marks" if cluster else "nothing: the next run adds what the hosts' own files say"
            print(f"Rebuilt the slot record {where} from {source}.")
