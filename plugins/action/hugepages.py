from __future__ import annotations

from ..module_utils._fleet.vocabulary import Reason
from ..plugin_utils._action import HostAction


class ActionModule(HostAction):
    module = "hugepages"
    reason = Reason.SETUP_FAILED
