"""The fabric agent and the collector, which open devices. Their chips are simulated behind the real tt_umd."""

from contextlib import suppress
from pathlib import Path
from urllib.request import urlopen

import grpc
import pytest
from ansible_collections.ttfleet.tenstorrent.apps import _grpc
from ansible_collections.ttfleet.tenstorrent.plugins.module_utils._host.holders import PROBE
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.marks.cordon import RECEIPT
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._topology import wire
from support import chips
from support.lab import eventually
from support.prometheus import free_address, promtool

A, B = "0000:01:00.0", "0000:41:00.0"
SERVICE = "fabricmanager.agent.AgentService"
OK, FALLBACK, IN_PROGRESS = 1, 2, 3
UMD, SYSFS = 1, 2


@pytest.fixture
def node(make_node):
    made = make_node([A, B], "n300")
    text = chips.descriptor([A, B], board="n300", links=[(0, 8, 2, 0), (1, 8, 3, 0)], exits=[(0, 6, 2**63 + 5, 7)])
    (made.files / "descriptor.yaml").write_text(text)
    return made


def start(node, *args, simulated_umd=True):
    flags = (f"--listen=unix:{node.files}/s", f"--remember={node.files}/last.yaml")
    return node.start("fabric-agent", *flags, *args, simulated_umd=simulated_umd)


def call(node, method, **fields):
    with suppress(grpc.RpcError):
        return _grpc.call(f"unix:{node.files}/s", f"{SERVICE}.{method}", seconds=60, **fields)


def topology(node, method):
    def found():
        answer = call(node, "GetTopology")
        return answer and answer.physical_topology.discovery_method == method and answer.physical_topology

    return eventually(found, "the topology", 60)


def test_live_discovery_is_served_watched_and_remembered(node):
    agent = start(node)
    found = topology(node, UMD)
    assert [(one.chip_id, one.board_type, one.tray_id, one.asic_location, one.is_mmio_capable) for one in found.asics] == [
        (0, 4, 1, 0, True), (1, 4, 65, 0, True), (2, 4, 1, 1, False), (3, 4, 65, 1, False),
    ]  # fmt: skip
    assert (len(found.local_connections), found.exit_nodes[0].remote_asic_id) == (2, 2**63 + 5)
    assert (call(node, "Ping", message="hello").message, call(node, "RediscoverTopology").status) == ("hello", OK)
    assert [call(node, "RetrainLinks", links=links).status for links in ([], [{"channel": 1}])] == [5, 4]

    node.write("sys/module/tenstorrent/refcnt", 1)
    with grpc.insecure_channel(f"unix:{node.files}/s") as channel:
        parse = wire.message("fabricmanager.agent.WatchTopologyResponse").FromString
        watches = [channel.unary_stream(f"/{SERVICE}/WatchTopology", None, parse)(b"", timeout=60) for _ in range(8)]
        before = [next(watch) for watch in watches][-1]
        with pytest.raises(grpc.RpcError, match="too many watches"):
            next(channel.unary_stream(f"/{SERVICE}/WatchTopology")(b""))
        node.renumber(A, 7)
        after = next(one for one in watches[0] if one.physical_topology.asics[0].device_node_id == 7)
        assert after.version > before.version
        agent.process.terminate()
        with pytest.raises(grpc.RpcError, match="UNAVAILABLE"):
            list(watches[0])
    agent.wait()

    opened = node.openings
    start(node)
    assert len(topology(node, UMD).local_connections) == 2
    assert (call(node, "RediscoverTopology").message, node.openings) == ("the devices are in use", opened)


