import pytest
from ansible_collections.ttfleet.tenstorrent.plugins.module_utils._host.system import Host


@pytest.fixture
def rig(make_rig):
    return make_rig(cluster=False, bare_hosts=1)


@pytest.fixture
def machine(rig):
    return rig.lab.machine("bare-0001")


@pytest.fixture
def host(rig, machine):
    return Host(str(machine.root), [str(rig.lab.bin / "on-host"), machine.name])
