"""Completion for shells and for kubectl, and the names that it offers."""

from __future__ import annotations

import argparse
import shlex
import sys
from collections.abc import Iterator
from itertools import count, takewhile
from typing import Any

from argcomplete.completers import FilesCompleter
from argcomplete.finders import CompletionFinder
from argcomplete.shell_integration import shellcode

from ...plugins.module_utils._errors import FleetError
from ...plugins.plugin_utils._rules.components.registry import KINDS
from ._arguments import build

_SECONDS = 2
_FILES, _NO_FILES = ":0", ":4"  # the directives of kubectl's protocol
_PATHS = ("FILE", "DIR")


class _Values:
    """Offers files only where the help says FILE or DIR, and names where it says NODE, POLICY or CONTEXT."""

    def __init__(self, *, lists_files: bool) -> None:
        self._lists_files = lists_files
        self.wants_file = False

    def __call__(self, *, action: argparse.Action, parsed_args: argparse.Namespace, **more: Any) -> list[str]:
        if action.metavar in _PATHS or action.dest == "inventory":
            self.wants_file = True
            return list(FilesCompleter()(action=action, parsed_args=parsed_args, **more)) if self._lists_files else []
        try:
            return sorted({*_names(action, parsed_args)})
        except FleetError:  # a key press is no place for an error
            return []


def script(args: argparse.Namespace) -> None:
    print(shellcode(["ttfleet", "kubectl-tt"], use_defaults=False, shell=args.shell))


def for_shell() -> None:
    """Answers the script's call, and ends the process."""
    values: Any = _Values(lists_files=True)
    CompletionFinder()(build(), always_complete_options=False, default_completer=values)


def for_kubectl() -> None:
    """`kubectl_complete-tt`. It gets the words after `tt`, the last of them unfinished, and answers one a line."""
    *words, last = sys.argv[1:] or [""]
    if last.startswith("--") and "=" in last:  # the answer is the value alone
        option, _, last = last.partition("=")
        words.append(option)
    values: Any = _Values(lists_files=False)
    finder = CompletionFinder(build(), always_complete_options=False, default_completer=values, append_space=False)
    done = "".join(f"{shlex.quote(word)} " for word in words)
    for line in takewhile(bool, (finder.rl_complete(done + last, index) or "" for index in count())):
        print(*shlex.split(line.removeprefix(done)))
    print(_FILES if values.wants_file else _NO_FILES)


def _names(action: argparse.Action, args: argparse.Namespace) -> Iterator[str]:
    if action.metavar not in ("NODE", "POLICY", "CONTEXT"):
        return
    # Late, so that a command's name is completed without waiting for the Kubernetes client.
    from kubernetes import config

    from ...plugins.plugin_utils._kube import connection
    from ...plugins.plugin_utils._kube.client import temporary_client

    options = connection.resolve(vars(args))
    if action.metavar == "CONTEXT":
        try:
            yield from (context["name"] for context in config.list_kube_config_contexts(options.get("kubeconfig"))[0])
        except (config.ConfigException, OSError):
            return
    elif options:
        kind = getattr(args, "kind", None)
        paths = [one.api_path() for one in ([kind] if kind else KINDS)]
        with temporary_client(options, timeout=_SECONDS) as client:
            for path in ["/api/v1/nodes"] if action.metavar == "NODE" else paths:
                yield from (item["metadata"]["name"] for item in client.items(path))
