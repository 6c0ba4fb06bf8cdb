from __future__ import annotations

import tempfile
from pathlib import Path

from ansible.module_utils.common.validation import check_type_list

from ..plugin_utils import _host_program
from ..plugin_utils._actions.base import HostAction
from ..plugin_utils._text import Json


class ActionModule(HostAction):
    module = "slurm_checks"

    def perform(self, args: Json) -> Json:
        prefix = args.get("command_prefix") or self.variable("ttfleet_command_prefix") or []
        accepted = " ".join(map(str, check_type_list(args.get("accepted") or [])))
        settings = {
            "host_root": args.get("host_root") or self.variable("ttfleet_host_root", "/"),
            "command_prefix": list(map(str, check_type_list(prefix))),
            "accepted": accepted.split(),
        }
        with tempfile.NamedTemporaryFile() as archive:
            _host_program.write_slurm_checks(Path(archive.name), settings)
            return self.run_own_module(args, Path(archive.name))
