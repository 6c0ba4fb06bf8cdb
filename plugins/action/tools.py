from __future__ import annotations

from ..module_utils._host.tools import NAMES
from ..plugin_utils._actions.base import HostAction
from ..plugin_utils._actions.prepare_action import downloads_folder
from ..plugin_utils._downloads import wheels
from ..plugin_utils._downloads.artifacts import DownloadError, Mirror
from ..plugin_utils._rules.states import Reason
from ..plugin_utils._text import Json, plain


class ActionModule(HostAction):
    module = "tools"
    reason = Reason.SETUP_FAILED
    downloads = True

    def perform(self, args: Json) -> Json:
        if args.get("remote_src") or not (args.get("tt_smi") or args.get("tt_flash")):
            return self.run_own_module(args)
        try:
            mirror = Mirror.configured(downloads_folder())
        except DownloadError as error:
            # A host that has its tools does not depend on the mirror.
            result = self.run_own_module({"offline": list(NAMES), **args})
            return {**result, "msg": f"{result['msg']}: {error}"} if result.get("wheels_needed") else result
        if not mirror:
            return self.run_own_module(args)
        args = {"offline": list(filter(mirror.index.has_tool, NAMES)), **args}
        # Only the host knows whether it needs them, and for which Python.
        result = self.run_own_module(args)
        if needed := result.get("wheels_needed"):
            return self.run_own_module(args, upload=wheels.pack(mirror, downloads_folder(), **plain(needed)))
        return result
