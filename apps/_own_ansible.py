"""Running one of the collection's private playbooks, out of reach of the user's Ansible settings."""

from __future__ import annotations

import os
import sys
from pathlib import Path

COLLECTION = Path(__file__).parents[1]
LOCALHOST = [
    "--inventory=localhost,",
    "--connection=local",
    f"--extra-vars=ansible_python_interpreter={sys.executable!r}",
]


def isolate(folder: Path) -> None:
    """From here on, an Ansible that this process starts keeps its files in `folder`."""
    for name in [name for name in os.environ if name.startswith("ANSIBLE_")]:
        del os.environ[name]
    # By default it wakes a thousand times a second, which takes time from a build on a small node.
    (folder / "ansible.cfg").write_text("[defaults]\ninternal_poll_interval = 0.02\n")
    os.environ.update(
        PATH=os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", os.defpath)]),
        ANSIBLE_CONFIG=str(folder / "ansible.cfg"),
        ANSIBLE_HOME=str(folder / "ansible"),
        ANSIBLE_REMOTE_TEMP=str(folder / "ansible/remote"),
        ANSIBLE_COLLECTIONS_PATH=str(COLLECTION.parents[2]),  # this copy, which one from Galaxy would shadow
        ANSIBLE_PIPELINING="true",
        ANSIBLE_NOCOLOR="true",
    )
