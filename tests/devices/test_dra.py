"""The DRA driver, called as the kubelet calls it."""

import json
import socket
import urllib.error
import urllib.request
from contextlib import suppress

import grpc
import pytest
import yaml
from ansible_collections.ttfleet.tenstorrent.apps import _grpc
from ansible_collections.ttfleet.tenstorrent.apps.dra import _slices
from ansible_collections.ttfleet.tenstorrent.apps.dra._offer import Offer
from ansible_collections.ttfleet.tenstorrent.plugins.module_utils._fabric.sysfs import read_topology
from ansible_collections.ttfleet.tenstorrent.plugins.module_utils._host.symptoms import Symptom
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._topology import wire
from support import chips
from support.lab import eventually
from support.prometheus import free_address

A, B, C = "0000:01:00.0", "0000:02:00.0", "0000:03:00.0"
API, DRIVER = "/apis/resource.k8s.io/v1", "tenstorrent.com"
HEALTHY, UNHEALTHY = 1, 2
KIND = "k8s.tenstorrent.com/tenstorrent"


class Kubelet:
    def __init__(self, node):
        self.node, self.api, self.run = node, node.cluster.api, None
        self.checkpoint = node.files / f"plugins/{DRIVER}/ttfleet-checkpoint.json"
        self.address = f"unix:{node.files}/plugins_registry/{DRIVER}-reg.sock"

    def start(self, *args):
        self.launch(*args).register()
        return self

    def register(self, error=""):
        self.endpoint()
        method = "pluginregistration.Registration.NotifyRegistrationStatus"
        _grpc.call(self.address, method, seconds=30, plugin_registered=not error, error=error)

    def launch(self, *args):
        """The plugin alone, which the kubelet has yet to notice."""
        if self.run:
            self.run.kill()
        files = self.node.files
        self.run = self.node.start(
            "dra-plugin",
            f"--kubelet-dir={files}",
            f"--cdi-root={files}/cdi",
            *args,
            simulated_umd="--reset-on-release" in args,
        )
        return self

    def endpoint(self):
        def registered():
            with suppress(grpc.RpcError):
                return _grpc.call(self.address, "pluginregistration.Registration.GetInfo", seconds=5)

        return eventually(registered, "the plugin").endpoint

    def call(self, verb, claim, version="v1"):
        method = f"k8s.io.kubelet.pkg.apis.dra.{version}.DRAPlugin.Node{verb}Resources"
        return _grpc.call(f"unix:{self.endpoint()}", method, seconds=30, claims=[claim]).claims[claim["uid"]]

    def health(self, version):
        """Each message of the health stream: every device's verdict and its words, by name."""
        method = wire.pool().FindMethodByName(f"{version}.DRAResourceHealth.NodeWatchResources")
        answered = wire.message(method.output_type.full_name)
        with grpc.insecure_channel(f"unix:{self.endpoint()}") as channel:
            watch = channel.unary_stream(f"/{version}.DRAResourceHealth/{method.name}", None, answered.FromString)
            for message in watch(b"", timeout=60):
                yield {one.device.device_name: (one.health, one.message) for one in message.devices}

    def slices(self):
        return list(self.api.items(f"{API}/resourceslices", fieldSelector=f"spec.nodeName={self.node.name}"))

    def offers(self, expected):
        """Waits until these are the addresses, by name, of the devices that a claim can get."""

        def devices():
            found = {one["name"]: one for stored in self.slices() for one in stored["spec"].get("devices") or ()}
            fit = {name: one for name, one in found.items() if "taints" not in one}
            return {name: one["attributes"]["pciAddress"]["string"] for name, one in fit.items()} == expected and found

        return eventually(devices, f"the devices {expected}", 40)

    def claim(self, *devices, request="chip", **allocation):
        path = f"{API}/namespaces/default/resourceclaims"
        (name, _, option), wanted = request.partition("/"), {"deviceClassName": DRIVER}
        asked = {"firstAvailable": [{"name": option, **wanted}]} if option else {"exactly": wanted}
        spec = {"devices": {"requests": [{"name": name, **asked}]}}
        metadata = self.api.call("POST", path, {"metadata": {"generateName": "claim-"}, "spec": spec})["metadata"]
        results = [{"request": request, "driver": DRIVER, "pool": self.node.name, "device": one} for one in devices]
        if results:
            status = {"allocation": {"devices": {"results": results, **allocation}}}
            self.api.call("PATCH", f"{path}/{metadata['name']}/status", {"status": status})
        return {key: metadata[key] for key in ("namespace", "name", "uid")}

    def spec(self, claim):
        return self.node.files / f"cdi/{KIND.replace('/', '-')}_{claim['uid']}.yaml"

    def paths(self, claim):
        with suppress(FileNotFoundError):
            devices = yaml.safe_load(self.spec(claim).read_text())["devices"]
            return [one["containerEdits"]["deviceNodes"][0]["path"] for one in devices]
        return []


