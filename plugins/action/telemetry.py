from __future__ import annotations

import tempfile
from collections.abc import Mapping
from pathlib import Path

from ..module_utils import _http
from ..module_utils._errors import InputError
from ..plugin_utils import _host_program
from ..plugin_utils._actions.base import HostAction
from ..plugin_utils._rules.states import Reason
from ..plugin_utils._text import Json


class ActionModule(HostAction):
    module = "telemetry"
    reason = Reason.SETUP_FAILED

    def perform(self, args: Json) -> Json:
        if args.get("state", "present") != "present":
            return self.run_own_module(args)
        hostname, address = (
            str(args.get("hostname") or self.variable("inventory_hostname")),
            args.get("address", ":8080"),
        )
        _http.split("address", str(address))
        settings = {
            "address": address,
            "host_root": args.get("host_root") or self.variable("ttfleet_host_root", "/"),
            "identity": {"hostname": hostname, **self._site(args.get("factory_descriptor"), hostname)},
        }
        with tempfile.NamedTemporaryFile() as archive:
            _host_program.write_exporter(Path(archive.name), settings)
            return self.run_own_module(args, Path(archive.name))

    def _site(self, path: str | None, hostname: str) -> Mapping[str, str]:
        if not path:
            return {}
        try:
            from ..plugin_utils._topology import factory
        except ImportError:
            raise InputError("factory_descriptor needs the Python package protobuf on the control node") from None
        found = factory.load(Path(self._loader.path_dwim(path)))
        if found.problems:
            raise InputError(found.problems[0])
        if not (site := found.site_of(hostname.lower())):
            raise InputError(f"{path}: hosts: none has the hostname {hostname}")
        return site
