"""Commands whose libraries come with an extra, on an installation that lacks it."""

import subprocess
import sys

import pytest

_WITHOUT = """
import sys
from ansible_collections.ttfleet.tenstorrent.apps.cli._main import main

class Hider:
    def find_spec(self, name, *_):
        if name == sys.argv[1]:
            raise ModuleNotFoundError(f"No module named {name!r}", name=name)

sys.meta_path.insert(0, Hider())
sys.exit(main(sys.argv[2:]))
"""


@pytest.mark.parametrize(
    ("missing", "command", "extra"),
    [
        ("grpc", ["dra-plugin"], "devices"),
        ("grpc_reflection", ["fabric-agent"], "devices"),
        ("tt_umd", ["telemetry", "--open-devices", "--bind-address=none"], "devices"),
        ("cryptography", ["pmix", "--name=a", "--namespace=b"], "devices"),
        ("cryptography", ["lab", "down", "lab"], "lab"),
    ],
)
def test_the_error_names_the_extra(tmp_path, missing, command, extra):
    arguments = [sys.executable, "-c", _WITHOUT, missing, *command]
    done = subprocess.run(arguments, cwd=tmp_path, capture_output=True, text=True, timeout=120)
    assert (done.returncode, done.stderr.count("\n")) == (2, 1), done.stderr
    assert f"`{command[0]}` needs the module {missing}" in done.stderr
    assert f"pip install '.[{extra}]'" in done.stderr