def test_devices_come_from_sysfs_alone_and_one_with_no_heartbeat_is_tainted(make_node):
    node = make_node([B, A], "n300")
    (behind := node.root / "sys/devices/pci0000:40/0000:40:01.1").mkdir(parents=True)
    (link := node.root / f"sys/bus/pci/devices/{B}").rename(behind / B)
    link.symlink_to(f"../../../devices/pci0000:40/0000:40:01.1/{B}")
    kubelet = Kubelet(node).start()
    device = kubelet.offers({"tt-0": A, "tt-1": B})["tt-1"]
    assert {name: next(iter(value.values())) for name, value in device["attributes"].items()} == {
        "vendor": "tenstorrent",
        "chipArch": "wormhole_b0",
        "chipID": 1,
        "trayID": 2,
        "asicLocation": 0,
        "boardType": 4,
        "boardName": "n300",
        "uniqueID": str(1 << 63 | 2),
        "chipCount": 2,
        "pciAddress": B,
        "remoteChipIDs": "3",
        "resource.kubernetes.io/pciBusID": B,
        "resource.kubernetes.io/pcieRoot": "pci0000:40",
    }
    assert device["capacity"] == {"memory": {"value": "24Gi"}}

    streams = [kubelet.health(version) for version in ("v1", "v1alpha1")]
    assert [next(stream) for stream in streams] == [dict.fromkeys(("tt-0", "tt-1"), (HEALTHY, ""))] * 2

    (node.folder(A) / "tt_heartbeat").write_text("5")
    (taint,) = kubelet.offers({"tt-1": B})["tt-0"]["taints"]
    assert (taint["key"], taint["value"], taint["effect"]) == (f"{DRIVER}/unhealthy", "HeartbeatStopped", "NoSchedule")
    for stream in streams:
        assert A in next(told["tt-0"][1] for told in stream if told["tt-0"][0] == UNHEALTHY)
        stream.close()
    assert "has no heartbeat" in kubelet.call("Prepare", kubelet.claim("tt-0")).error
    (node.folder(A) / "tt_heartbeat").unlink()
    kubelet.offers({"tt-0": A, "tt-1": B})

    (node.folder(A) / "tt_fw_bundle_ver").write_text("255.255.255.255")  # with a driver that shows no heartbeat
    kubelet.offers({"tt-1": B})


def test_a_claim_follows_its_chip_through_renumbering_restarts_and_the_loss_of_another(make_node):
    node = make_node([A, B, C])
    kubelet = Kubelet(node).start()
    claim, doomed = kubelet.claim("tt-1"), kubelet.claim("tt-0")
    (device,) = (answer := kubelet.call("Prepare", claim)).devices
    assert list(device.cdi_device_ids) == [f"{KIND}=common", f"{KIND}={claim['uid']}-tt-1"]
    assert (kubelet.call("Prepare", doomed).error, kubelet.paths(claim)) == ("", ["/dev/tenstorrent/1"])

    kubelet.run.kill()
    node.unplug(A)
    node.renumber(B, 0)
    node.renumber(C, 1)
    kubelet.spec(claim).unlink()  # as a reboot does
    kubelet.api.call("DELETE", f"{API}/namespaces/default/resourceclaims/{claim['name']}")
    kubelet.start().offers({"tt-1": B, "tt-2": C})
    assert (kubelet.paths(claim), kubelet.paths(doomed)) == (["/dev/tenstorrent/0"], [])
    assert kubelet.call("Prepare", claim, "v1beta1") == answer

    kubelet.run.kill()
    kubelet.checkpoint.write_text("{")
    kubelet.start().endpoint()
    node.renumber(B, 5)
    eventually(lambda: kubelet.paths(claim) == ["/dev/tenstorrent/5"], "the spec to follow")
    assert [kubelet.call("Unprepare", claim).error for _ in range(2)] == ["", ""]
    assert (kubelet.paths(claim), json.loads(kubelet.checkpoint.read_text())["claims"]) == ([], {})
    assert json.loads(kubelet.checkpoint.read_text())["addresses"] == {"tt-1": B, "tt-2": C}


