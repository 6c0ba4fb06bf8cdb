"""What the modules that run on hosts share: their options, and how a result or an error is returned."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ansible.module_utils.basic import AnsibleModule
from ansible.module_utils.common.arg_spec import ArgumentSpecValidator

from . import _zip_imports  # noqa: F401 - before the rest
from ._errors import FleetError, HostError
from ._host import dkms
from ._host.facts import gather
from ._host.kmd import Wanted, loaded_version, parameter_words
from ._host.system import Host
from ._versions import driver_release

HOST_OPTIONS = {
    "host_root": {"type": "path", "default": "/"},
    "command_prefix": {"type": "list", "elements": "str", "default": []},
}
ARTIFACT_OPTIONS = {
    "url": {"type": "str"},
    "sha256": {"type": "str"},
    "remote_src": {"type": "path"},
}
DRIVER_OPTIONS = {
    "version": {"type": "str", "required": True},
    "parameters": {"type": "dict"},
    "take_over": {"type": "bool", "default": False},
    "fail_if_host_managed": {"type": "bool", "default": False},
    "install_packages": {"type": "bool", "default": False},
}
DOWNLOAD_OPTIONS = {"download_env": {"type": "dict", "default": {}}}


@dataclass(frozen=True)
class Task:
    """One call of a module: the host, and what Ansible asks of it."""

    host: Host
    params: Mapping[str, Any]
    check_mode: bool
    warn: Callable[[str], None]

    @property
    def remote_src(self) -> Path | None:
        """The file that was sent along or named, for a module with that option."""
        return Path(self.params["remote_src"]) if self.params["remote_src"] else None


_Work = Callable[[Task], Mapping[str, object]]


def run(options: Mapping[str, Any], work: _Work, *, with_facts: bool = True) -> None:
    """Run `work` and exit. A success carries the host's facts as they are afterwards."""
    module = AnsibleModule(argument_spec={**HOST_OPTIONS, **options}, supports_check_mode=True)
    environment = " ".join(map(str, module.params.get("download_env", {}).values()))
    module.no_log_values.update(re.findall(r"://[^/:@\s]*(:[^/@\s]+@)", environment))
    result = _result_of(work, module.params, module.check_mode, module.warn, with_facts=with_facts)
    if result.pop("failed", False):
        module.fail_json(**result)
    else:
        module.exit_json(**result)


def run_again(options: Mapping[str, Any], work: _Work, given: Mapping[str, Any]) -> dict[str, Any]:
    """The result of work that gives no warnings, in a process that outlives its module. Empty if `given` is invalid."""
    checked = ArgumentSpecValidator({**HOST_OPTIONS, **options}).validate(dict(given))
    return {} if checked.error_messages else _result_of(work, checked.validated_parameters, False, lambda _: None)


def _result_of(
    work: _Work, params: Mapping[str, Any], check_mode: bool, warn: Callable[[str], None], *, with_facts: bool = True
) -> dict[str, Any]:
    try:
        environment = {name: str(value) for name, value in params.get("download_env", {}).items()}
        host = Host(params["host_root"], params["command_prefix"], environment)
        result = work(Task(host, params, check_mode, warn))
        return {**result, "ansible_facts": {"ttfleet": gather(host).to_dict()} if with_facts else {}}
    except FleetError as error:
        return {"failed": True, "msg": str(error), **vars(error)}
    except PermissionError as error:
        return {"failed": True, "msg": f"{error.filename}: {error.strerror}; this needs root (become: true)"}
    except OSError as error:
        return {"failed": True, "msg": str(error)}


def is_host_managed(host: Host, params: Mapping[str, Any]) -> bool:
    """Whether DKMS owns the driver and keeps it."""
    signals = [] if params["take_over"] else dkms.signals(host)
    if signals and params["fail_if_host_managed"]:
        raise HostError(
            f"DKMS owns the driver, {loaded_version(host) or 'not loaded'} ({signals[0]}), so nothing was done;"
            " to move it to ttfleet, set kmd_take_over, or spec.takeOver in a driver policy"
        )
    return bool(signals)


def wanted_from(params: Mapping[str, Any]) -> Wanted:
    return Wanted(driver_release(params["version"]), parameter_words(params["parameters"]), params["install_packages"])