def test_it_gives_way_to_a_flash_a_workload_and_a_cordon(node):
    def discovery(number):
        return Path(f"/proc/{eventually(lambda: node.openings[number:], 'a discovery', 30)[0]}")

    (node.files / "hang").touch()
    start(node)
    first = discovery(0)
    assert (node.host.busy, call(node, "RediscoverTopology").status) == (False, IN_PROGRESS)
    assert (first / "comm").read_text().strip() == PROBE
    with node.host.device_lock(0):  # as for an upgrade with no drain
        assert not first.exists()
        topology(node, SYSFS)
        assert (call(node, "RediscoverTopology").status, len(node.openings)) == (FALLBACK, 1)

    second = discovery(1)
    node.write("sys/module/tenstorrent/refcnt", 1)
    eventually(lambda: not second.exists(), "it to give way to the workload", 20)
    node.write("sys/module/tenstorrent/refcnt", 0)

    third = discovery(2)
    node.annotate(RECEIPT, "{}")
    eventually(lambda: not third.exists(), "it to give way to the cordon", 20)
    (node.files / "hang").unlink()
    eventually(lambda: call(node, "RediscoverTopology").message == "the host is being upgraded", "it to stay off", 20)
    node.annotate(RECEIPT, None)
    topology(node, UMD)


def test_a_cordoned_node_is_looked_at_only_when_its_links_are_to_be_checked(node):
    def fabric():
        return node.report["spec"].get("fabric", {})

    start(node)
    eventually(lambda: fabric().get("exits"), "the first discovery", 30)
    node.annotate(RECEIPT, "{}")
    (node.files / "descriptor.yaml").write_text(
        chips.descriptor([A, B], board="n300", links=[(0, 8, 2, 0), (1, 8, 3, 0)])
    )
    assert call(node, "RediscoverTopology").message == "the host is being upgraded"

    node.annotate("ttfleet.io/check-links", "now")
    eventually(lambda: fabric()["answers"] == "now", "the answer", 30)
    assert (len(fabric()["links"]), fabric()["exits"]) == (2, [])


def test_a_malformed_descriptor_and_a_umd_that_finds_nothing_leave_sysfs(node):
    (staged := node.files / f"{node.name}.yaml").write_text("arch: [")
    start(node, f"--descriptor={node.files}", simulated_umd=False)
    assert [one.device_node_path for one in topology(node, SYSFS).asics] == ["/dev/tenstorrent/0", "/dev/tenstorrent/1"]
    problems = eventually(lambda: node.report["spec"].get("fabric"), "the report")["problems"]
    assert (problems[0].startswith(f"{staged}:"), problems[1]) == (True, "UMD finds no chip")
    staged.write_text((node.files / "descriptor.yaml").read_text())
    assert len(topology(node, UMD).asics) == 4


def test_both_exporters_pass_promtool_and_only_the_collector_opens_a_device(node):
    def page(address, awaited):
        with suppress(OSError), urlopen(f"http://{address}/metrics") as answer:
            return awaited in (text := answer.read().decode()) and text

    (node.files / "plan.textproto").write_text(chips.factory([node.name]))
    plain, deep = free_address(), free_address()
    node.start("telemetry", f"--bind-address={plain}", f"--factory={node.files}", simulated_umd=True)
    text = eventually(lambda: page(plain, "tt_tdp_w"), "the exporter")
    promtool("check", "metrics", stdin=text)
    assert f'tt_chip_count{{aisle="B",hall="H1",hostname="{node.name}",rack="3",shelf_u="1"}} 2.0' in text
    assert not node.openings

    collector = node.start("telemetry", f"--bind-address={deep}", "--open-devices", simulated_umd=True)
    text = eventually(lambda: page(deep, "tt_dram_trained"), "the collector").replace(f'hostname="{node.name}",', "")
    promtool("check", "metrics", stdin=text)
    assert 'tt_ethernet_link_up{channel="8",chip="0",tray="65"} 1.0' in text
    assert 'tt_dram_trained{chip="0",module="1",tray="1"} 0.0' in text
    assert [line for line in text.splitlines() if line.startswith(("tt_vcore_v", "tt_dram_speed"))] == [
        f'tt_vcore_v{{chip="1",tray="{tray}",unit="V"}} 0.8' for tray in (1, 65)
    ]
    eventually(lambda: "chip 0 of tray 65: the chip has gone" in collector.output, "the chip's error")
