"""Translates between a playbook and the rollout. The options are documented in modules/rollout.py."""

from __future__ import annotations

import getpass
import os
import shlex
import socket
import time
import uuid
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from dataclasses import asdict, replace
from functools import partial
from typing import Any, ClassVar

from ansible import constants, context
from ansible.module_utils.common.validation import check_type_list
from ansible.module_utils.parsing.convert_bool import boolean

from ..module_utils._errors import HostError, InputError
from ..module_utils._host import certificates
from ..module_utils._host.facts import BadFactsError, Facts
from ..module_utils._host.kmd import parameter_words
from ..module_utils._host.programs import Programs
from ..plugin_utils import _command_line
from ..plugin_utils._actions.cluster_action import FleetAction, run_workspace
from ..plugin_utils._kube import connection
from ..plugin_utils._playbook import heartbeat, orders, watchdog
from ..plugin_utils._playbook.host_access import HostAccess
from ..plugin_utils._playbook.host_steps import HostSteps
from ..plugin_utils._playbook.options import RUN_OPTIONS, new_setup, open_run
from ..plugin_utils._playbook.results import close_run, result_stats
from ..plugin_utils._playbook.rounds import plan_round
from ..plugin_utils._playbook.session import Session
from ..plugin_utils._playbook.survey import Survey
from ..plugin_utils._playbook.task_failures import with_task
from ..plugin_utils._playbook.turn import unreachable
from ..plugin_utils._playbook.variables import PlayVariables, is_empty
from ..plugin_utils._playbook.workspace import Entry, Setup, Stage
from ..plugin_utils._report.plan_table import plan_summary, plan_table
from ..plugin_utils._report.result_table import result_table
from ..plugin_utils._rules.fleet.host_identity import InventoryHost, assumed_facts, bare_node
from ..plugin_utils._rules.objects.node import Node
from ..plugin_utils._rules.policy.component import HostOptions
from ..plugin_utils._rules.snapshot import Progress
from ..plugin_utils._text import Json, listing, plain

_STEPS = [
    *("check", "load", "observe", "plan", "prepare", "prepared"),
    *("acquire", "proceed", "report", "release", "close", "fleet"),
]
_HOST_VARIABLES = (
    *("inventory_hostname", "ansible_host"),
    *("ttfleet_labels", "ttfleet_node_name", "ttfleet_standalone", "ttfleet_command_prefix"),
)
_HOOK_VARIABLES = ("ttfleet_drain_tasks", "ttfleet_resume_tasks", "ttfleet_services")