def test_a_claim_that_cannot_be_met_says_why_and_the_fabric_gives_the_ids(make_node):
    node = make_node([A, B])
    (node.files / "d.yaml").write_text(chips.descriptor([B, A]))
    node.start("fabric-agent", f"--listen=unix:{node.files}/s", f"--descriptor={node.files}/d.yaml")
    kubelet = Kubelet(node).start(f"--fabric-agent=unix:{node.files}/s")
    assert kubelet.offers({"tt-0": B, "tt-1": A})["tt-1"]["attributes"]["uniqueID"] == {"string": "101"}

    opaque = [{"source": "FromClaim", "opaque": {"driver": DRIVER, "parameters": {}}}]
    for claim, words in (
        (kubelet.claim(), "is not allocated"),
        (kubelet.claim("tt-9"), "has no device tt-9"),
        (kubelet.claim("tt-0", config=opaque), "no opaque configuration"),
        ({**kubelet.claim("tt-0"), "uid": "other"}, "deleted or replaced"),
        ({**kubelet.claim("tt-0"), "uid": "../x"}, "malformed"),
    ):
        assert words in kubelet.call("Prepare", claim).error


def test_a_request_with_alternatives_is_answered_under_its_own_name(make_node):
    kubelet = Kubelet(make_node([A])).start()
    claim = kubelet.claim("tt-0", request="accel/n300")
    assert [list(kubelet.call("Prepare", claim).devices[0].request_names) for _ in range(2)] == [["accel"]] * 2


def test_with_no_kubelet_in_its_folder_it_offers_nothing_and_says_why(make_node):
    node, probes = make_node([A]), free_address()

    def readiness():
        try:
            return urllib.request.urlopen(f"http://{probes}/readyz", timeout=30).read().decode()
        except urllib.error.HTTPError as error:
            return f"{error.code} {error.read().decode()}"

    def offered():
        return [device["name"] for one in kubelet.slices() for device in one["spec"].get("devices") or ()]

    kubelet = Kubelet(node).start()
    kubelet.offers({"tt-0": A})
    folders = (f"--plugins-dir={node.files}/a", f"--registrar-dir={node.files}/b")
    kubelet.address = f"unix:{node.files}/b/{DRIVER}-reg.sock"
    assert kubelet.launch(f"--health-probe-bind-address={probes}", *folders).endpoint().startswith(f"{node.files}/a/")
    assert readiness().startswith(f"503 no kubelet has noticed the plugin in {node.files}/b")
    eventually(lambda: not offered(), "the devices to be withdrawn")
    assert "kubeletPlugin.kubeletDir" in kubelet.run.output

    kubelet.register(error="no version in common")
    assert readiness() == "503 the kubelet refuses the plugin: no version in common\n"
    assert not offered()
    kubelet.register()
    kubelet.offers({"tt-0": A})
    assert readiness() == "ok\n"


def test_it_waits_for_the_vendors_driver_and_then_keeps_its_names_and_claims(make_node):
    node = make_node([A, B, C])
    kubelet = Kubelet(node)
    running, pending = kubelet.claim("tt-0"), kubelet.claim("tt-2")
    edits = {"env": ["DRA_ADMIN_ACCESS=false"], "deviceNodes": [{"path": "/dev/tenstorrent/2", "type": "c"}]}
    kubelet.spec(running).parent.mkdir()
    kubelet.spec(running).write_text(
        yaml.safe_dump({"devices": [{"name": f"{running['uid']}-tt-0", "containerEdits": edits}]})
    )
    pool = {"name": node.name, "generation": 4, "resourceSliceCount": 1}
    devices = [{"name": "tt-2", "attributes": {"pciAddress": {"string": A}}}]
    spec = {"driver": DRIVER, "nodeName": node.name, "pool": pool, "devices": devices}
    kubelet.api.call("POST", f"{API}/resourceslices", {"metadata": {"name": f"{node.name}-theirs"}, "spec": spec})

    (node.files / "plugins_registry").mkdir()
    with socket.create_server(str(node.files / f"plugins_registry/{DRIVER}-pod-reg.sock"), family=socket.AF_UNIX):
        kubelet.launch()
        eventually(lambda: "another DRA driver listens" in kubelet.run.output, "it to stand down")
        assert not kubelet.checkpoint.exists()
    kubelet.register()
    kubelet.offers({"tt-0": C, "tt-1": B, "tt-2": A})
    assert [one["spec"]["pool"]["generation"] for one in kubelet.slices()] == [5]
    assert (kubelet.call("Prepare", pending).error, kubelet.paths(pending)) == ("", ["/dev/tenstorrent/0"])
    node.renumber(C, 6)
    eventually(lambda: kubelet.paths(running) == ["/dev/tenstorrent/6"], "the vendor's spec to follow")
    assert kubelet.call("Prepare", running).devices[0].request_names == ["chip"]


