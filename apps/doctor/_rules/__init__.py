"""From evidence to findings. Nothing here reads a clock, a file or the network."""

from __future__ import annotations

from .._evidence import Case, Evidence
from .._findings import Code, Finding
from . import drains, failures, hosts, installation, jobs, neighbours, policies, rollouts, runners

_RANKS = {code: rank for rank, code in enumerate(Code)}


def diagnose(fleet: Evidence) -> list[Finding]:
    found = [finding for group in (installation, policies, jobs, rollouts, runners) for finding in group.check(fleet)]
    found += [finding for case in fleet.cases.values() for finding in _of_node(fleet, case)]
    distinct = {(finding.node, finding.code, finding.message): finding for finding in found}
    return sorted(distinct.values(), key=lambda finding: (_RANKS[finding.code], finding.node))


def _of_node(fleet: Evidence, case: Case) -> list[Finding]:
    if case.name in fleet.ledger.released:
        return []
    foreseen = [finding for group in (hosts, drains, neighbours) for finding in group.check(fleet, case)]
    return failures.merged(fleet, case, foreseen)
