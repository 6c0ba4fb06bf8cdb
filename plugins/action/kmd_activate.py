from __future__ import annotations

from ..plugin_utils._actions.base import HostAction
from ..plugin_utils._rules.states import DRIVER


class ActionModule(HostAction):
    module = "kmd_activate"
    kind = DRIVER
