"""The chart's controller and its real node image, with a kubelet on the guest's real kernel."""

import fcntl

import pytest
from ansible_collections.ttfleet.tenstorrent.apps.lab._layout import GUEST
from support import images
from support.builders import manifest
from support.guest_node import GuestCluster, GuestRelease
from support.kubelets import wait_for
from support.vm import CARDS

pytestmark = pytest.mark.slow  # the shortest takes over ten minutes, under emulation


@pytest.fixture
def _alone():
    """Two clusters at once would each wait for the other's cgroups to go."""
    with open(__file__) as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


@pytest.fixture
def cluster(image, tmp_path, _alone):
    images.build()
    images.unpack_containerd()
    started = GuestCluster(tmp_path, image)
    yield started
    print(GuestRelease(started).describe())
    started.close()


def test_a_driver_is_swapped_under_a_workload(cluster):
    guest, release = cluster.guest, GuestRelease(cluster)
    guest.install_by_hand("2.7.0")
    cluster.join()
    release.install()
    first = release.start_workload()

    release.converge(manifest("driver", version="2.8.0"), "Done/Ready")

    assert (guest.driver, guest.boots_from, cluster.cordons()[0]) == ("2.8.0", "ttfleet", {GUEST: 1})
    assert release.workload() != first
    wait_for(lambda: release.reported_driver(GUEST).get("loaded") == "2.8.0", "the agent's report")


def test_a_first_install_and_a_failed_load_that_is_rolled_back(cluster):
    guest, release = cluster.guest, GuestRelease(cluster)
    cluster.join()
    release.install()

    release.converge(manifest("driver", version="2.7.0"), "Done/Ready")
    assert guest.sh("stat -c %a /dev/tenstorrent/*").split() == ["666", "666"]

    release.converge(manifest("driver", version="2.9.0"), "Failed/RolledBack")
    assert "Input/output error" in cluster.entry("driver", GUEST)["message"]
    assert guest.driver == "2.7.0"
    release.converge(manifest("driver", version="2.7.0"), "Done/Ready")


def test_a_flash_and_a_reboot(cluster):
    guest, release = cluster.guest, GuestRelease(cluster)
    guest.install_by_hand("2.7.0")
    cluster.join()
    release.install()
    boot = guest.sh("cat /proc/sys/kernel/random/boot_id")
    guest.hardware.set_fault("needs-reboot", "")
    release.converge(manifest("firmware", upgrade={"allowReboot": True}), "Done/FlashSucceeded")
    assert guest.sh("cat /proc/sys/kernel/random/boot_id") != boot
    assert (guest.driver, guest.firmware, cluster.is_cordoned(GUEST)) == ("2.7.0", ["19.8.0.0"] * 2, False)


def test_a_take_over_from_dkms_and_the_device_services(cluster):
    guest, release = cluster.guest, GuestRelease(cluster)
    guest.sh("dpkg -i /opt/repository/tenstorrent-dkms*.deb")
    cluster.join()
    release.install("tt-telemetry", "tt-dra-driver")

    def published():
        slices = cluster.api.items("/apis/resource.k8s.io/v1/resourceslices")
        return sorted(one["attributes"]["pciAddress"]["string"] for part in slices for one in part["spec"]["devices"])

    wait_for(lambda: published() == list(CARDS), "the cards in a ResourceSlice")
    wait_for(lambda: release.exported("tt_asic_temperature_celsius") == [41, 41], "the cards' temperatures")
    release.converge(manifest("driver", version="2.7.0"), "HostManaged/HostManagedKMD")

    release.converge(manifest("driver", version="2.7.0", takeOver=True), "Done/Ready")

    assert (guest.driver, guest.boots_from, guest.sh("dkms status")) == ("2.7.0", "ttfleet", "")
    release.start_claimant(CARDS[1])
    assert release.claimant()[1] == ["/dev/tenstorrent/1 1"]
    guest.hardware.set_fault("chip-hung", "")
    wait_for(lambda: release.exported("tt_asic_temperature_celsius") == [41], "the hung chip's series to end")
