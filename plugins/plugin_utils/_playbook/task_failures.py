"""A failed task's result, as the fault that a node's status shows."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from .._rules.snapshot import Fault
from .._rules.states import Reason

TaskResult = Mapping[str, Any]

_LONGEST_ERROR = 600
_LAST_LINES = 3
_URL = re.compile(r"(?P<scheme>\w+://)(?:\S*@)?(?P<rest>[^\s?]*)\S*")


def with_task(failure: TaskResult, task: Mapping[str, Any]) -> TaskResult:
    """The failure with its task's name. `task` is Ansible's `ansible_failed_task`."""
    name = str(task.get("name") or task.get("action") or "")
    return {**failure, "task": name, "no_log": bool(task.get("no_log") or failure.get("_ansible_no_log"))}


def fault_of(failure: TaskResult) -> Fault:
    """The fault for a failed task. Our own modules say which work failed; any other task is the user's."""
    if "work" in failure:
        message = str(failure.get("msg") or "a task failed")
        return Fault(message, kind=str(failure["work"]), reason=str(failure.get("reason") or ""))
    error = "no_log hides its error" if failure.get("no_log") else _error(failure)
    where = f' (task "{failure["task"]}")' if failure.get("task") else ""
    return Fault(f"a task failed: {error}{where}", reason=Reason.HOOK_FAILED)


def _error(result: TaskResult) -> str:
    """A failed task's error. Never its command or standard output: more people can read a status than a log."""
    items = result.get("results")
    failed = (one for one in (items if isinstance(items, list) else ()) if isinstance(one, dict) and one.get("failed"))
    result = next(failed, result)
    said = str(result.get("stderr") or result.get("module_stderr") or "").strip().splitlines()[-_LAST_LINES:]
    message = str(result.get("msg") or "")
    if result.get("rc") and (not message or re.search("non-zero return code", message, re.IGNORECASE)):
        message = f"exit code {result['rc']}"
    if result.get("failed_when_result") is True:
        message = "; ".join(filter(None, ("its failed_when holds", message)))
    text = " ".join(": ".join(filter(None, (message, " ".join(said)))).split()) or "it gave no reason"
    return _URL.sub(r"\g<scheme>\g<rest>", text)[:_LONGEST_ERROR]
