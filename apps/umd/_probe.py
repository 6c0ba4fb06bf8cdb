"""The probe: a program that writes to a folder the cluster descriptor and, with `--readings`, each chip's readings."""

from __future__ import annotations

import json
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import tt_umd

from ...plugins.module_utils._host.holders import PROBE

_Reading = tuple[str, float, dict[str, str]]
_PLAIN = {
    "board_temperature": "get_board_temperature",
    "dram_temperature": "get_current_max_dram_temperature",
    "dram_speed": "get_dram_speed",
    "clock_limit": "get_max_clock_freq",
    "board_power_limit": "get_board_power_limit",
    "shutdown_limit": "get_thm_limit_shutdown",
}
# sysfs has these for the other chips. tt-umd 0.9 gives Python no chip temperature.
_REMOTE = {
    "clock": "get_aiclk",
    "power": "get_tdp",
    "current": "get_tdc",
    "millivolts": "get_vcore",
}
_PER_CORE = {"link_up": "get_eth_link_status_per_core", "link_heartbeat": "get_eth_heartbeat_status_per_core"}
_PER_MODULE = ("dram_temperature_top", "dram_temperature_bottom", "corr_edc_rd_errors", "corr_edc_wr_errors")


def main(folder: Path, *, with_readings: bool) -> None:
    Path("/proc/self/comm").write_text(PROBE)
    options = tt_umd.TopologyDiscoveryOptions()
    options.low_power, options.perform_6u_eth_retrain = True, False  # only look
    go_on = tt_umd.TopologyDiscoveryOptions.Action.IGNORE
    options.cmfw_mismatch_action = options.eth_fw_mismatch_action = go_on
    options.device_init_failure_action = options.eth_fw_heartbeat_failure = go_on
    descriptor, devices = tt_umd.TopologyDiscovery.discover(options)
    descriptor.serialize_to_file(str(folder / "descriptor.yaml"))
    chips = {chip: _read(device) for chip, device in devices.items() if with_readings}
    (folder / "readings.json").write_text(json.dumps(chips))


def _read(device: tt_umd.TTDevice) -> dict[str, Any]:
    readings: list[_Reading] = []
    errors = []
    parts: tuple[Callable[[tt_umd.TTDevice], Iterator[_Reading]], ...] = (_plain, _ethernet, _dram)
    for part in parts:
        try:
            readings += part(device)
        except Exception as error:  # UMD has many kinds, and one chip's must not cost the others' readings
            errors.append(str(error).strip().partition("\n")[0][:200] or repr(error))
    return {"readings": readings, "errors": errors}


def _plain(device: tt_umd.TTDevice) -> Iterator[_Reading]:
    firmware = device.get_firmware_info_provider()
    for name, method in {**_PLAIN, **(_REMOTE if device.is_remote() else {})}.items():
        if (value := getattr(firmware, method)()) is not None:
            yield name, value, {}


def _ethernet(device: tt_umd.TTDevice) -> Iterator[_Reading]:
    for name, method in _PER_CORE.items():
        for core, is_well in getattr(device.get_firmware_info_provider(), method)() or ():
            channel = device.get_soc_descriptor().translate_coord_to(core, tt_umd.CoordSystem.LOGICAL).y
            yield name, is_well, {"channel": str(channel)}


def _dram(device: tt_umd.TTDevice) -> Iterator[_Reading]:
    firmware = device.get_firmware_info_provider()
    banks = 8 if device.get_arch() == tt_umd.ARCH.BLACKHOLE else 6
    for bank, status in enumerate(firmware.get_dram_training_status(banks)):
        yield "dram_trained", status == tt_umd.DramTrainingStatus.SUCCESS, {"module": str(bank)}
    telemetry = firmware.get_aggregated_dram_telemetry()
    for module, found in telemetry.modules.items() if telemetry else ():
        yield from ((name, getattr(found, name), {"module": str(int(module))}) for name in _PER_MODULE)


if __name__ == "__main__":
    main(Path(sys.argv[1]), with_readings="--readings" in sys.argv)
