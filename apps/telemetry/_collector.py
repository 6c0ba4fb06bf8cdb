"""The readings that need an open device. It samples only while no workload has one, and repeats nothing of sysfs."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import suppress

from ...plugins.module_utils._fabric.chips import Chip
from ...plugins.module_utils._fabric.sysfs import read_topology
from ...plugins.module_utils._host.devices import bound_addresses
from ...plugins.module_utils._telemetry import sensors
from ...plugins.module_utils._telemetry.exporter import chip_identity
from ...plugins.module_utils._telemetry.series import Family, Page
from ...plugins.plugin_utils._text import Json
from .._service import Service
from ..umd._runner import CalledOffError, probe

_FAMILIES = {
    "board_temperature": Family("tt_board_temperature_celsius", "The board's temperature.", "°C"),
    "dram_temperature": Family("tt_gddr_max_temperature_celsius", "The hottest DRAM module.", "°C"),
    "dram_speed": Family("tt_dram_speed_mbps", "The DRAM's speed.", "Mbps"),
    "clock_limit": Family("tt_ai_clock_limit_mhz", "The highest AI clock.", "MHz"),
    "board_power_limit": Family("tt_board_power_limit_w", "The board's power limit.", "W"),
    "shutdown_limit": Family("tt_thermal_shutdown_limit_celsius", "The temperature at which it shuts down.", "°C"),
    "link_up": Family("tt_ethernet_link_up", "1 if the channel has a link."),
    "link_heartbeat": Family("tt_ethernet_heartbeat", "1 while the channel's firmware is alive."),
    "dram_trained": Family("tt_dram_trained", "1 if the module is trained."),
    "dram_temperature_top": Family("tt_dram_temperature_top_celsius", "At the top of the module.", "°C"),
    "dram_temperature_bottom": Family("tt_dram_temperature_bottom_celsius", "At the bottom of the module.", "°C"),
    "corr_edc_rd_errors": Family("tt_dram_corrected_edc_read_errors", "Errors corrected on reading."),
    "corr_edc_wr_errors": Family("tt_dram_corrected_edc_write_errors", "Errors corrected on writing."),
    "clock": sensors.AI_CLOCK,
    "power": sensors.POWER,
    "current": sensors.CURRENT,
    "millivolts": sensors.VOLTAGE,
}
_SAMPLED = Family("ttfleet_collector_sampled", "1 if the last sample was taken; 0 while a workload has a device.")


class Collector:
    def __init__(self, service: Service, identity: Callable[[], Mapping[str, str]]) -> None:
        self._service, self._host, self._identity = service, service.host, identity
        self._chips: list[tuple[Chip, Json]] = []

    def sample(self) -> None:
        chips = []
        with self._service.surviving("sample"), suppress(CalledOffError):
            if bound_addresses(self._host):
                found = probe(self._host, self._service.stopping.is_set, readings=True)
                placed = read_topology(self._host, found.topology).chips
                chips = [(chip, found.readings[str(chip.id)]) for chip in placed if str(chip.id) in found.readings]
        self._chips = chips
        for chip, read in chips:
            trouble = f"chip {chip.location} of tray {chip.tray}: {'; '.join(dict.fromkeys(read['errors']))}"
            self._service.warn(f"chip {chip.id}", trouble if read["errors"] else "")

    def scrape(self) -> bytes:
        page, identity, chips = Page(), self._identity(), self._chips
        page.add(_SAMPLED, identity, bool(chips))
        for chip, read in chips:
            for name, value, labels in read["readings"]:
                in_units = value / 1000 if name == "millivolts" else value
                if sensors.is_possible(_FAMILIES[name], in_units):
                    page.add(_FAMILIES[name], chip_identity(identity, chip), in_units, **labels)
        return page.text()
