"""Turns that have failed. The vendor's reasons say only which kind failed, so the cause is told from the message."""

from __future__ import annotations

import re
from collections.abc import Iterator

from ....plugins.module_utils._host import flash_record
from ....plugins.plugin_utils._rules.ledger.model import Failure
from ....plugins.plugin_utils._rules.states import Reason
from ....plugins.plugin_utils._rules.work.failures import own_failure
from ....plugins.plugin_utils._text import timestamp
from .._evidence import Case, Evidence
from .._findings import Code, Finding
from .._shell import UNSEEN_FILE
from . import hosts

_BY_REASON: dict[str, Code] = {
    Reason.DRAIN_TIMEOUT: Code.DRAIN_TIMEOUT,
    Reason.REBOOT_FAILED: Code.REBOOT_FAILED,
    Reason.HOOK_FAILED: Code.HOOK_FAILED,
    Reason.CANARY_UNHEALTHY: Code.CANARY_UNHEALTHY,
    Reason.LINKS_LOST: Code.LINKS_LOST,
    Reason.VALIDATION_FAILED: Code.VALIDATION_FAILED,
    Reason.REPAIR_FAILED: Code.REPAIR_FAILED,
    Reason.SLURM_FAILED: Code.SLURM_FAILED,
    Reason.HOST_UNREACHABLE: Code.HOST_UNREACHABLE,
}
# The first that matches wins, and a build's log can say anything.
_BY_MESSAGE = {
    r"does not build for kernel|the source builds tt-kmd|the build left no|archive has no Makefile": Code.BUILD_FAILED,
    r"needs headers at": Code.HEADERS_MISSING,
    r"a build for kernel \S+ needs": Code.COMPILER_MISSING,
    r"does not run `ttfleet node`": Code.IMAGE_UNUSABLE,
    r"it did not start within": Code.JOB_NOT_STARTING,
    r"cannot download|wrong checksum|cannot read \S+ no such file|SHA-256 is": Code.DOWNLOAD_FAILED,
    r"devices are in use by": Code.DEVICE_IN_USE,
    r"--version failed|is not on root's PATH|is too old for firmware": Code.TOOL_BROKEN,
    r"only signed modules|key is not enrolled": Code.SIGNATURE_REFUSED,
    r"seemed to (un)?load": Code.OLD_MODULE_LOADED,
    r"does not load|does not bind|binds no device|kernel would refuse|is loaded again": Code.LOAD_FAILED,
    r"flash may be damaged|left no result": Code.FLASH_INCOMPLETE,
    r"did not return|need a reset or a reboot|a reboot may start": Code.CHIP_UNHEALTHY,
    r"is wanted: |without flasher\.forceWrite": Code.FIRMWARE_REFUSED,
    r"only from its own image|is read-only, as on|if the kernel was upgraded": Code.HOST_UNSUPPORTED,
}
_ADVICE = {
    Code.BUILD_FAILED: "Choose a spec.version that supports this kernel, or mend the host's toolchain and try again",
    Code.DOWNLOAD_FAILED: "See that the node reaches it, through the proxy or the mirror, and try again",
    Code.SIGNATURE_REFUSED: "Once the key is given and enrolled, try again",
    Code.OLD_MODULE_LOADED: "Something loads the old module again, or keeps it in; stop that and try again",
    Code.LOAD_FAILED: "The host's dmesg says why. Choose another spec.version, or mend that and try again",
    Code.FLASH_FAILED: f"{flash_record.LOG} on the host has all that tt-flash said. Mend that and try again",
    Code.REBOOT_FAILED: "Reboot the host by other means, such as its BMC, and try again",
    Code.CANARY_UNHEALTHY: "Choose another spec.version, or if the node is to blame, mend it and try again",
    Code.LINKS_LOST: "Mend the links, and see in `ttfleet topology` that they are back, and try again",
    Code.REPAIR_FAILED: "Power the host off and on, or reseat or replace the card, and try again",
    Code.SLURM_FAILED: "See that slurmd runs there, and that root may use scontrol, and try again",
    Code.VALIDATION_FAILED: "If the release is to blame, `ttfleet rollback` turns back. Else mend it and try again",
}
_BLOCKERS = (
    *(Code.POD_NOT_EVICTABLE, Code.EVICTION_BLOCKED, Code.POD_KEEPS_RETURNING, Code.POD_STUCK_TERMINATING),
    Code.VOLUMES_ATTACHED,
)
# A controller goes on by itself after an edit to what a policy installs, or once the chips are back.
_RETRIED_UNASKED = (Code.FIRMWARE_REFUSED, Code.IMAGE_UNUSABLE, Code.CHIP_UNHEALTHY)
# What a host's facts would still show, if it had not been mended.
_VISIBLE = (Code.HEADERS_MISSING, Code.CHIP_UNHEALTHY)
_VISIBLE_OVER_SSH = (Code.COMPILER_MISSING, Code.DEVICE_IN_USE, Code.HOST_UNREACHABLE)


