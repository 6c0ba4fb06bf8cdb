"""Reads lab hosts straight from their files, and says what a reading amounts to."""

import json
import time
from contextlib import suppress

from .history import Host

SICKNESSES = ("chip-hung", "chip-off-bus", "chip-dead")


def read(lab, node):
    root, chips, staged = lab / "hosts" / node, {}, {}
    with suppress(OSError):  # a reset removes folders under our feet
        for device in root.glob("sys/devices/pci*/*:*"):
            chips[device.name] = next(map(_text, device.glob("tenstorrent/*/tt_fw_bundle_ver")), "")
    with suppress(OSError):
        for path in root.glob("var/cache/tt-kmd/*/*/tenstorrent.ko"):
            staged[f"driver {path.parent.name}"] = path.stat().st_mtime
        for path in root.glob("var/cache/ttfleet/firmware/fw_pack-*.fwbundle"):
            staged[f"firmware {path.stem.removeprefix('fw_pack-')}"] = path.stat().st_mtime
    record = json.loads(_text(root / "var/lib/ttfleet/maintenance.json") or "{}")
    return Host(
        maintained=tuple(record.get("done", ())),
        owes_reboot=record.get("reboot_from") == _text(root / "proc/sys/kernel/random/boot_id"),
        driver=_text(root / "sys/module/tenstorrent/version"),
        chips=chips,
        staged=staged,
        flash=json.loads(_text(root / "var/lib/ttfleet/flash.json") or "{}").get("state", ""),
        swapping=(root / "var/lib/ttfleet/swap.json").exists(),
        squatted=(lab / "sim" / node / "holders/device-held").exists(),
        sick=any((lab / "sim" / node / "faults" / name).exists() for name in SICKNESSES),
        time=time.time(),
    )


def events(lab, node, since):
    lines = _text(lab / "sim" / node / "events.jsonl").splitlines()
    return [event for event in map(json.loads, lines) if event["time"] >= since]


def runs(host, kind, version, first):
    """`first` is the host as it began, with the chips that it must still have."""
    if kind == "maintenance":
        return version in host.maintained and not host.owes_reboot
    if kind == "driver":
        return host.driver == version and bool(host.chips)
    return bool(first.chips) and all(host.chips.get(chip) == f"{version}.0" for chip in first.chips)


def is_whole(host, first):
    has_every_chip = all(map(host.chips.get, first.chips))
    return has_every_chip and bool(host.driver) and host.flash not in ("running", "damaged") and not host.sick


def _text(path):
    try:
        return path.read_text().strip()
    except OSError:
        return ""
