from __future__ import annotations

from ..module_utils._fleet.vocabulary import DRIVER
from ..plugin_utils._action import HostAction


class ActionModule(HostAction):
    module = "kmd_activate"
    kind = DRIVER
