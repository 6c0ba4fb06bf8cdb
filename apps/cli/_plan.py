"""`ttfleet plan`: the playbook's own first play and planner, without the downloads."""

from __future__ import annotations

import argparse
from contextlib import suppress
from dataclasses import replace

from ...plugins.module_utils._fleet.forecast import estimate
from ...plugins.module_utils._kube.client import ApiError
from ...plugins.plugin_utils._rollout import tables
from ...plugins.plugin_utils._rollout.survey import Survey
from ._connect import operator_namespace
from ._output import show
from ._survey import Stderr, inventories_of, opened


def plan(args: argparse.Namespace) -> None:
    inventories, console = inventories_of(args), Stderr()
    with opened(args, inventories, console) as session:
        if not inventories:
            console.say("No inventory: versions come from the agents or the nodes' labels; a node with neither is due.")
        if session.cluster and (args.namespace or not inventories):  # the controller never evicts from its own
            with suppress(ApiError):
                namespace = operator_namespace(session.cluster.client, args.namespace)
                session.setup.run = replace(session.setup.run, namespace=namespace)
        survey = Survey(session, trust_labels=not inventories)
        for warning in survey.warnings():
            console.warn(warning)
        outlooks = survey.forecast()
    total = estimate(outlooks)
    data = {
        "nodes": [outlook.to_dict() for outlook in outlooks],
        "estimate": total and total.to_dict(),
    }
    show(args.output, data, lambda: tables.plan_table(outlooks, wide=args.output == "wide"))
