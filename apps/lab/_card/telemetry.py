"""What the firmware publishes in its RAM: a table of tags, and on a Wormhole also the older block of fixed words."""

from __future__ import annotations

from .._sim.asic import AICLK_MHZ, AMPERES, DEGREES, MILLIVOLTS, WATTS, Asic
from .._sim.flash_layout import pack

ARC_VERSION, ETHERNET_VERSION, _BOARD_CONTROLLER_VERSION = 0x02220000, 0x070000, 0x050C0000
_TABLE_VERSION = 0x10000
_AXICLK_MHZ, _ARCCLK_MHZ = 900, 540
_VOLTAGE_LIMITS, _MOST_AMPERES, _MOST_DEGREES, _MOST_WATTS = 950 << 16 | 720, 160, 75, 100


def tags(asic: Asic, heartbeat: int) -> dict[int, int]:
    common = {
        1: asic.board_id >> 32,
        2: asic.board_id,
        6: MILLIVOLTS,
        7: WATTS,
        8: AMPERES,
        9: _VOLTAGE_LIMITS,
        10: _MOST_DEGREES + 8,
        11: DEGREES << 16,
        14: AICLK_MHZ,
        15: _AXICLK_MHZ,
        16: _ARCCLK_MHZ,
        24: ETHERNET_VERSION,
        26: _BOARD_CONTROLLER_VERSION,
        27: _BOARD_CONTROLLER_VERSION,
        28: pack(asic.running),
        29: ARC_VERSION,
        32: heartbeat,
        55: _MOST_AMPERES,
        56: _MOST_DEGREES,
        61: asic.asic_id >> 32,
        62: asic.asic_id,
        63: 2 * AICLK_MHZ,
        64: _MOST_WATTS,
    }
    if not asic.is_blackhole:
        return {**common, 22: 0x222222, 58: 0x03040000}  # its memory is trained; the tt-flash that wrote it
    # Its memory is trained; all its columns and memory channels work; no Ethernet core runs; the first PCIe is in use.
    return {**common, 22: 0x5555, 34: 0x3FFF, 35: 0, 36: 0xFF, 37: 0xF, 38: 1, 41: 1500, 52: 0, 60: 0}


def table(values: dict[int, int]) -> list[int]:
    """The words of the tag table. The values follow at once, which is where pyluwen looks for them."""
    return [_TABLE_VERSION, len(values), *(index << 16 | tag for index, tag in enumerate(values))]


def old_block(asic: Asic, heartbeat: int) -> dict[int, int]:
    """The older block's words, by number. Many hold a limit in their high half."""
    return {
        4: asic.board_id >> 32,
        5: asic.board_id,
        6: ARC_VERSION,
        7: ARC_VERSION,
        11: ETHERNET_VERSION,
        12: _BOARD_CONTROLLER_VERSION,
        13: _BOARD_CONTROLLER_VERSION,
        14: 0x222222,
        19: heartbeat,
        22: heartbeat,
        24: 2 * AICLK_MHZ << 16 | AICLK_MHZ,
        25: _AXICLK_MHZ,
        26: _ARCCLK_MHZ,
        28: MILLIVOLTS,
        29: DEGREES << 4,
        32: _MOST_WATTS << 16 | WATTS,
        33: _MOST_AMPERES << 16 | AMPERES,
        34: _VOLTAGE_LIMITS,
        35: (_MOST_DEGREES + 8) << 16 | _MOST_DEGREES,
        49: pack(asic.running),
    }
