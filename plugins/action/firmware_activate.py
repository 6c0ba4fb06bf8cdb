from __future__ import annotations

from ..module_utils._fleet.vocabulary import FIRMWARE
from ..plugin_utils._action import HostAction


class ActionModule(HostAction):
    module = "firmware_activate"
    kind = FIRMWARE
