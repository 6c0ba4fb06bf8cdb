"""Each chip's PCIe link, held against what both of its ends can do."""

from __future__ import annotations

import re
from collections.abc import Iterable

from . import resets
from .devices import PCI, Device
from .system import Host

DOWN = "has a PCIe link that is down"
_WIDTHS_OF_A_DEAD_LINK = (0, 63)


def flaws(host: Host, devices: Iterable[Device]) -> dict[str, str]:
    """What each link lacks, by its chip's address; empty if nothing. One that cannot be judged is left out."""
    if resets.must_keep_off(host):
        return {}
    found = ((device.address, _flaw(host, device)) for device in devices)
    return {address: flaw for address, flaw in found if flaw is not None}


def is_down(host: Host, device: Device) -> bool:
    """Whether the chip's link is down. It is cheaper than `flaws`, while the link is up."""
    width = host.read(f"{PCI}/{device.address}/current_link_width")
    return width is not None and _number(width) in _WIDTHS_OF_A_DEAD_LINK and _flaw(host, device) == DOWN


def _flaw(host: Host, device: Device) -> str | None:
    folder = f"{PCI}/{device.address}"

    def most(quantity: str) -> float:
        """What both ends allow; zero if the bridge does not say. A Galaxy wires far fewer lanes than a chip has."""
        return min(_number(host.read(f"{end}/max_link_{quantity}")) for end in (folder, f"{folder}/.."))

    text, widest = host.read(f"{folder}/current_link_width"), most("width")
    if text is None or not widest:
        return None
    if (width := _number(text)) in _WIDTHS_OF_A_DEAD_LINK:
        return DOWN
    if width < widest:
        return f"has a PCIe link of x{width:g}, where x{widest:g} is possible"
    # As in the vendor's own check, a Wormhole's speed is not judged.
    speed = _number(host.read(f"{folder}/current_link_speed")) if device.architecture == "blackhole" else 0
    if speed and speed < (fastest := most("speed")):
        return f"has a PCIe link of {speed:g} GT/s, where {fastest:g} GT/s is possible"
    return ""


def _number(text: str | None) -> float:
    """The number in `16` or `32.0 GT/s PCIe`. Zero for `Unknown`, and for the 255 of a function with no link."""
    match = re.match(r"[0-9]+(\.[0-9]+)?", text or "")
    return float(match.group()) if match and match.group() != "255" else 0
