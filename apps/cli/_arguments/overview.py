"""The top of the help: the commands, grouped by the job that they do."""

from __future__ import annotations

import argparse
import shutil
import textwrap
from collections.abc import Mapping

JOBS = {
    "Roll out": ("inventory", "init", "plan", "rollout"),
    "Follow a rollout": ("status", "wait", "report", "history"),
    "Steer it": ("pause", "resume", "retry", "release", "rollback"),
    "Find a fault and fix it": ("doctor", "reset", "topology", "inspect", "detach", "rebuild", "must-gather"),
    "Set up and rehearse": ("lab", "mirror", "install-crds", "clean", "completion", "help"),
}
NAMES_ONLY = {
    "The vendor's sub-commands": ("driver", "fw"),
    "What the chart's pods and hooks run": (
        *("controller", "agent", "node", "discovery", "labeller", "telemetry", "fabric-agent", "dra-plugin", "pmix"),
        *("wind-down", "stop-controller"),
    ),
}


class TopParser(argparse.ArgumentParser):
    commands: Mapping[str, argparse.ArgumentParser]

    def format_help(self) -> str:
        width = max(shutil.get_terminal_size().columns - 2, 40)
        blocks = [f"usage: {self.prog} COMMAND [OPTION]...", str(self.description)]
        for job, names in JOBS.items():
            rows = (f"  {name:<14}{self.commands[name].get_default('about')}" for name in names)
            blocks.append(
                "\n".join([f"{job}:", *(textwrap.fill(row, width, subsequent_indent=" " * 16) for row in rows)])
            )
        for job, names in NAMES_ONLY.items():
            blocks.append(
                textwrap.fill(f"{job}: {', '.join(names)}", width, subsequent_indent="  ", break_on_hyphens=False)
            )
        options = "--kubeconfig FILE, --context CONTEXT and -n NAME are as for kubectl; --version shows ttfleet's."
        blocks.append(textwrap.fill(f"`{self.prog} help COMMAND` shows a command's options. {options}", width))
        return "\n\n".join(blocks) + "\n"
