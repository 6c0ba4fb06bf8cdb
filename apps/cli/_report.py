"""`ttfleet report`: the last rollout, from the histories on the nodes."""

from __future__ import annotations

import argparse
import sys

from ...plugins.module_utils._errors import FleetError
from ...plugins.plugin_utils._kube.cluster import Cluster
from ...plugins.plugin_utils._report import destination, page
from ...plugins.plugin_utils._rules.marks import node_status
from ...plugins.plugin_utils._rules.reporting.timeline import NodeTimeline, tell
from ._connect import connected
from ._names import policies_named
from ._output import serialised

_DEFAULT_FILE = "ttfleet-report.html"


def report(args: argparse.Namespace) -> None:
    file = args.file or (_DEFAULT_FILE if args.output == "html" and sys.stdout.isatty() else "-")
    if file != "-":
        destination.checked(file, "--file")
    with connected(args) as client:
        recorded, now = {node.name: node_status.read_all(node) for node in Cluster(client).nodes()}, client.now()
    known = {f"{kind.name}/{record.policy}" for own in recorded.values() for kind, record in own.items()}
    if not known:
        raise FleetError(f"no node at {client.server} has been part of a rollout, so there is nothing to report")
    wanted = policies_named(args.policies, known)
    stories = [
        NodeTimeline.of(name, chosen, now)
        for name, own in recorded.items()
        if (chosen := {kind: record for kind, record in own.items() if f"{kind.name}/{record.policy}" in wanted})
    ]
    chronicle = tell(client.server, stories, now, None if args.since is None else now - args.since)
    text = page.render(chronicle) if args.output == "html" else serialised(args.output, chronicle.to_dict())
    if file == "-":
        sys.stdout.buffer.write(f"{text}\n".encode())
    else:
        destination.write(file, f"{text}\n")
        print(f"Wrote {file}", file=sys.stderr)