@pytest.mark.parametrize("version", ["v1", "v1beta2", "v1beta1"])
def test_each_version_of_the_api_takes_a_galaxy_and_is_not_written_again(make_node, monkeypatch, version):
    monkeypatch.setattr(_slices, "_VERSIONS", (version,))
    node = make_node(chips.GALAXY, "galaxy")
    bundles = {f"tt-{bundle[0].id}": bundle for bundle in read_topology(node.host).bundles()}
    offer = Offer(bundles, {"tt-0": Symptom(chips.GALAXY[0], "ChipHung", "")})
    assert [_slices.Slices(node.cluster.api, node.name).publish(offer) for _ in range(2)] == [True, False]
    assert len(Kubelet(node).offers({f"tt-{number}": chips.GALAXY[number] for number in range(1, 32)})) == 32


def test_a_sick_device_is_withdrawn_where_the_cluster_has_no_taints(make_rig, tmp_path):
    rig, sysfs = make_rig(nodes=1, instant=True), chips.Sysfs(tmp_path / "root", [A, B])
    bundles = {f"tt-{bundle[0].id}": bundle for bundle in read_topology(sysfs.host).bundles()}
    _slices.Slices(rig.api, "tt-0001").publish(Offer(bundles, {"tt-0": Symptom(A, "ChipHung", "")}))
    (stored,) = rig.api.items(f"{API}/resourceslices")
    assert [device["name"] for device in stored["spec"]["devices"]] == ["tt-1"]
    rig.api.call("DELETE", f"{API}/resourceslices")


def test_a_released_device_is_reset_once_no_chip_that_may_be_cabled_to_it_is_in_use(make_node):
    node = make_node([A, B])
    kubelet = Kubelet(node).start("--reset-on-release")
    first, second, pids = kubelet.claim("tt-0"), kubelet.claim("tt-1"), node.root / "proc/driver/tenstorrent/1/pids"
    assert [kubelet.call("Prepare", claim).error for claim in (first, second)] == ["", ""]
    assert (kubelet.call("Unprepare", first).error, node.resets) == ("", [])
    pids.write_text("4242\n")
    assert (kubelet.call("Unprepare", second).error, node.resets) == ("", [])

    kubelet.run.kill()
    pids.write_text("")
    assert (kubelet.start("--reset-on-release").call("Prepare", first).error, node.resets) == ("", ["0,1"])
    assert (kubelet.call("Unprepare", first).error, node.resets) == ("", ["0,1"] * 2)


def test_a_sick_device_is_left_to_a_repair_and_one_whose_reset_fails_gets_no_claim(make_node):
    node = make_node([A])
    kubelet = Kubelet(node).start("--reset-on-release")
    claim, firmware = kubelet.claim("tt-0"), node.folder(A) / "tt_fw_bundle_ver"
    assert kubelet.call("Prepare", claim).error == ""
    firmware.unlink()
    assert kubelet.offers({})["tt-0"]["taints"][0]["value"] == "ChipSilent"
    assert (kubelet.call("Unprepare", claim).error, node.resets) == ("", [])

    (node.files / "reset-fails").touch()
    firmware.write_text("19.6.0.0")
    eventually(lambda: "could not be reset" in kubelet.run.output, "the reset to fail")
    assert ("could not be reset" in kubelet.call("Prepare", claim).error, node.resets) == (True, ["0"])


def test_a_device_that_is_known_to_have_no_cable_is_reset_alone(make_node):
    node = make_node([A, B, C])
    (node.files / "d.yaml").write_text(chips.descriptor([A, B, C], links=[(1, 0, 2, 0)]))
    node.start("fabric-agent", f"--listen=unix:{node.files}/s", f"--descriptor={node.files}/d.yaml")
    kubelet = Kubelet(node).start(f"--fabric-agent=unix:{node.files}/s", "--reset-on-release")
    claims = [kubelet.claim(f"tt-{number}") for number in range(3)]
    assert [kubelet.call(verb, claim).error for verb in ("Prepare", "Unprepare") for claim in claims] == [""] * 6
    assert node.resets == ["0", "1,2"]
