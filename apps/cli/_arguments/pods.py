"""The programs that the chart runs."""

from __future__ import annotations

import argparse

from ..._logs import LEVELS
from .common import Commands, add_command, add_connection, seconds

_ZAP_FLAGS = ("devel", "encoder", "stacktrace-level", "time-encoding")


def add(commands: Commands) -> None:
    about = "Keep a cluster at its policies."
    controller = add_command(commands, "controller", "controller._main:controller", about)
    for name, port in (("metrics", 8080), ("health-probe", 8081)):
        text = f"default: :{port}; 0 turns it off"
        controller.add_argument(f"--{name}-bind-address", metavar="ADDRESS", default=f":{port}", help=text)
    controller.add_argument("--observe-only", action="store_true", help="write nothing; show what a rollout would do")
    text = "how long a node may go unreported before a Job reads it (default: 60)"
    controller.add_argument("--agent-wait", type=seconds, default=60, metavar="SECONDS", help=text)
    controller.add_argument("--leader-elect", nargs="?", metavar="BOOL", help="accepted; the Lease is always used")
    for name in _ZAP_FLAGS:
        controller.add_argument(f"--zap-{name}", nargs="?", help=argparse.SUPPRESS)

    about = "Depose the controller, finish the nodes in mid-turn and lift its cordons. `helm uninstall` runs it."
    wind_down = add_command(commands, "wind-down", "controller._main:wind_down", about)
    about = "As wind-down, if a controller acts, but keep the reports. An upgrade that stops the controller runs it."
    stop = add_command(commands, "stop-controller", "controller._main:stop_controller", about)
    for command in (controller, wind_down, stop):
        text = "end a playbook run after this long; the next one carries on (default: 21600)"
        command.add_argument("--run-deadline", type=seconds, default=21600, metavar="SECONDS", help=text)
        command.add_argument("--log-level", "--zap-log-level", type=_level, choices=LEVELS, default="info")
        add_connection(command)

    about = "Install or update the CRDs. `helm install` and `helm upgrade` run it."
    add_connection(add_command(commands, "install-crds", "cli._crds:install_crds", about))
    add_command(commands, "agent", "agent._reporter:agent", "Report what a node runs, from its DaemonSet.")
    add_command(commands, "node", "node._job:node", "Do a node Job's work.")


def _level(text: str) -> str:
    """Our name for a log level. The vendor's logger has other names, and also takes a verbosity."""
    return "debug" if text.isdecimal() else {"warn": "warning", "panic": "error"}.get(text, text)
