"""`ttfleet doctor`."""

from __future__ import annotations

import argparse
import textwrap
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from ...plugins.module_utils._errors import InputError
from ...plugins.plugin_utils._kube.client import ApiError
from ...plugins.plugin_utils._playbook.workspace import Setup
from ...plugins.plugin_utils._stores.file import default_state_dir
from ...plugins.plugin_utils._text import Json, listing
from ..cli._connect import optional_connection
from ..cli._output import Colour, paint, show
from ..cli._survey import Stderr, inventories_of, opened
from ._evidence import Evidence
from ._examination import examine
from ._findings import Finding
from ._redaction import Redactor
from ._rules import diagnose
from ._shell import Shell


def doctor(args: argparse.Namespace) -> int:
    fleet, redactor = examined(args, download=args.try_downloads), Redactor()
    findings = [replace(finding, message=redactor.text(finding.message)) for finding in diagnose(fleet)]
    if unseen := [name for name, case in fleet.cases.items() if case.has_device and not (case.facts or case.host)]:
        Stderr().warn(f"no agent reports on {listing(unseen)}, so give an inventory to have their hosts checked")
    show(args.output, as_data(findings), lambda: as_text(findings, fleet))
    return int(bool(findings))


def examined(args: argparse.Namespace, *, download: bool = False, repeat_args: bool = True) -> Evidence:
    """The evidence on the fleet that the options name. Every error is bad input, since exit code 1 means findings."""
    inventories = inventories_of(args)
    if not inventories and not optional_connection(args):
        raise InputError("there is nothing to look at: give an inventory, or set KUBECONFIG")
    try:
        with opened(args, inventories, Stderr(), diagnose=True) as session:
            shell = Shell(
                kubeconfig=args.kubeconfig or "",
                context=args.context or "",
                no_cluster=args.no_cluster,
                inventories=tuple(inventories),
                limit=(args.limit or "") if inventories else "",
                policy_file="" if args.filename in (None, "-") else args.filename,
                ansible_args=tuple(map(Redactor().text, args.ansible_args)) if repeat_args else (),
                slots_at=_slots_at(session.setup),
            )
            return examine(session, shell, download=download)
    except ApiError as error:
        raise InputError(str(error)) from None


def _slots_at(setup: Setup) -> tuple[str, ...]:
    if host := setup.coordination_host:
        return "--coordination-host", host.address
    return () if setup.connection or setup.state_dir == default_state_dir() else ("--state-dir", setup.state_dir)


def as_data(findings: Sequence[Finding]) -> Json:
    return {"findings": [finding.to_dict() for finding in findings]}


def as_text(findings: Sequence[Finding], fleet: Evidence) -> str:
    """The report, with one entry for nodes with the same finding. A fix is never wrapped, so it can be pasted."""
    alike: defaultdict[tuple[str, str, str], list[str]] = defaultdict(list)
    for finding in findings:
        alike[finding.code, finding.message, finding.fix].append(finding.node)
    entries = [
        f"{paint(code, Colour.RED)}  {paint(listing(nodes, 20), Colour.BOLD)}".rstrip()
        + f"\n{textwrap.indent(paint(message, None), '  ')}\n  fix: {paint(fix, Colour.CYAN)}"
        for (code, message, fix), nodes in alike.items()
    ]
    nodes, policies = sum(case.has_device for case in fleet.cases.values()), sum(one.served for one in fleet.policies)
    total = f"Findings: {len(findings) or 'none'}. Nodes with devices: {nodes}. Policies: {policies}."
    return "\n\n".join([*entries, total])