class ActionModule(FleetAction):
    options: ClassVar[dict[str, Any]] = {
        "step": {"type": "str", "required": True, "choices": _STEPS},
        "hooks": {"type": "bool"},
        "reserved": {"type": "list", "elements": "str", "default": []},
        "resumes": {"type": "bool", "default": True},
        "drained": {"type": "bool"},
        "lockstep": {"type": "bool", "default": False},
        "patient": {"type": "bool", "default": True},
        "last": {"type": "bool", "default": False},
        "facts": {"type": "dict"},
        "failure": {"type": "dict"},
        **RUN_OPTIONS,
        **connection.OPTIONS,
    }

    def perform(self, args: Json) -> Json:
        match args["step"]:
            case "check":
                self._checked_variables(args["reserved"])
                return {}
            case "load":
                return self._load(args)
            case "observe":
                return self._observe(hooks=args["hooks"])
            case "plan":
                return self._plan(hooks=args["hooks"])
            case "close":
                return self._close()
            case "fleet":
                return self._fleet()
        return self._host_step(args)

    def _fleet(self) -> Json:
        # Late, because Ansible compiles a collection's sources anew in every playbook.
        from ..plugin_utils._controller_run.loop import RunLoop
        from ..plugin_utils._controller_run.run_files import RunFiles

        RunLoop(RunFiles(run_workspace().folder)).run()
        return {}

    def _checked_variables(self, reserved: Collection[str] = ()) -> PlayVariables:
        variables = PlayVariables(self._task, self._templar, self.variable("ansible_play_hosts"), reserved)
        variables.refuse_overrides()
        variables.refuse_other_hosts()
        return variables

    def _load(self, args: Json) -> Json:
        _command_line.refuse_stepping(context.CLIARGS)
        _command_line.refuse_empty_limit(context.CLIARGS)
        if constants.ENABLE_TASK_DEBUGGER and not self._task.debugger:
            raise InputError("the task debugger would stop at a drained host: give each play `debugger: never`")
        variables = self._checked_variables(args["reserved"])
        # In a playbook of the user's, a variable named policy need not be meant for us.
        settings = {name: value for name, value in variables.options().items() if name not in ("policy", "policy_text")}
        self._task.args = {**settings, **self._task.args}
        setup = new_setup(
            self.arguments(), run_id=uuid.uuid4().hex[:12], pid=os.getppid(), job=self._awx_job(), login=_login()
        )
        setup.run = replace(setup.run, by=self._by())
        session = open_run(run_workspace(), setup, self, writes=not self.check_mode)
        session.setup.left_out = _left_out(session, variables, variables.outside_the_play())
        session.workspace.save_setup(session.setup)
        watchdog.start(session.workspace, setup)
        return {"policies": [policy.key for policy in session.policies() if policy.served]}

    def _observe(self, *, hooks: bool | None) -> Json:
        workspace, host = run_workspace(), _inventory_host({key: self.variable(key) for key in _HOST_VARIABLES})
        setup = workspace.setup()
        if setup.rounds:  # it would not be matched with its node, and so not be drained
            raise InputError(f"{host.name} is observed after the plan was made: run these steps with strategy linear")
        parameters = self.variable("kmd_parameters")
        if not isinstance(parameters, dict | None):
            raise InputError(f"host {host.name}: kmd_parameters must map each name to a value")
        hook_variables = {name: self.variable(name) for name in _HOOK_VARIABLES if name in self.variables}
        options = HostOptions(
            _has_hooks(host.name, hook_variables, hooks, setup),
            parameter_words(parameters),
            self._flag("kmd_install_packages"),
            bool(self.variable("ttfleet_signing_key")),
            accepted_chips=_accepted_chips(host.name, self.variable("ttfleet_accepted_chips")),
            services=_service_names(hook_variables.get("ttfleet_services")),
        )
        now = time.time() + setup.clock_offset
        try:
            facts = self._reader(setup)()
            if options.signed and facts.devices and not setup.run.maintenance:
                options = replace(options, certificate=self._signing_certificate())
            progress = Progress(facts, observed_at=now, options=options)
        except HostError as error:
            self.warn(f"{host.name}: {error}")
            progress = Progress(obstacle=unreachable(error), observed_at=now, options=options)
        entry = Entry(host, progress, progress.facts, bare_node(host, progress.facts))
        if setup.looks_for == "programs" and progress.facts and progress.facts.devices:
            entry.programs = self._programs()
        if setup.looks_for == "history" and progress.facts:
            entry.history = self._history()
        workspace.save(entry)
        # A fact cache may still have those of an earlier run.
        return {"ansible_facts": {"ttfleet_turn": orders.NONE, "ttfleet": self.learnt.get("ttfleet", {})}}

    def _signing_certificate(self) -> str:
        """The signing certificate's identity. Empty if it cannot be read; preparing then says so where it matters."""
        path = str(self.variable("ttfleet_signing_cert") or "")
        if path and self._flag("ttfleet_signing_on_host"):
            return str(self.run_module("host_facts", {"certificate": path}).get("certificate", ""))
        with suppress(InputError):
            return certificates.identity(self.read_signing_file(path))
        return ""

    def _programs(self) -> Programs | None:
        with suppress(HostError):
            result = self.run_module("host_facts", {"programs": True, "tt_flash": self.variable("firmware_tt_flash")})
            if "programs" in result:
                return Programs(**plain(result["programs"]))
        return None

    def _plan(self, *, hooks: bool | None) -> Json:
        session = Session(run_workspace(), self)
        if self.check_mode and session.setup.rounds:
            return {}
        first = not session.setup.rounds
        if first and not session.setup.reads_hosts and not session.workspace.entries():
            self._enter_unread(session, hooks)
        if first:
            self._leave_out_unobserved(session)
        left_out = _unapproved_nodes(session)
        survey = plan_round(session, forks=self.variable("ansible_forks", 0), dry=self.check_mode, left_out=left_out)
        if session.setup.queue and not self.check_mode:
            heartbeat.start(session.workspace)
        if not first:
            return {}
        plan_entries = survey.forecast()
        plan, text = plain([entry.to_dict() for entry in plan_entries]), f"{plan_table(plan_entries)}\n"
        nodes = [{**one, "host": session.setup.hosts.get(one["name"], one["name"])} for one in plan]
        self.report("plan", {"nodes": nodes, "summary": plan_summary(plan_entries)}, text)
        if self.check_mode:
            session.setup.stats = {"ttfleet_plan": {"format": 1, "nodes": plan}, **_to_approve(session, survey)}
            session.workspace.save_setup(session.setup)
        return {"plan": plan}

    def _leave_out_unobserved(self, session: Session) -> None:
        """Count the hosts that were not observed as outside the run. One may have failed since the step load."""
        observed = {entry.host.name for entry in session.workspace.entries()}
        missing = (name for name in self.variable("ansible_play_hosts_all") if name not in observed)
        known = {name: node for name, node in session.setup.left_out.items() if name not in observed}
        session.setup.left_out = known | _left_out(session, PlayVariables(self._task, self._templar, ()), missing)

    def _enter_unread(self, session: Session, hooks: bool | None) -> None:
        """One task for all hosts, in place of the step observe for each."""
        facts, now = self._reader(session.setup)(), session.store.now()
        names = self.variable("ansible_play_hosts")
        variables = PlayVariables(self._task, self._templar, names)
        for name in names:
            host = _inventory_host(variables.of_host(name, _HOST_VARIABLES))
            has_hooks = _has_hooks(name, variables.of_host(name, _HOOK_VARIABLES), hooks, session.setup)
            progress = Progress(facts, observed_at=now, options=HostOptions(has_hooks))
            session.workspace.save(Entry(host, progress, before=facts, node=bare_node(host, facts)))

    def _host_step(self, args: Json) -> Json:
        session, name = Session(run_workspace(), self), self.variable("inventory_hostname")
        access = HostAccess(self._reader(session.setup), self.run_module)
        steps = HostSteps(session, name, access, self.variable("ansible_play_batch", ()))
        # Where the hosts are not read, real facts would show chips that then seem to be lost.
        facts = _facts(args["facts"]) if session.setup.reads_hosts else None
        failure = args["failure"] and with_task(args["failure"], self.variables.get("ansible_failed_task") or {})
        if self.check_mode:
            entry = steps.turn.entry
            changed, turn = entry.stage is not Stage.FINISHED, orders.NONE
            entry.stage = Stage.FINISHED
            session.workspace.save(entry)
        elif args["step"] == "prepare":
            changed, turn = False, steps.prepare()
        elif args["step"] == "acquire":
            heartbeat.start(session.workspace)
            turn = steps.acquire(facts, drained=args["drained"], lockstep=args["lockstep"])
            changed = steps.turn.changed
        elif args["step"] == "proceed":
            turn = steps.proceed(patient=args["patient"], last=args["last"])
            changed = steps.turn.changed
        else:
            turn = getattr(steps, args["step"])(facts, failure)
            if turn["resume"] and not (args["resumes"] or steps.has_stopped_services):
                turn = steps.release(None, None)
            changed = steps.turn.changed
        return {"changed": changed, **turn, "ansible_facts": {"ttfleet_turn": turn}}

    def _close(self) -> Json:
        if self.check_mode:
            return {"hosts": [], "stats": plain(run_workspace().setup().stats)}
        session = Session(run_workspace(), self)
        results = close_run(session)
        hosts = plain([asdict(result) for result in results])
        self.report("results", hosts, f"{result_table(results)}\n")
        stats = result_stats(results, session.setup.awx_job_id)
        return {"hosts": hosts, "stats": plain(stats)}

    def _awx_job(self) -> str:
        from_environment = os.environ.get("JOB_ID", "") if "INVENTORY_ID" in os.environ else ""
        return str(self.variable("awx_job_id") or self.variable("tower_job_id") or from_environment)

    def _by(self) -> str:
        """Who runs the playbook, for the nodes' histories."""
        if job := self._awx_job():
            return " of ".join(filter(None, (f"AWX job {job}", self.variable("awx_user_name"))))
        user = str(os.getuid())
        with suppress(KeyError, OSError):  # a container's user may have no name
            user = os.environ.get("SUDO_USER") or getpass.getuser()
        return f"playbook of {user}@{socket.gethostname()}"

    def _history(self) -> str:
        with suppress(HostError):
            return str(self.run_module("history", {}).get("record", ""))
        return ""

    def _reader(self, setup: Setup) -> Callable[[], Facts]:
        if not setup.reads_hosts:
            return partial(assumed_facts, in_cluster=bool(setup.connection))
        return partial(self.read_host, remember=True)

    def _flag(self, name: str) -> bool:
        return bool(boolean(self.variable(name, False), strict=False))


