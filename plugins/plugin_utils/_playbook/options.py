"""The start of a run: everything that can be refused before a host is even contacted."""

from __future__ import annotations

import os
import time
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from ...module_utils._errors import InputError
from .. import _processes
from .._engine import rbac
from .._engine.webhook import FORMATS, Receiver
from .._kube import installation
from .._kube.cluster import Cluster
from .._policy_files import read_policy_file
from .._report import destination
from .._rules.components.registry import KINDS
from .._rules.objects.pods import DEFAULT_NAMESPACE
from .._rules.policy.model import Policy
from .._rules.policy_loader import read_policies
from .._settings import GATE_SECONDS, connection_for, given_namespace, in_several, operator_namespace, run_settings
from .._stores.file import default_state_dir
from .session import Console, Session
from .workspace import Setup, Workspace

if TYPE_CHECKING:  # and otherwise only by the runs that use them
    from .._stores.ssh import CoordinationHost
    from .approval import Approval

RUN_OPTIONS: dict[str, dict[str, Any]] = {
    "policy": {"type": "str"},
    "policy_text": {"type": "str"},
    "approval": {"type": "str"},
    "require_approval": {"type": "bool", "default": False},
    "cluster": {"type": "bool"},
    "state_dir": {"type": "path"},
    "coordination_host": {"type": "str"},
    "coordination_ssh_args": {"type": "str"},
    "maintenance": {"type": "bool", "default": False},
    "read_hosts": {"type": "bool", "default": True},
    "diagnose": {"type": "bool", "default": False},
    "look_for": {"type": "str", "choices": ["facts", "history"]},
    "retry_failed": {"type": "bool", "default": True},
    "require_presence_label": {"type": "bool"},
    "deploy_gates": {"type": "list", "elements": "str"},
    "operator_namespace": {"type": "str"},
    "work_timeout": {"type": "int", "default": 1800},
    "reconnect_timeout": {"type": "int", "default": 60},
    "gate_timeout": {"type": "int", "default": GATE_SECONDS},
    "webhook_url": {"type": "str", "no_log": True},
    "webhook_format": {"type": "str", "choices": FORMATS, "default": "auto"},
    "report": {"type": "path"},
}


def new_setup(options: Mapping[str, Any], *, run_id: str, pid: int, job: str = "", login: str = "") -> Setup:
    """The run's setup, from the options of the step load.

    `pid` is the process whose end is the end of the run, `job` AWX's number, and `login` Ansible's ssh flags.
    """
    if not options.get("read_hosts", True) and not options.get("maintenance"):
        raise InputError("read_hosts: only maintenance can do without reading the hosts")
    from_file, resolved = _given_policies(options), connection_for(options, cluster=options.get("cluster"))
    if job and resolved.get("in_cluster") and not options.get("cluster"):
        resolved = {}  # the token of the job's pod, for the cluster that AWX itself runs in
    host = coordination_host_for(options, has_cluster=bool(resolved), login=login)
    if job and not (resolved or host):
        raise InputError(
            "AWX's jobs share no disk, so nothing would keep their budget: give the template a Kubernetes credential,"
            " or set ttfleet_coordination_host to a host that every job can reach by SSH"
        )
    return Setup(
        # With no namespace given, `open_run` finds it.
        run=replace(run_settings(options, run_id, _processes.identity(pid)), namespace=given_namespace(options)),
        pid=pid,
        from_file=from_file,
        connection=resolved,
        coordination_host=host,
        approval=_approval(options),
        awx_job_id=job,
        state_dir=options.get("state_dir") or default_state_dir(),
        reconnect_timeout=options.get("reconnect_timeout", Setup.reconnect_timeout),
        looks_for="programs" if options.get("diagnose") else options.get("look_for") or "",
        reads_hosts=options.get("read_hosts", True),
        receiver=Receiver.at(options.get("webhook_url") or "", options.get("webhook_format", "auto"), "webhook_url"),
        report=destination.checked(options.get("report") or "", "report"),
    )


def _given_policies(options: Mapping[str, Any]) -> tuple[Policy, ...] | None:
    name, text = options.get("policy"), options.get("policy_text")
    if text is None:
        return None if name is None else read_policy_file(name)
    if name is not None:
        raise InputError("give policy or policy_text, not both")
    return tuple(read_policies(text.encode(errors="replace"), "policy_text"))


def _approval(options: Mapping[str, Any]) -> Approval | None:
    if options.get("approval") is not None:
        from .approval import Approval

        return Approval.loads(options["approval"])
    if options.get("require_approval"):
        raise InputError("no plan has been approved: launch the workflow, whose plan sets ttfleet_approval")
    return None


def coordination_host_for(options: Mapping[str, Any], *, has_cluster: bool, login: str = "") -> CoordinationHost | None:
    address = options.get("coordination_host") or os.environ.get("TTFLEET_COORDINATION_HOST")
    if not address:
        return None
    if has_cluster:
        raise InputError(
            "both a cluster and a coordination host are configured, and slots in two places would be two budgets:"
            " drop the coordination host, or ignore the cluster with ttfleet_cluster=false or --no-cluster"
        )
    from .._stores.ssh import CoordinationHost

    own = options.get("coordination_ssh_args") or os.environ.get("TTFLEET_COORDINATION_SSH_ARGS", "")
    return CoordinationHost.at(address, f"{own} {login}")


def open_run(workspace: Workspace, setup: Setup, console: Console, *, writes: bool) -> Session:
    if setup.from_file is None and not (setup.connection or setup.looks_for):
        raise InputError("there is no policy: give a policy file, or set KUBECONFIG to use a cluster's policies")
    workspace.reset()
    workspace.save_setup(setup)
    session = Session(workspace, console)
    if session.cluster:
        _check_cluster(session, session.cluster, writes=writes)
    session.store.read()
    now = session.store.now()
    offset = now - time.time()
    run = replace(setup.run, started=now, namespace=setup.run.namespace or _found_namespace(session, writes=writes))
    if (cluster := session.cluster) and writes:
        _refuse_without(cluster, rbac.missing(cluster.client, rbac.policy_rights(session.policies(), run.namespace)))
    session.setup = replace(setup, run=run, clock_offset=offset)
    workspace.save_setup(session.setup)
    return session


def _refuse_without(cluster: Cluster, lacking: list[rbac.Right]) -> None:
    if lacking:
        rights = "; ".join(map(str, lacking))
        where = "examples/rbac.yml" + (" with validation/rbac.yml" if lacking[0].resource == "jobs" else "")
        raise InputError(f"{rbac.MISSING} at {cluster.client.server}: {rights}. {where} grants them")


def _found_namespace(session: Session, *, writes: bool) -> str:
    if not session.cluster:
        return DEFAULT_NAMESPACE
    if writes:
        return operator_namespace({}, session.cluster.client)
    found = installation.namespaces(session.cluster.client)
    if len(found) > 1:  # the doctor must still be able to look
        session.console.warn(f"a rollout would be refused, because {in_several(found)}")
    return found[0] if found else DEFAULT_NAMESPACE


def _check_cluster(session: Session, cluster: Cluster, *, writes: bool) -> None:
    if session.setup.connection.get("validate_certs") is False:
        session.console.warn(f"the certificate of {cluster.client.server} is not verified; give the credential its CA")
    lacking = rbac.missing(cluster.client, (one for one in rbac.basic_rights() if writes or one.is_read))
    _refuse_without(cluster, lacking)
    if session.setup.from_file is None and not (session.setup.looks_for or any(map(cluster.has_crd, KINDS))):
        raise InputError(f"no policy file was given, and {cluster.client.server} has none of the policy CRDs")
