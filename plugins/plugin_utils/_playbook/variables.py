"""The variables of a run, read for all its hosts at once, so that no host's value is taken for the others'."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from ansible.errors import AnsibleError, AnsibleValueOmittedError
from ansible.module_utils.common.validation import check_type_bool, check_type_int, check_type_list
from ansible.parsing.vault import EncryptedString

from ...module_utils._errors import InputError
from .._command_line import is_empty_pattern
from .._kube import connection
from .._text import Json, listing, plain
from .options import RUN_OPTIONS

OPTIONS = {
    "policy": "policy",
    "policy_text": "policy_text",
    "ttfleet_approval": "approval",
    "ttfleet_require_approval": "require_approval",
    "ttfleet_cluster": "cluster",
    "ttfleet_kubeconfig": "kubeconfig",
    "ttfleet_context": "context",
    "ttfleet_state_dir": "state_dir",
    "ttfleet_coordination_host": "coordination_host",
    "ttfleet_coordination_ssh_args": "coordination_ssh_args",
    "ttfleet_retry_failed": "retry_failed",
    "ttfleet_require_presence_label": "require_presence_label",
    "ttfleet_deploy_gates": "deploy_gates",
    "ttfleet_operator_namespace": "operator_namespace",
    "ttfleet_work_timeout": "work_timeout",
    "ttfleet_reconnect_timeout": "reconnect_timeout",
    "ttfleet_gate_timeout": "gate_timeout",
    "ttfleet_webhook_url": "webhook_url",
    "ttfleet_webhook_format": "webhook_format",
    "ttfleet_report": "report",
}
"""The variables for the whole run, each with its option of the step load."""

_EMPTY_IS_NONE = ("ttfleet_coordination_ssh_args", "ttfleet_deploy_gates", "ttfleet_webhook_url", "ttfleet_report")
# A policy's URL may hold a token, and a ProxyCommand a password.
_SECRET = ("policy_text", "ttfleet_approval", "ttfleet_coordination_ssh_args", "ttfleet_webhook_url")
_NOT_SECRET = (
    *(name for name in OPTIONS if name not in _SECRET),
    *("ttfleet_hosts", "ttfleet_services", "ttfleet_drain_tasks", "ttfleet_resume_tasks", "ttfleet_reboot_timeout"),
    *("ttfleet_labels", "ttfleet_standalone", "ttfleet_signing_key", "ttfleet_signing_cert", "ttfleet_signing_on_host"),
    "ttfleet_accepted_chips",
    *("kmd_parameters", "kmd_install_packages", "firmware_tt_flash", "ansible_user", "ansible_python_interpreter"),
)
_CONVERTERS = {"bool": check_type_bool, "int": check_type_int, "list": check_type_list}
_READ_ANY_VARIABLE = {"template", "vars", "varnames"}
_HOST_LISTS = ("ansible_play_hosts_all", "ansible_play_hosts", "ansible_play_batch", "play_hosts")
_PROBE = "set by ttfleet"  # a string, since ansible-core 2.22 refuses a variable that it cannot tag
_UNSET: Any = object()


def may_show(name: str, value: object) -> bool:
    is_known = name in _NOT_SECRET or name.startswith("bringup_")
    return is_known and not (name == "ttfleet_kubeconfig" and isinstance(value, Mapping))


@dataclass(frozen=True)
class _Value:
    value: Any
    is_vaulted: bool = False


class PlayVariables:
    """The variables that a task would have on each host. `hostvars` would lack those of the play."""

    def __init__(self, task: Any, templar: Any, hosts: Iterable[str], reserved: Collection[str] = ()) -> None:
        """`reserved` are the variables that the playbook sets itself."""
        self._task, self._templar, self._reserved = task.copy(), templar, reserved
        self._task.vars = {**task.vars, **dict.fromkeys(reserved, _PROBE)}
        self._manager = task.get_variable_manager()
        self._inventory = self._manager._inventory  # Ansible gives an action no other way to a Host
        self._hosts = list(hosts)
        self._host_lists: Json = {}
        self._raw = {host: self._read(host) for host in self._hosts}
        self._evaluated: dict[tuple[str, ...], _Value] = {}

    def refuse_overrides(self) -> None:
        for host, raw in self._raw.items():
            if names := [name for name in self._reserved if raw[name] != _PROBE]:
                raise InputError(
                    f"{listing(names)} is set for {host} by -e, set_fact or include_vars, and would override what this"
                    " playbook gives its roles; leave it out (in a rollout, the policy says what to install)"
                )

    def refuse_other_hosts(self) -> None:
        """A play's `hosts` cannot see the inventory's variables, and need not mention this one."""
        checked: list[object] = []
        for host in self._hosts:
            pattern = self._value(host, "ttfleet_hosts").value
            if pattern is _UNSET or pattern in checked:
                continue
            checked.append(pattern)
            named = () if is_empty_pattern(pattern) else self._inventory.get_hosts(pattern, ignore_limits=True)
            if others := sorted(set(self._hosts) - {one.name for one in named}):
                raise InputError(
                    f"ttfleet_hosts is {pattern!r}, but the play also has {listing(others)}: it counts only when it is"
                    " given with -e, to a play whose hosts use it. --limit works in any play"
                )

    def options(self) -> Json:
        """The run's options that the variables set. All hosts must agree on each."""
        found = {}
        for name, option in OPTIONS.items():
            first, *others = (self._value(host, name) for host in self._hosts)
            for host, other in zip(self._hosts[1:], others, strict=True):
                if other.value != first.value:
                    raise InputError(
                        f"{name} is for the whole run, but it is {_shown(name, first)} for {self._hosts[0]} and"
                        f" {_shown(name, other)} for {host}; give all hosts one value, or run them apart"
                        " with --limit"
                    )
            if is_empty(first.value) and name not in _EMPTY_IS_NONE:
                raise InputError(f"{name} is empty: give it a value, or leave it out for the default")
            if first.value is not _UNSET and first.value is not None:
                found[option] = first.value
        return found

    def outside_the_play(self) -> list[str]:
        return [name for name in self._inventory.hosts if name not in self._raw]

    def of_host(self, host: str, names: Iterable[str], *, if_set: str = "") -> Json:
        """The host's values of these variables. Empty for a host that lacks the variable `if_set`."""
        raw = self._raw.get(host) or self._read(host)
        if if_set and if_set not in raw:
            return {}
        values = {name: self._evaluate(raw, name) for name in names if name in raw}
        return {name: value for name, value in values.items() if value is not _UNSET}

    def _read(self, host: str) -> Json:
        raw: Json = self._manager.get_vars(
            play=self._task.get_play(), host=self._inventory.get_host(host), task=self._task
        )
        raw.pop("vars", None)  # a copy of all the rest
        # Ansible makes these anew for each host, so keeping them all would take memory by the square of the fleet.
        return raw | {name: self._host_lists.setdefault(name, raw[name]) for name in _HOST_LISTS if name in raw}

    def _value(self, host: str, name: str) -> _Value:
        """The value, evaluated once for hosts with the same inputs: it may ask a secret store, or the clock."""
        raw = self._raw[host]
        if name not in raw:
            return _Value(_UNSET)
        inputs = _inputs(raw, name)
        key = (name, *(f"{one}={raw[one]!r}" for one in inputs))
        if key not in self._evaluated:
            is_vaulted = any(isinstance(raw[one], EncryptedString) for one in inputs)
            self._evaluated[key] = _Value(_converted(name, self._evaluate(raw, name)), is_vaulted)
        return self._evaluated[key]

    def _evaluate(self, raw: Json, name: str) -> Any:
        try:
            templar = self._templar.copy_with_new_env(available_variables={**raw, "vars": raw})
            return plain(templar.template(raw[name]))
        except AnsibleValueOmittedError:
            return _UNSET
        except AnsibleError as error:
            raise InputError(f"host {raw['inventory_hostname']}: {name}: {error.message}") from None


