"""A lab that is one guest: bringing it up, breaking its cards and rebooting it."""

from __future__ import annotations

import shlex

import yaml

from ....plugins.module_utils._errors import InputError
from ....plugins.module_utils._files import write_atomically
from ....plugins.module_utils._versions import readback_of
from .._layout import GUEST, Lab, kill, progress
from .._sim.faults import OF_CARDS, parse_fault
from .._sim.hardware import Hardware
from . import emulator
from .guest import Guest, boot_and_save
from .image import Image


def up(lab: Lab, *, debian: str, board: str, cards: int, firmware: str) -> None:
    lab.check_free()
    image = Image(debian, boot_and_save)
    lab.clear("")
    progress("Starting the guest...")
    guest = Guest(lab, image)
    guest.fit_cards(board, readback_of(firmware), cards)
    try:
        guest.resume()
    except BaseException:
        kill(lab.running())
        raise
    lab.inventory.write_text(yaml.safe_dump(guest.inventory, sort_keys=False))
    script = f'#!/bin/sh\nexec {shlex.join(guest.ssh)} "$@"\n'
    write_atomically(lab.bin / "on-guest", script.encode(), mode=0o755, durable=False)
    lab.write_env(KUBECONFIG="/dev/null")  # a rehearsal must not reach the user's own cluster


def fault(lab: Lab, host: str, text: str, *, clear: bool) -> None:
    _require(host)
    kind, value = parse_fault(text, clear=clear)
    if kind not in OF_CARDS:
        raise InputError(f"the guest is real but for its cards, whose faults are {', '.join(OF_CARDS)}")
    Hardware(lab.folder, GUEST).set_fault(kind, None if clear else value)


def reboot(lab: Lab, host: str) -> None:
    _require(host)
    if not lab.running():
        raise InputError(f"the guest in {lab.folder} is not running")
    emulator.tell(lab, "system_reset")


def _require(host: str) -> None:
    if host != GUEST:
        raise InputError(f"the lab has no host named {host}; it has {GUEST}")
