"""Waits for the reboot that modules/reboot.py asks for."""

from __future__ import annotations

import time
from contextlib import suppress

from ansible.errors import AnsibleError

from ..module_utils._errors import HostError
from ..module_utils._host.devices import ATTRIBUTE_SECONDS
from ..module_utils._host.facts import Facts
from ..plugin_utils._actions.base import ConnectionLostError, HostAction
from ..plugin_utils._rules.states import Reason
from ..plugin_utils._text import Json

_PAUSE_SECONDS = 2


class ActionModule(HostAction):
    module = "reboot"
    reason = Reason.REBOOT_FAILED

    def perform(self, args: Json) -> Json:
        before = self.read_host()
        with suppress(ConnectionLostError):
            result = self.run_own_module(args)
            # A module that the shutdown cut off gives no verdict of its own; the boot ID will.
            if self.check_mode or (result.get("failed") and "module_stdout" not in result):
                return result
        timeout = int(args.get("timeout", 900))
        deadline = time.monotonic() + timeout
        while not (facts := self._look()) or facts.boot_id == before.boot_id:
            if time.monotonic() > deadline:
                cause = "did not reboot: its boot ID is the same" if facts else "did not come back from its reboot"
                raise HostError(f"the host {cause} after {timeout} s")
        deadline = time.monotonic() + ATTRIBUTE_SECONDS
        while not all(one.firmware or one.blank for one in facts.devices) and time.monotonic() < deadline:
            facts = self._look() or facts
        return {"changed": True}

    def _look(self) -> Facts | None:
        time.sleep(_PAUSE_SECONDS)
        with suppress(AnsibleError):
            self._connection.reset()  # a multiplexed connection would hang on to the old boot
        with suppress(HostError, AnsibleError):
            return self.read_host()
        return None