def is_empty(value: object) -> bool:
    return value is None or value in ({}, []) or (isinstance(value, str) and not value.strip())


def _inputs(raw: Json, name: str) -> list[str]:
    """The variable, and all that its templates may refer to."""
    found = [name]
    for one in found:
        text = "" if one == "hostvars" else repr(raw[one])
        if "{{" in text or "{%" in text:
            words = set(re.findall(r"\w+", text.replace("\\n", " ").replace("\\t", " ")))
            words |= {"inventory_hostname"} if words & _READ_ANY_VARIABLE else set()
            found += sorted(word for word in words if word in raw and word not in found)
    return found


def _converted(name: str, value: Any) -> Any:
    """The value in its option's type, so that "60" in one inventory file agrees with 60 in another."""
    spec = {**RUN_OPTIONS, **connection.OPTIONS}.get(OPTIONS.get(name, ""), {})
    if value is not _UNSET and not is_empty(value) and (convert := _CONVERTERS.get(spec.get("type", ""))):
        with suppress(TypeError, ValueError):  # the check of the options says what is wrong
            return convert(value)
    return value


def _shown(name: str, one: _Value) -> str:
    if one.value is _UNSET:
        return "not set"
    return repr(one.value) if may_show(name, one.value) and not one.is_vaulted else "a secret value"
