"""`ttfleet plan`: the playbook's own first play and planner. It downloads only what hosts are compared with."""

from __future__ import annotations

import argparse
from contextlib import suppress
from dataclasses import replace

from ...plugins.module_utils._errors import InputError
from ...plugins.plugin_utils._downloads import artifacts
from ...plugins.plugin_utils._kube.client import ApiError
from ...plugins.plugin_utils._playbook.session import Session
from ...plugins.plugin_utils._playbook.survey import Survey
from ...plugins.plugin_utils._report.plan_table import plan_table
from ...plugins.plugin_utils._rules.reporting.forecast import estimate
from ...plugins.plugin_utils._rules.work.triage import triage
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
        survey.require_sources()
        if _refuse_downloads(session, survey):
            survey = Survey(session, trust_labels=not inventories)
        for warning in survey.warnings():
            console.warn(warning)
        plan_entries = survey.forecast()
    total = estimate(plan_entries)
    data = {
        "nodes": [entry.to_dict() for entry in plan_entries],
        "estimate": total and total.to_dict(),
    }
    show(args.output, data, lambda: plan_table(plan_entries, wide=args.output == "wide"))


def _refuse_downloads(session: Session, survey: Survey) -> bool:
    """Refuse what a rollout would, if no download is needed to tell. Returns whether a cluster's policy is blocked."""
    due = {policy.revision: policy for snapshot in survey.snapshots.values() for policy in triage(snapshot).due}
    for revision, policy in due.items():
        if policy.has_download and (why := artifacts.refusal(policy, session.workspace.folder / "downloads")):
            if policy.file:
                raise InputError(f"{policy.file}: {policy}: {why}")
            session.setup.defects[revision] = why
    return bool(session.setup.defects)