def _has_hooks(host: str, variables: Json, declared: bool | None, setup: Setup) -> bool:
    """Whether the host has hooks that this playbook runs. The plan must list none that would not run."""
    for name in ("ttfleet_drain_tasks", "ttfleet_resume_tasks"):
        if name in variables and is_empty(variables[name]):
            raise InputError(f"host {host}: {name} is empty: name a file of tasks, or leave it out")
    if declared is not None:
        return declared
    if names := [name for name, value in variables.items() if value]:
        raise InputError(
            f"host {host} has {listing(names)}, which this playbook does not act on, so the host would not be drained:"
            " use the role ttfleet.tenstorrent.turn, as examples/maintenance.yml does. Or give this step `hooks: true`"
            " if your own tasks act on them, or `hooks: false` to do without"
        )
    return not setup.run.maintenance


def _accepted_chips(host: str, given: object) -> tuple[str, ...]:
    addresses = given.replace(",", " ").split() if isinstance(given, str) else given or []
    if not isinstance(addresses, list) or not all(isinstance(address, str) for address in addresses):
        raise InputError(f'host {host}: ttfleet_accepted_chips must be a list of PCI addresses, as in ["0000:02:00.0"]')
    return tuple(addresses)


def _service_names(given: object) -> tuple[str, ...]:
    """The names in ttfleet_services. The module `services` refuses anything else, before the drain."""
    names = check_type_list(given) if isinstance(given, str | list) else ()
    return tuple(str(name).strip().removesuffix(".service") for name in names)


