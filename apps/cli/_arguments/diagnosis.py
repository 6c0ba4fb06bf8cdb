"""The commands that find out what is wrong."""

from __future__ import annotations

from .common import Commands, add_command, add_fleet, add_namespace, add_output


def add(commands: Commands) -> None:
    about = "Find what is wrong with a fleet, and the command that fixes it."
    more = "It changes nothing. It exits 1 if there are findings, and 2 if it cannot look."
    doctor = add_command(commands, "doctor", "doctor._doctor:doctor", about, more)
    add_output(doctor)
    doctor.add_argument("--try-downloads", action="store_true", help="also fetch and check, from here, what is due")
    add_fleet(doctor)

    about = "Write one archive of policies, nodes, Events, logs and host facts, with no secrets."
    gather = add_command(commands, "must-gather", "doctor._must_gather:must_gather", about)
    gather.add_argument("-o", "--output", metavar="FILE", help="default: ttfleet-must-gather-TIME.tar.gz")
    add_namespace(gather)
    add_fleet(gather)
