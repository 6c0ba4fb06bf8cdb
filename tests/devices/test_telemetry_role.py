import subprocess
import sys

from support import chips


def test_the_role_installs_once_runs_and_goes_with_clean(make_rig):
    rig = make_rig(cluster=False, bare_hosts=1)
    root = rig.lab.machine("bare-0001").root
    (rig.folder / "plan.textproto").write_text(chips.factory(["elsewhere"]))
    plan = {"telemetry_factory_descriptor": str(rig.folder)}
    assert "none has the hostname bare-0001" in rig.playbook("telemetry", ok=False, **plan).output

    assert [rig.playbook("telemetry", telemetry_hostname="elsewhere", **plan).changed for _ in range(2)] == [1, 0]
    page = subprocess.check_output(
        [sys.executable, "-I", "-S", root / "opt/ttfleet/telemetry.pyz", "--once"], text=True
    )
    assert 'tt_chip_count{aisle="B",hall="H1",hostname="elsewhere",rack="3",shelf_u="1"} 2.0' in page

    rig.playbook("clean")
    assert not list(root.rglob("*telemetry*"))
