"""A rollout over real SSH, to an sshd on loopback."""

import pytest
import yaml
from support.builders import manifest
from support.lab import NEW, eventually
from support.sshd import cut_sessions, start_sshd


@pytest.mark.parametrize("playbook", ["lives", "is killed too"])
def test_a_flash_outlasts_its_connection(make_rig, playbook):
    rig = make_rig(nodes=1)
    server, connection = start_sshd(rig)
    (rig.folder / "ssh.yml").write_text(yaml.safe_dump(connection))
    rig.add_pod("job", "tt-0001", opens=True)
    rig.fault("tt-0001", "slow-flash=3")
    policies = manifest("driver"), manifest("firmware")
    run = rig.start_rollout(*policies, args=["-e", "@ssh.yml"])
    eventually(lambda: rig.happened("tt-0001", "write-begins") or run.process.poll() is not None, "the write")

    if playbook != "lives":
        run.kill()
    cut_sessions(server)

    if playbook == "lives":
        assert "rescued=1" in run.wait().output
    else:
        eventually(lambda: rig.versions("tt-0001") == NEW, "the write to finish by itself")
        rig.rollout(*policies, args=["-e", "@ssh.yml"])
    assert rig.versions("tt-0001") == NEW
    assert (len(rig.happened("tt-0001", "write-begins")), rig.is_cordoned("tt-0001")) == (2, False)
