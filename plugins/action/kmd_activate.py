from __future__ import annotations

from ..plugin_utils._actions.base import HostAction
from ..plugin_utils._rules.components.registry import DRIVER
from ..plugin_utils._text import Json


class ActionModule(HostAction):
    module = "kmd_activate"
    kind = DRIVER

    def perform(self, args: Json) -> Json:
        process = args.pop("process", None)
        return (process and not self.check_mode and self.run_in(process, args)) or super().perform(args)
