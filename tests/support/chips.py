"""Hosts with all that the driver puts in sysfs, and descriptors for them."""

import shutil

from ansible_collections.ttfleet.tenstorrent.plugins.module_utils._host.system import Host

GALAXY = [f"0000:{tray | chip:02x}:00.0" for tray in (0x00, 0x40, 0x80, 0xC0) for chip in range(1, 9)]
_CODES = {"n150": 0x18, "n300": 0x14, "galaxy": 0x35, "galaxy-cf": 0x202, "p100a": 0x43, "p150b": 0x41}
_COUNTERS = ("mst_rd_data_word_received", "mst_nonposted_wr_data_word_sent", "mst_posted_wr_data_word_sent",
             "slv_nonposted_wr_data_word_received", "slv_posted_wr_data_word_received", "slv_rd_data_word_sent")  # fmt: skip
_ATTRIBUTES = {
    "tt_aiclk": 1000,
    "tt_axiclk": 900,
    "tt_arcclk": 540,
    "tt_heartbeat": 7,
    "tt_eth_fw_ver": "6.14.0",
    "tt_fw_bundle_ver": "19.6.0.0",
    "tt_m3app_fw_ver": "5.12.0.0",
    "tt_m3bl_fw_ver": "129.2.0.0",
    "tt_arc_fw_ver": "2.34.0.0",
    "tt_ttflash_ver": "255.255.255.255",
    **{f"pcie_perf_counters/{name}{noc}": 65535 for name in _COUNTERS for noc in (0, 1)},
}
_HWMON = {
    "temp1_input": 45500,
    "temp1_max": 75000,
    "in0_input": 800,
    "in0_max": 950,
    "curr1_input": 20000,
    "curr1_max": 160000,
    "power1_input": 17000000,
    "power1_max": 85000000,
    "fan1_input": 0xFFFFFFFF,
}


class Sysfs:
    def __init__(self, root, addresses=(), board="n150", heartbeat=True):
        self.root, self._heartbeat = root, heartbeat
        (root / "sys/bus/pci/devices").mkdir(parents=True)
        self.host = Host(str(root))
        self.write("sys/module/tenstorrent/version", "2.8.0")
        for number, address in enumerate(addresses):
            self.plug(address, number, board)

    def write(self, name, value):
        self.host.write(f"/{name}", f"{value}\n".encode())

    def folder(self, address):
        (found,) = (self.root / f"sys/bus/pci/devices/{address}/tenstorrent").iterdir()
        return found

    def plug(self, address, number, board="n150"):
        pci, bus = f"sys/bus/pci/devices/{address}", int(address[5:7], 16)
        identity = {"vendor": "0x1e52", "device": "0xb140" if board[0] == "p" or board == "galaxy-cf" else "0x401e"}
        files = {**identity, "subsystem_device": hex(_CODES[board])}
        if number is not None:
            own = {
                **_ATTRIBUTES,
                "tt_serial": f"{_CODES[board] << 36 | bus:016X}",
                "tt_asic_id": f"{1 << 63 | bus:016X}",
            }
            own = {name: value for name, value in own.items() if self._heartbeat or name != "tt_heartbeat"}
            files |= {f"tenstorrent/tenstorrent!{number}/{name}": value for name, value in own.items()}
            files |= {f"hwmon/hwmon{bus}/{name}": value for name, value in _HWMON.items()}
            files |= {f"../../../../../proc/driver/tenstorrent/{number}/pids": ""}
        for name, value in files.items():
            path = self.host.path(f"/{pci}/{name}")
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(f"{value}\n")

    def unplug(self, address):
        shutil.rmtree(self.root / f"sys/bus/pci/devices/{address}")

    def renumber(self, address, number):
        self.folder(address).rename(self.folder(address).with_name(f"tenstorrent!{number}"))


def descriptor(addresses, *, first_id=100, board="n150", links=(), exits=()):
    """As UMD writes one, with the addresses unquoted. The chips' unique ids count up from `first_id`."""
    local = range(len(addresses))
    chips = range(len(addresses) * (2 if board == "n300" else 1))

    def pairs(rows, peer):
        return "[" + ", ".join(f"[{{chip: {a}, chan: {b}}}, {{{peer}: {c}, chan: {d}}}]" for a, b, c, d in rows) + "]"

    lines = [
        "arch:",
        *(f"  {chip}: wormhole_b0" for chip in chips),
        "chip_unique_ids:",
        *(f"  {chip}: {first_id + chip}" for chip in chips),
        f"ethernet_connections: {pairs(links, 'chip')}",
        f"ethernet_connections_to_remote_devices: {pairs(exits, 'remote_chip_id')}",
        "chips_with_mmio:",
        *(f"  - {chip}: {chip}" for chip in local),
        "harvesting:",
        *(f"  {chip}: {{noc_translation: true, harvest_mask: 0}}" for chip in chips),
        "boards:",
        *(
            f"  - [board_id: {_CODES[board] << 36 | first_id + one}, board_type: {board}, chips: {list(chips[one :: len(local)])}]"
            for one in local
        ),
        "chip_pci_bdfs:",
        *(f"  {chip}: {address}" for chip, address in enumerate(addresses)),
    ]
    return "\n".join(lines) + "\n"


def factory(hosts, cables=()):
    """A cable is two ends, each a host's place in `hosts`, a tray, a location and a channel."""
    lines = [
        f'hosts {{ hostname: "{host}" hall: "H1" aisle: "B" rack: 3 shelf_u: {shelf} motherboard: "X" }}'
        for shelf, host in enumerate(hosts, start=1)
    ]
    lines += ['board_types { board_locations { host_id: 0 tray_id: 1 board_type: "N150" } }', "eth_connections {"]
    for cable in cables:
        ends = (f"host_id: {a} tray_id: {b} asic_location: {c} chan_id: {d}" for a, b, c, d in cable)
        lines.append("  connection {{ endpoint_a {{ {} }} endpoint_b {{ {} }} }}".format(*ends))
    return "\n".join([*lines, "}", ""])
