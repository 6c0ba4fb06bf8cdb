from __future__ import annotations

DOCUMENTATION = r"""
name: progress
type: stdout
short_description: Show a rollout's progress in place of its tasks
description:
  - It shows the plan, each host's news, the result and the next command, in at most 80 lines. A terminal also gets a
    status line. This is the view of C(ttfleet rollout).
  - Turn it on with C(ANSIBLE_STDOUT_CALLBACK=ttfleet.tenstorrent.progress).
  - Ansible's usual output goes only to its log, so set C(ANSIBLE_LOG_PATH) as well.
author: The ttfleet developers
extends_documentation_fragment:
  - ansible.builtin.default_callback
  - ansible.builtin.result_format_callback
"""

import copy
import os
import shutil
import signal
import sys
import threading
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from ansible import constants, context
from ansible.executor.stats import AggregateStats
from ansible.executor.task_result import CallbackTaskResult
from ansible.plugins.callback.default import CallbackModule as DefaultCallback
from ansible.utils.display import Display

from ..plugin_utils._command_line import Launcher, remark_on, without_secrets
from ..plugin_utils._playbook.task_failures import fault_of, with_task
from ..plugin_utils._playbook.variables import may_show
from ..plugin_utils._report.journal import Journal
from ..plugin_utils._report.progress_view import BAD, GOOD, NOTABLE, Line, ProgressView

_POLL_SECONDS = 0.25
_COLOURS = {GOOD: "green", BAD: "red", NOTABLE: "yellow"}
_ERASE_LINE = "\r\x1b[K"


class CallbackModule(DefaultCallback):
    """The default callback, writing to the log alone, beside a thread that draws the journal."""

    CALLBACK_NAME = "ttfleet.tenstorrent.progress"

    def __init__(self) -> None:
        super().__init__()
        self._screen, self._display = Display(), copy.copy(Display())
        self._display.display = self._log
        self._launcher = Launcher.find()
        self._view = _view_for(self._launcher)
        self._journal = Journal.active = Journal(Path(constants.DEFAULT_LOCAL_TMP, "ttfleet-journal"))
        self._errors: dict[str, str] = {}
        self._began, self._lock = time.monotonic(), threading.Lock()
        self._is_terminal = sys.stdout.isatty() and os.environ.get("TERM") != "dumb"
        self._is_prompting = False
        threading.Thread(target=self._follow, daemon=True).start()

    def v2_runner_on_failed(self, result: CallbackTaskResult, ignore_errors: bool = False) -> None:
        if not ignore_errors:
            self._errors[result.host.name] = _error_of(result)
        super().v2_runner_on_failed(result, ignore_errors)

    def v2_runner_on_unreachable(self, result: CallbackTaskResult) -> None:
        self._errors[result.host.name] = _error_of(result)
        super().v2_runner_on_unreachable(result)

    def v2_playbook_on_vars_prompt(self, varname: str, *args: Any, **options: Any) -> None:
        with self._lock:
            self._is_prompting = True  # the status line would erase the question
            self._write(_ERASE_LINE if self._is_terminal else "", newline=False)

    def v2_playbook_on_play_start(self, play: Any) -> None:
        self._is_prompting = False
        super().v2_playbook_on_play_start(play)

    def v2_playbook_on_stats(self, stats: AggregateStats) -> None:
        super().v2_playbook_on_stats(stats)
        errors = {host: text for host, text in self._errors.items() if stats.failures.get(host) or stats.dark.get(host)}
        with self._lock:
            self._draw()
            self._print(self._view.ending(errors, sum(stats.changed.values())))
            if context.CLIARGS.get("check"):
                self._print([Line("This was a check: nothing was changed.")])
            if constants.DEFAULT_LOG_PATH:
                self._print([Line(f"Full log: {constants.DEFAULT_LOG_PATH}")])
            self._is_terminal = False

    def _log(self, msg: str, color: str | None = None, *args: Any, **options: Any) -> None:
        if msg.lstrip().startswith("[WARNING]"):
            self._journal.write("warning", msg.partition(":")[2])
        if not options.get("screen_only"):
            self._screen.display(msg, color, log_only=True)

    def _follow(self) -> None:
        while not (self._launcher and os.getppid() != self._launcher.pid):
            with self._lock:
                self._draw()
            time.sleep(_POLL_SECONDS)
        os.kill(os.getpid(), signal.SIGTERM)  # whoever killed `ttfleet rollout` meant the rollout

    def _draw(self) -> None:
        self._print([line for entry in self._journal.read() for line in self._view.lines(entry, time.time())])
        if self._is_terminal and not self._is_prompting:
            text = self._view.status_line(time.monotonic() - self._began, is_utf8=sys.stdout.encoding == "utf-8")
            self._write(_ERASE_LINE + text[: shutil.get_terminal_size().columns - 1], newline=False)

    def _print(self, lines: Iterable[Line]) -> None:
        for line in lines:
            if self._is_terminal:
                self._write(_ERASE_LINE, newline=False)
            self._write(line.text, _COLOURS.get(line.tone))

    def _write(self, text: str, colour: str | None = None, *, newline: bool = True) -> None:
        # A closed pipe must not stop a rollout. Ansible forks under this lock, so never in mid-flush.
        with suppress(OSError), self._screen._lock:
            self._screen.display(text, colour, screen_only=True, newline=newline)
            sys.stdout.flush()


def _view_for(launcher: Launcher | None) -> ProgressView:
    if launcher is None:
        return ProgressView("ttfleet doctor, with this run's -f and -i", "run the playbook again")
    words, hidden = without_secrets(context.CLIARGS, launcher.ansible_args, may_show)
    return ProgressView(launcher.command("doctor", words), launcher.command("rollout", words), remark_on(hidden))


def _error_of(result: CallbackTaskResult) -> str:
    if result.task.action.startswith("ttfleet.") and result.result.get("msg"):
        return str(result.result["msg"])
    task = {"name": result.task.get_name(), "no_log": "censored" in result.result}
    return fault_of(with_task(result.result, task)).message
