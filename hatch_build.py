"""Makes an editable install importable: Ansible wants the checkout at ansible_collections/ttfleet/tenstorrent."""

from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class EditableLink(BuildHookInterface):  # type: ignore[type-arg]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        link = Path(self.root, ".editable/ansible_collections/ttfleet/tenstorrent")
        if version == "editable" and not link.is_symlink():
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to("../../..")
