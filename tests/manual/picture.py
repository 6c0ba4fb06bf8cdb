"""Draws the README's picture from a real rollout in a lab: `make picture`."""

import io
import os
import re
import subprocess
import tempfile
from contextlib import closing
from pathlib import Path

from rich.console import CONSOLE_SVG_FORMAT, Console
from rich.text import Text
from support.lab import ROOT, Rig

COMMAND = "ttfleet rollout -f fleet.yml --log rollout.log"


def main():
    with tempfile.TemporaryDirectory() as folder, closing(Rig(Path(folder), nodes=4, bare_hosts=1)) as rig:
        (rig.folder / "fleet.yml").write_text((ROOT / "examples/fleet.yml").read_text())
        env = rig.env | {"ANSIBLE_FORCE_COLOR": "true"}
        output = subprocess.check_output(COMMAND.split(), env=env, cwd=folder, stdin=subprocess.DEVNULL, text=True)
    console = Console(record=True, width=116, file=io.StringIO())
    console.print(Text.from_ansi(f"$ {COMMAND}\n{output.replace(folder + os.sep, '').rstrip()}"))
    template = re.sub(r"(?s)@font-face \{\{.*?\}\}|<!--.*?-->", "", CONSOLE_SVG_FORMAT)  # it fetches no font
    (ROOT / "docs/rollout.svg").write_text(console.export_svg(title="A rollout in the lab", code_format=template))


if __name__ == "__main__":
    main()
