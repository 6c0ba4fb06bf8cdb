"""Policies that cannot be carried out, select nothing, or compete for a node."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import asdict

from ....plugins.plugin_utils._rules.fleet import matching
from ....plugins.plugin_utils._rules.policy.model import Policy
from ....plugins.plugin_utils._rules.selectors import Requirement, label_value
from ....plugins.plugin_utils._rules.states import HOSTNAME_LABEL, Reason
from .._evidence import Case, Evidence
from .._findings import NO_NODE, Code, Finding
from .._shell import asked, command

_UNREACHED = re.compile(r"cannot download(?!.*HTTP 40[134])|still being downloaded")
_NOT_THERE = re.compile(r"cannot download|cannot read|wrong checksum")


def check(fleet: Evidence) -> Iterator[Finding]:
    for policy in (policy for policy in fleet.policies if policy.served):
        if defect := _defect(fleet, policy):
            yield _unusable(fleet, policy, defect)
        else:
            yield from _no_match(fleet, policy)
        yield from _conflicts(fleet, policy)
    if not fleet.shell.policy_file:
        for case in fleet.cases.values():
            yield from _left_by_a_file(fleet, case)


def _defect(fleet: Evidence, policy: Policy) -> str:
    """Why the policy cannot be carried out, or nothing. Only this doctor or the last run knows of a bad download."""
    if policy.defect:
        return policy.defect.message
    if policy.key in fleet.downloads:
        return fleet.downloads[policy.key]
    if policy.file:
        recorded = (case.records.get(policy.kind) for case in fleet.cases.values() if policy in case.behind)
        said = (one.message for one in recorded if one and one.is_about(policy) and one.reason == Reason.INVALID_POLICY)
        return next(said, "")
    ready = fleet.condition(policy, "Ready")
    return str(ready["message"]) if ready.get("reason") == Reason.INVALID_POLICY else ""


def _unusable(fleet: Evidence, policy: Policy, defect: str) -> Finding:
    message = f"{policy} from {policy.origin} cannot be carried out: {defect}"
    if not _UNREACHED.search(defect):
        code = Code.DOWNLOAD_FAILED if _NOT_THERE.search(defect) else Code.INVALID_POLICY
        return Finding(NO_NODE, code, f"{message}{fleet.git_advice(policy)}", [fleet.shell.edit(policy)])
    is_untrusted = "CERTIFICATE_VERIFY_FAILED" in defect
    advice = "the server's or the proxy's CA is not trusted" if is_untrusted else "it may need a proxy, or a mirror"
    return Finding(NO_NODE, Code.DOWNLOAD_FAILED, f"{message}; {advice}", _way_out(fleet, policy, is_untrusted))


def _way_out(fleet: Evidence, policy: Policy, is_untrusted: bool) -> list[str]:
    if fleet.objects.deployments and not policy.file:
        metadata = fleet.objects.deployments[0]["metadata"]
        if is_untrusted:
            value = asked("CA", "a ConfigMap with ca.crt", "trustedCA.configMap=")
            return [fleet.shell.helm_upgrade(*fleet.release, value)]
        proxy = asked("PROXY", "the URL of the proxy", "HTTPS_PROXY=")
        return [fleet.shell.kubectl("set", "env", "deployment", metadata["name"], "-n", metadata["namespace"], proxy)]
    if is_untrusted:
        setting = asked("CA", "a file of certificates", "SSL_CERT_FILE=")
    else:
        setting = asked("PROXY", "the URL of the proxy", "https_proxy=")
    is_outside = fleet.leader and not policy.file
    again = fleet.shell.ttfleet("controller") if is_outside else fleet.shell.rollout(from_file=bool(policy.file))
    return [f"{command(setting)} {again}"]


def _no_match(fleet: Evidence, policy: Policy) -> Iterator[Finding]:
    """A policy that would select no node even with every presence label. A missing label is a finding of its own."""
    nodes = [
        case.snapshot.node for case in fleet.cases.values() if case.has_device or policy.component.selects_all_nodes
    ]
    nodes = [node for node in nodes if node.in_cluster or policy.bare_hosts]
    if nodes and not fleet.shell.limit and (why := matching.why_no_match(policy, nodes, require_presence=False)):
        yield Finding(NO_NODE, Code.NO_MATCHING_NODES, why + fleet.git_advice(policy), [fleet.shell.edit(policy)])


def _conflicts(fleet: Evidence, policy: Policy) -> Iterator[Finding]:
    cases = fleet.cases.values()
    lost = [(case, status) for case in cases for rival, status in case.snapshot.claims.conflicts if rival is policy]
    if not lost:
        return
    if policy.file or fleet.shell.limit or policy.selector is None:
        fix = fleet.shell.edit(policy)
    elif any(policy in case.snapshot.claims.owners for case in cases):
        names = tuple(case.snapshot.node.labels.get(HOSTNAME_LABEL) or label_value(case.name) for case, _ in lost)
        terms = [asdict(one) for one in (*policy.selector.requirements, Requirement(HOSTNAME_LABEL, "NotIn", names))]
        field = "nodeAffinity" if "nodeAffinity" in policy.spec else "nodeSelector"
        fix = fleet.shell.edit(policy, {field: {"matchLabels": None, "matchExpressions": terms}})
    else:
        fix = fleet.shell.kubectl("delete", policy.kind.plural, policy.name)
    for case, status in lost:
        message = f"{policy} selects it too, but {status.message}{fleet.git_advice(policy)}"
        yield Finding(case.name, Code.NODE_CONFLICT, message, [fix])


def _left_by_a_file(fleet: Evidence, case: Case) -> Iterator[Finding]:
    for kind, record in case.records.items():
        if record.from_file and record.reason == Reason.INVALID_POLICY:
            stand_in = case.owner(kind)
            if stand_in and stand_in.file:
                yield _unusable(fleet, stand_in, record.message)