def _left_out(session: Session, variables: PlayVariables, names: Iterable[str]) -> dict[str, Node]:
    """The hosts outside the run, as nodes. Only groups need their labels, so only then is a slip an error."""
    nodes = {}
    for name in names:
        try:
            if found := variables.of_host(name, ("inventory_hostname", "ttfleet_labels"), if_set="ttfleet_labels"):
                nodes[name] = bare_node(_inventory_host(found), None)
        except InputError:
            if any(policy.served and policy.group_label for policy in session.policies()):
                raise
    return nodes


def _inventory_host(variables: Json) -> InventoryHost:
    name, labels = variables["inventory_hostname"], variables.get("ttfleet_labels") or {}
    if not isinstance(labels, dict) or any(isinstance(value, dict | list | float) for value in labels.values()):
        raise InputError(f"host {name}: ttfleet_labels must map each label to text")
    return InventoryHost(
        name=name,
        address=str(variables.get("ansible_host") or ""),
        node_name=str(variables.get("ttfleet_node_name") or ""),
        standalone=bool(boolean(variables.get("ttfleet_standalone") or False, strict=False)),
        command_prefix=tuple(map(str, check_type_list(variables.get("ttfleet_command_prefix") or []))),
        labels={key: str(value).lower() if isinstance(value, bool) else str(value) for key, value in labels.items()},
    )


def _login() -> str:
    """The ssh flags that all slices share: from the command line and the settings. AWX's key is in an ssh-agent."""
    given = (("-l", context.CLIARGS.get("remote_user")), ("-i", context.CLIARGS.get("private_key_file")))
    words = [word for flag, value in given if value for word in (flag, str(value))]
    return shlex.join(words if constants.HOST_KEY_CHECKING else [*words, "-oStrictHostKeyChecking=no"])


def _to_approve(session: Session, survey: Survey) -> Json:
    if not session.setup.awx_job_id:
        return {}
    from ..plugin_utils._playbook.approval_check import as_of_now

    return {"ttfleet_approval": as_of_now(session, survey).dumps()}


def _unapproved_nodes(session: Session) -> list[str]:
    if not session.setup.approval:
        return []
    from ..plugin_utils._playbook.approval_check import unapproved_nodes

    return unapproved_nodes(session.setup.approval, session, Survey(session))


def _facts(given: Json | None) -> Facts | None:
    try:
        return Facts.from_dict(given) if given else None
    except BadFactsError:
        raise InputError("facts must be ansible_facts.ttfleet, as a module of this collection sets it") from None
