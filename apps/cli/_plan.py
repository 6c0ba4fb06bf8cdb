"""`ttfleet plan`: the playbook's own first play and planner, without the downloads."""

from __future__ import annotations

import argparse
import json

from ...plugins.plugin_utils._rollout import tables
from ...plugins.plugin_utils._rollout.survey import Survey
from ._survey import Stderr, inventories_of, opened


def plan(args: argparse.Namespace) -> None:
    inventories, console = inventories_of(args), Stderr()
    with opened(args, inventories, console) as session:
        if not inventories:
            console.say("No inventory: versions come from the agents or the nodes' labels; a node with neither is due.")
        survey = Survey(session, trust_labels=not inventories)
        for warning in survey.warnings():
            console.warn(warning)
        outlooks = survey.forecast()
    as_json = json.dumps({"nodes": [outlook.to_dict() for outlook in outlooks]}, indent=2)
    print(as_json if args.output == "json" else tables.plan_table(outlooks))
