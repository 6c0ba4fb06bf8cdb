"""The user's own tasks, run in a node's turn."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from ....module_utils._host.facts import Facts
from ..._text import Json
from ..policy.component import Component, HostOptions, Need, Staging
from ..policy.model import Policy
from ..states import Status


class UserTasks(Component):
    """Borrows the nodes, the budget and the drain of a policy of any kind, and leaves versions alone."""

    name = "maintenance"
    role = ""  # the tasks are in the user's playbook
    prepares = False
    is_user_tasks = True
    ignored_rules = ("canary", "validation")  # they are about the policy's own work

    def __init__(self, policy: Policy) -> None:
        super().__init__(policy)
        self._borrowed = policy.kind(policy)
        self.working, self.failed = policy.kind.working, policy.kind.failed

    @property
    def target(self) -> str:
        return self._borrowed.target

    @property
    def selects_all_nodes(self) -> bool:
        return self._borrowed.selects_all_nodes

    @classmethod
    def current_version(cls, facts: Facts) -> str:
        """Empty, since a status shows the version of the policy's own kind."""
        return ""

    def need(self, facts: Facts, options: HostOptions) -> Need:
        return Need.DISRUPT

    def status_at_rest(self, facts: Facts) -> Status:
        return self._borrowed.status_at_rest(facts)

    @property
    def timeout(self) -> int:
        return self._borrowed.timeout

    @property
    def works_beside_holders(self) -> bool:
        return True

    def role_inputs(self, staging: Staging, turn: Sequence[Policy]) -> Json:
        return {}

    def planned_steps(self, facts: Facts, options: HostOptions) -> Iterator[str]:
        yield "your tasks"


def for_user_tasks(policy: Policy) -> Policy:
    return replace(policy, work=UserTasks)
