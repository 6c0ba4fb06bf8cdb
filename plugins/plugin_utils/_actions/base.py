"""What the action plugins share: argument checks, errors without tracebacks, and running a module on the host."""

from __future__ import annotations

import gc
import json
import os
import re
import shlex
import signal
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, ClassVar

from ansible.errors import AnsibleConnectionFailure
from ansible.plugins.action import ActionBase
from ansible.vars.clean import remove_internal_keys

from ...module_utils._errors import FleetError, HostError, InputError
from ...module_utils._host import standby
from ...module_utils._host.facts import Facts
from .._rules.policy.component import Kind
from .._text import Json, plain

COLLECTION = "ttfleet.tenstorrent"
_HOST_VARIABLES = {"host_root": "ttfleet_host_root", "command_prefix": "ttfleet_command_prefix"}


class ConnectionLostError(HostError):
    def __init__(self, message: str) -> None:
        super().__init__(message)
        self.connection_lost = True


class Action(ActionBase):
    """Subclasses give `options`, and `perform`, which may raise FleetError."""

    options: ClassVar[dict[str, Any] | None] = None
    """None leaves checking the arguments to the module."""

    def perform(self, args: Json) -> Json:
        raise NotImplementedError

    def run(self, tmp: None = None, task_vars: Json | None = None) -> Json:
        gc.freeze()  # a collection would touch, and so copy, all the memory that this worker shares with its parent
        self.variables = task_vars or {}
        self.learnt: Json = {}
        if "timeout" not in (self._task.get_ds() or ()):
            # Ansible's task_timeout would cut a drain, a build or a flash, each of which has a deadline of its own.
            signal.alarm(0)
        super().run(tmp, task_vars)
        try:
            result = self.perform(self.arguments())
        except FleetError as error:
            extras = {key: value for key, value in vars(error).items() if key in ("changed", "connection_lost")}
            result = {"failed": True, "msg": str(error), **extras}
        except OSError as error:
            result = {"failed": True, "msg": str(error)}
        facts = {**self.learnt, **result.pop("ansible_facts", {})}
        return {"changed": False, **result, **({"ansible_facts": facts} if facts else {})}

    def arguments(self) -> Json:
        args: Json = plain(self._task.args if self.options is None else self.validate_argument_spec(self.options)[1])
        return args

    @property
    def check_mode(self) -> bool:
        return bool(self._task.check_mode)

    def variable(self, name: str, default: Any = None) -> Any:
        return plain(self._templar.template(self.variables[name])) if name in self.variables else default

    def run_module(self, name: str, args: Mapping[str, Any], upload: Path | None = None) -> Json:
        """Raises ConnectionLostError: an unreachable host would skip `rescue` and `always`, and strand its node."""
        args = self._with_host_options(args)
        with self._connected():
            if upload:
                folder = self._connection._shell.tmpdir or self._make_tmp_path()
                args["remote_src"] = self._transfer_file(str(upload), self._connection._shell.join_path(folder, "src"))
                self._fixup_perms2((folder, args["remote_src"]), execute=False)
            result: Json = self._execute_module(f"{COLLECTION}.{name}", module_args=args, task_vars=self.variables)
        self.learnt |= result.get("ansible_facts", {})  # the discovered Python too, so that it is found once
        return result

    def run_in(self, process: Json, args: Mapping[str, Any]) -> Json:
        """Have a process that stands by do its module's work. Empty if it gave no answer."""
        command = shlex.join(standby.command(process, self._with_host_options(args)))
        with self._connected():
            lines = self._low_level_execute_command(command)["stdout"].strip().splitlines()
        result: Json = {}
        with suppress(IndexError, TypeError, ValueError):
            result = dict(json.loads(lines[-1]))  # a login script may have spoken first
        remove_internal_keys(result)  # as from a module's result, so that no host gives orders to Ansible
        return result

    def _with_host_options(self, args: Mapping[str, Any]) -> Json:
        defaults = {option: self.variable(variable) for option, variable in _HOST_VARIABLES.items()}
        return {key: value for source in (defaults, args) for key, value in source.items() if value is not None}

    @contextmanager
    def _connected(self) -> Iterator[None]:
        try:
            yield
        except AnsibleConnectionFailure as error:
            self._connection._shell.tmpdir = None  # cleaning it up would fail the same way
            raise ConnectionLostError(" ".join(str(error).split())) from None

    def read_signing_file(self, name: str) -> bytes:
        """From the control node. It may be encrypted with ansible-vault."""
        path = Path(name).expanduser().absolute()
        if not path.is_file():
            raise InputError(f"the signing key or certificate {name} is not on the control node")
        return Path(self._loader.get_real_file(str(path))).read_bytes()

    def read_host(self, *, remember: bool = False) -> Facts:
        result = self.run_module("host_facts", {"remember": remember or None})
        if result.get("failed"):
            detail = str(result.get("module_stderr") or "").strip().splitlines()[-1:]
            raise HostError(": ".join([str(result.get("msg")), *detail]))
        return Facts.from_dict(plain(result["ansible_facts"]["ttfleet"]))


class HostAction(Action):
    """Runs the module of the same name, with the inventory's host_root and command_prefix."""

    module: ClassVar[str]
    kind: ClassVar[Kind | None] = None
    reason: ClassVar[str] = ""
    """With `kind`, tells a rollout what a failure of this task means."""
    downloads: ClassVar[bool] = False

    def run(self, tmp: None = None, task_vars: Json | None = None) -> Json:
        result = super().run(tmp, task_vars)
        if result.get("failed") and (self.kind or self.reason):
            result |= {"work": self.kind.name if self.kind else "", "reason": result.get("reason") or str(self.reason)}
        return result

    def perform(self, args: Json) -> Json:
        return self.run_own_module(args)

    def run_own_module(self, args: Json, upload: Path | None = None) -> Json:
        if not self.downloads:
            return self.run_module(self.module, args, upload)
        environment = {**_shared_proxies(), **(args.get("download_env") or self.variable("ttfleet_download_env") or {})}
        result = self.run_module(self.module, {**args, "download_env": environment}, upload)
        result.pop("invocation", None)  # a proxy's URL may hold a password
        return result


def _shared_proxies() -> dict[str, str]:
    """The control node's proxy settings, unless they point at the control node itself."""
    names = ("http_proxy", "https_proxy", "no_proxy")
    found = {name: value for name in names if (value := os.environ.get(name) or os.environ.get(name.upper()))}
    local = re.compile(r"(^|[/@])(localhost|127\.[0-9.]+|\[::1\])(:|/|$)")
    return {name: value for name, value in found.items() if name == "no_proxy" or not local.search(value)}