def merged(fleet: Evidence, case: Case, foreseen: list[Finding]) -> list[Finding]:
    """`foreseen` with the node's failures. One whose cause is among them takes its place, and adds the retry."""
    found: list[Finding] = []
    for failure in _standing(fleet, case):
        code = code_of(failure)
        kin = _BLOCKERS if code is Code.DRAIN_TIMEOUT else (code,)
        found.append(_explained(fleet, case, failure, code, [finding for finding in foreseen if finding.code in kin]))
    codes = {finding.code for finding in found}
    return [*(finding for finding in foreseen if finding.code not in codes), *found]


def code_of(failure: Failure) -> Code:
    if failure.reason == Reason.MAINTENANCE_FAILED:  # a user's command can say anything
        return Code.DEVICE_IN_USE if failure.message.startswith("the devices are in use") else Code.MAINTENANCE_FAILED
    if failure.reason in _BY_REASON:
        return _BY_REASON[failure.reason]
    for pattern, code in _BY_MESSAGE.items():
        if re.search(pattern, failure.message):
            return code
    return Code.FLASH_FAILED if failure.reason == Reason.FLASH_JOB_FAILED else Code.UPGRADE_FAILED


def _standing(fleet: Evidence, case: Case) -> Iterator[Failure]:
    """The node's failures, less those that the host or an edit has overtaken, or that are being tried again."""
    snapshot = case.snapshot
    if case.is_in_turn:
        return
    from_files = {f"{kind.name}/{record.policy}" for kind, record in case.records.items() if record.from_file}
    for failure in fleet.ledger.failures:
        is_only_parked = snapshot.slot and not failure.message
        if failure.node != case.name or failure.retried or is_only_parked:
            continue
        policy = case.policy_of(failure)
        if policy and policy.file != UNSEEN_FILE:
            if failure == own_failure(snapshot, policy) and failure not in case.lapsed:
                yield failure
        elif not fleet.shell.policy_file and (failure.policy in from_files or not failure.in_cluster):
            yield failure


def _explained(fleet: Evidence, case: Case, failure: Failure, code: Code, causes: list[Finding]) -> Finding:
    policy = case.policy_of(failure)
    retry = [fleet.carry_on(case.name, from_file=not policy or bool(policy.file))]
    if causes:
        advice = "" if code is Code.DRAIN_TIMEOUT else f"Now: {'; '.join(cause.message for cause in causes)}"
        steps = [step for cause in causes for step in cause.steps]
    elif case.facts and (code in _VISIBLE or (case.host and code in _VISIBLE_OVER_SSH)):
        advice, steps = "The host no longer shows that, so try again", []
    else:
        advice, steps = _remedy(fleet, case, failure, code)
    if steps and code in _RETRIED_UNASKED and fleet.has_controller and policy and not policy.file:
        retry = []
    subject = failure.policy.replace("/", " policy ")
    said = f"{subject} failed at {timestamp(failure.at)}: {failure.message or failure.reason}"
    return Finding(case.name, code, "\n".join(filter(None, (said, advice))), [*steps, *retry])


def _remedy(fleet: Evidence, case: Case, failure: Failure, code: Code) -> tuple[str, list[str]]:
    """Advice, and what to run before the retry, from the message alone."""
    policy, message = case.policy_of(failure), failure.message
    packages = re.search(r": install ([\w.+~ -]+)", message)
    if packages and code in (Code.HEADERS_MISSING, Code.COMPILER_MISSING):
        return "", [hosts.install(fleet, case, packages[1].split())]
    if code is Code.DEVICE_IN_USE:
        return _holders(fleet, case, message)
    if code is Code.TOOL_BROKEN and case.host and "tt-kmd" not in message:
        return "", [hosts.reinstall_tools(fleet, case)]
    if code is Code.FIRMWARE_REFUSED:
        return "", list(hosts.refused(fleet, case, message).steps)
    if code is Code.IMAGE_UNUSABLE and policy and policy.image:
        fix = fleet.shell.edit(policy, {policy.kind.image_block: {"image": None}})
        return f"Without its own image, the policy uses the chart's{fleet.git_advice(policy)}", [fix]
    return _ADVICE.get(code, "Mend that and try again"), []


def _holders(fleet: Evidence, case: Case, message: str) -> tuple[str, list[str]]:
    steps = []
    for pid, namespace, pod in re.findall(r"pid (\d+) \(.*?\)(?: in pod (?:(\w[-\w]*)/)?(\w[-\w.]*))?", message):
        if namespace:
            steps.append(fleet.shell.kubectl("delete", "pod", "-n", namespace, pod, "--ignore-not-found"))
        elif int(pid) > 1:  # by now the number may be another process's
            script = f"if grep -qsx {pid} /proc/driver/tenstorrent/*/pids; then kill {pid}; fi"
            steps.append(fleet.on_host(case, "sh", "-c", script))
    return "End what holds them, and try again", steps
