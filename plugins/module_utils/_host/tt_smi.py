"""tt-smi, of every generation: its reset, and its snapshots, the only view of chips that are not on the PCI bus."""

from __future__ import annotations

import json
import re
from dataclasses import dataclass
from typing import Any

from .._errors import HostError, InputError
from .._versions import firmware_order
from .system import Host, Outcome

SECONDS = 1200  # it may wait 900 s for Ethernet links to train
_USAGE = 2
_COLOUR = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
_MOST_TRIES = 50


@dataclass(frozen=True)
class Chip:
    board_type: str | None
    address: str | None
    firmware: str | None
    board_id: int | None
    remote: bool


def parse(text: str) -> list[Chip]:
    """The chips in a snapshot. Log lines and colour codes may surround the JSON."""
    text, first_error = _COLOUR.sub("", text), None
    for start in [match.end() - 1 for match in re.finditer(r'(?m)^[ \t]*\{(?=\s*")', text)][:_MOST_TRIES]:
        try:
            snapshot = json.JSONDecoder().raw_decode(text, start)[0]
        except RecursionError:
            raise InputError("it nests too deeply for a tt-smi snapshot") from None
        except ValueError as error:
            first_error = first_error or error
            continue
        if "device_info" not in snapshot:
            continue
        devices = snapshot["device_info"]
        if not isinstance(devices, list) or not all(isinstance(device, dict) for device in devices):
            raise InputError("device_info: must be a list of chips")
        return [_chip(device) for device in devices]
    raise InputError(f"it is not valid JSON: {first_error}" if first_error else "it has no device_info")


def read(host: Host) -> list[Chip]:
    """The host's chips. Call it only after a drain: it opens every device, which can hang a host with a workload."""
    outcome = _run(host, "-s", "--snapshot_no_tty")
    try:
        return parse(outcome.output)
    except InputError:
        raise HostError(f"only tt-smi can read an n300's second chip, and it said: {outcome.tail(3)}") from None


def reset(host: Host, *, galaxy: bool) -> Outcome:
    """Reset every chip, with no wait for Ethernet, whose other end may be a host that has yet to be reset."""
    if galaxy:
        return host.run("tt-smi", "-glx_reset", "--no_reinit", timeout=SECONDS)
    return _run(host, "-r", "--no_reinit")


def _run(host: Host, *args: str) -> Outcome:
    """Run tt-smi, and if it fails, again with its older library: from 4.0.0 it uses UMD, which needs firmware 18.3."""
    outcome = host.run("tt-smi", *args, timeout=SECONDS)
    if outcome.code != 1:
        return outcome
    again = host.run("tt-smi", *args, "--use_luwen", timeout=SECONDS)
    return outcome if again.code == _USAGE else again


def _chip(device: dict[str, Any]) -> Chip:
    board_type = _text(device, "board_info", "board_type")
    board_id = _text(device, "board_info", "board_id") or ""
    return Chip(
        board_type=re.sub(r" [LR]$", "", board_type) if board_type else None,
        address=_text(device, "board_info", "bus_id"),
        firmware=_firmware(device, board_type or ""),
        board_id=int(board_id, 16) if re.fullmatch(r"(0x)?[0-9a-fA-F]{1,16}", board_id) else None,
        remote=(board_type or "").endswith(" R"),
    )


def _firmware(device: dict[str, Any], board_type: str) -> str | None:
    version = _text(device, "firmwares", "fw_bundle_version")
    packed = _text(device, "smbus_telem", "SMBUS_TX_FW_BUNDLE_VERSION") or ""  # all there was before 2.2.3
    if not version and re.fullmatch(r"0x[0-9a-fA-F]{1,8}", packed) and int(packed, 16) not in (0, 0xFFFFFFFF):
        version = ".".join(map(str, int(packed, 16).to_bytes(4, "big")))
    if not version and board_type.lower().startswith(("wh_4u", "galaxy")):
        misplaced = _text(device, "firmwares", "tt_flash_version") or ""  # by some 3.0.x releases
        version = misplaced if (firmware_order(misplaced) or (0,))[0] > 4 else None
    return version if firmware_order(version) else None


def _text(device: dict[str, Any], section: str, key: str) -> str | None:
    value = device[section].get(key) if isinstance(device.get(section), dict) else None
    return value.strip() if isinstance(value, str) and value.strip() not in ("", "N/A") else None
