"""`ttfleet rollout`: the playbook, with the progress view on the screen and Ansible's own output in a log."""

from __future__ import annotations

import argparse
import os
import signal
import subprocess
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from ansible import constants

from ...plugins.module_utils._errors import InputError
from ...plugins.plugin_utils._command_line import Launcher
from ...plugins.plugin_utils._playbook.workspace import Workspace
from ...plugins.plugin_utils._stores.file import default_state_dir
from ._arguments import program_name
from ._policies import read_named, write_copy
from ._survey import inventories_of, invocation, results_in

BAD_INPUT, FAILED, UNFINISHED = 2, 3, 4
_INTERRUPTED = 99  # ansible-playbook's code
_LOGS_KEPT = 100


def rollout(args: argparse.Namespace) -> int:
    if not (inventories := inventories_of(args)):
        raise InputError("there is no inventory: give one with -i. For the controller, apply the policy with kubectl")
    with tempfile.TemporaryDirectory(prefix="ttfleet-") as folder:
        workspace = Workspace(Path(folder, "run"))
        variables = {"policy": _policy_file(args, Path(folder)), "ttfleet_operator_namespace": args.namespace}
        command, environment = invocation(args, inventories, "rollout.yml", variables, workspace)
        launcher = Launcher(
            os.getpid(), program_name(), [*_options(args)], args.limit or "", args.forks, args.ansible_args
        )
        environment |= launcher.environment()
        environment |= {"ANSIBLE_STDOUT_CALLBACK": "ttfleet.tenstorrent.progress", "ANSIBLE_LOG_PATH": _log(args.log)}
        if args.forks:
            command.append(f"--forks={args.forks}")
        return _exit_code(_run(command, environment), workspace)


def _policy_file(args: argparse.Namespace, folder: Path) -> str | None:
    """The playbook's policy file: the user's own, so that messages name it, or else a copy of a pipe."""
    name: str | None = args.filename
    return write_copy(read_named(args, name), folder / "policies.json") if name and _is_pipe(name) else name


def _is_pipe(name: str) -> bool:
    return name == "-" or name.startswith(("/dev/", "/proc/")) or Path(name).is_fifo()


def _options(args: argparse.Namespace) -> Iterator[str]:
    """The options that name the fleet, for `ttfleet doctor` as for another rollout."""
    policies = "FILE" if args.filename and _is_pipe(args.filename) else args.filename
    given = [("-f", policies), *(("-i", source) for source in args.inventory or ()), ("-n", args.namespace)]
    given += [("--kubeconfig", args.kubeconfig), ("--context", args.context)]
    given += [("--vault-id", identity) for identity in args.vault_ids]
    yield from (word for flag, value in given if value for word in (flag, value))
    if args.no_cluster:
        yield "--no-cluster"


def _log(given: str | None) -> str:
    """The path of the log: as given, or the one that the site has set up for Ansible, or a new private file."""
    name = given or constants.DEFAULT_LOG_PATH
    folder = Path(default_state_dir(), "logs").expanduser()
    path = Path(name) if name else folder / f"rollout-{time.strftime('%Y%m%dT%H%M%SZ', time.gmtime())}.log"
    try:
        if not name:
            folder.mkdir(parents=True, exist_ok=True)
            for old in sorted(folder.glob("rollout-*.log"))[: 1 - _LOGS_KEPT]:
                old.unlink(missing_ok=True)
        os.close(os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600))
    except OSError as error:
        raise InputError(f"cannot write the log {path}: {error.strerror}; name another with --log") from None
    return str(path.absolute())


def _run(command: Sequence[str], environment: Mapping[str, str]) -> int:
    """Wait for the playbook, whatever the signal: it names the hosts that it leaves out of service."""
    with subprocess.Popen(command, env=environment) as playbook:

        def pass_on(number: int, frame: object) -> None:
            # A terminal sends Ctrl-C to the playbook too, and a second one would cut its last words short.
            if number != signal.SIGINT or not _is_in_foreground():
                playbook.send_signal(number)

        for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGINT):
            if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
                signal.signal(number, pass_on)
        return playbook.wait()


def _is_in_foreground() -> bool:
    with suppress(OSError), open("/dev/tty", "rb", buffering=0) as terminal:
        return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    return False


def _exit_code(code: int, workspace: Workspace) -> int:
    if code < 0:
        return 128 - code
    if code == _INTERRUPTED:
        return 128 + signal.SIGINT
    if (results := results_in(workspace)) is not None:
        if code or any(result.is_error for result in results):
            return FAILED
        return 0 if all(result.is_settled for result in results) else UNFINISHED
    if not code:
        return 0
    with suppress(InputError):
        if workspace.setup().rounds:
            return FAILED
    return BAD_INPUT
