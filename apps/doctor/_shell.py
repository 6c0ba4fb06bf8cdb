"""The commands that fixes are made of, aimed at the cluster and the inventory that the doctor was given."""

from __future__ import annotations

import json
import shlex
from dataclasses import dataclass

from ...plugins.plugin_utils._rules.fleet.host_identity import InventoryHost
from ...plugins.plugin_utils._rules.policy.model import Policy
from ...plugins.plugin_utils._text import Json

UNSEEN_FILE = "the last run's file"
"""The origin of a policy that is known only from what it left on a node."""


class Raw(str):
    """Shell syntax of our own, which is not quoted."""


def asked(variable: str, what: str, before: str = "") -> Raw:
    """What only the user knows. The shell refuses the command until the variable is set."""
    return Raw(f'{before}"${{{variable}:?{what}}}"')


def command(*words: str) -> str:
    return " ".join(word if isinstance(word, Raw) else shlex.quote(word) for word in words)


@dataclass(frozen=True)
class Shell:
    kubeconfig: str = ""
    context: str = ""
    no_cluster: bool = False
    inventories: tuple[str, ...] = ()
    limit: str = ""
    policy_file: str = ""
    ansible_args: tuple[str, ...] = ()
    slots_at: tuple[str, ...] = ()
    """The flag that says where the slots are, if not in the usual place."""

    def kubectl(self, *words: str) -> str:
        return command("kubectl", *words, *self._connection)

    def patch(self, kind: str, name: str, patch: Json, namespace: str = "") -> str:
        body = json.dumps(patch, separators=(",", ":"))
        return self.kubectl("patch", kind, name, *_option("-n", namespace), "--type=merge", "-p", body)

    def ttfleet(self, *words: str) -> str:
        where = self.slots_at or (("--no-cluster",) if self.no_cluster else ())
        return command("ttfleet", *words, *(where or self._connection))

    def reset(self, node: str) -> str:
        given = [word for source in self.inventories for word in ("-i", source)]
        given += _option("-f", self.policy_file)
        if self.no_cluster:
            given.append("--no-cluster")
        for_ansible = ["--", *self.ansible_args] if self.ansible_args else []
        return command("ttfleet", "reset", node, *given, *self._connection, *for_ansible)

    def helm_upgrade(self, release: str, namespace: str, value: str) -> str:
        connection = [flag.replace("--context", "--kube-context", 1) for flag in self._connection]
        chart = asked("CHART", "the chart that was installed")
        return command(
            "helm", "upgrade", release, chart, "-n", namespace, "--reuse-values", "--set", value, *connection
        )

    def edit(self, policy: Policy, spec: Json | None = None) -> str:
        """The command that changes a policy. A file is only opened, so the finding's message must name the change."""
        if policy.file:
            return command(Raw("${EDITOR:-vi}"), self.policy_file or asked("POLICY", "the policy file"))
        if spec is None:
            return self.kubectl("edit", policy.kind.plural, policy.name)
        return self.patch(policy.kind.plural, policy.name, {"spec": spec})

    def rollout(self, *, from_file: bool = False, playbook: str = "rollout", host: str = "") -> str:
        unknown = ("-e", asked("POLICY", "the policy file", "policy=")) if from_file and not self.policy_file else ()
        variables = {
            "policy": self.policy_file,
            "ttfleet_kubeconfig": self.kubeconfig,
            "ttfleet_context": self.context,
            "ttfleet_cluster": "false" if self.no_cluster else "",
        }
        extra = [word for name, value in variables.items() if value for word in ("-e", _variable(name, value))]
        limit = _option("--limit", host or self.limit)
        name = f"ttfleet.tenstorrent.{playbook}"
        return command("ansible-playbook", name, *self._inventory, *extra, *unknown, *limit, *self.ansible_args)

    def on_host(self, node: str, host: InventoryHost | None, *words: str) -> str:
        """The command that runs `words` as root: over the inventory's own connection, or else over plain SSH."""
        if host is None:
            return command("ssh", node, shlex.join(["sudo", *words]))
        return self.module(host, "command", shlex.join([*host.command_prefix, *words]))

    def module(self, host: InventoryHost, name: str, arguments: str = "") -> str:
        task = ("-m", name, *_option("-a", arguments))
        return command("ansible", host.name, *self._inventory, "--become", *task, *self.ansible_args)

    @property
    def _connection(self) -> list[str]:
        given = {"kubeconfig": self.kubeconfig, "context": self.context}
        return [f"--{name}={value}" for name, value in given.items() if value]

    @property
    def _inventory(self) -> list[str]:
        return [word for source in self.inventories or [asked("INVENTORY", "the hosts")] for word in ("-i", source)]


def _option(flag: str, value: str) -> list[str]:
    return [flag, value] if value else []


def _variable(name: str, value: str) -> str:
    """A variable for -e. It is JSON if need be, since Ansible splits NAME=VALUE at spaces."""
    return f"{name}={value}" if shlex.quote(value) == value else json.dumps({name: value})
