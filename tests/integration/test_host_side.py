"""Bring-up, take-over, signing and reboots, within a rollout."""

import base64

import pytest
from support.builders import manifest
from support.lab import NEW, NEW_DRIVER, OLD

GO_ON = {"haltOnFailure": False, "maxParallel": 4}


def test_bringup_and_clean(make_rig):
    rig = make_rig(cluster=False, bare_hosts=2)
    rig.playbook("clean")
    assert rig.versions("bare-0001") == (None,)
    for fault in ("no-headers", "no-compiler", "late-attributes=2"):
        rig.fault("bare-0001", fault)
    rig.lab.machine("bare-0002").write("/etc/os-release", "ID=talos")
    policies = manifest("driver", upgrade=GO_ON), manifest("firmware", upgrade=GO_ON)
    files = rig.host_files()
    rig.playbook("bringup", *policies, args=["--check", "--limit", "bare-0001"])
    assert rig.host_files() == files

    run = rig.playbook("bringup", *policies, ok=False)

    assert rig.versions("bare-0001") == NEW
    assert "Talos" in run.row("bare-0002")
    assert not rig.happened("bare-0002", "python3", "make")
    assert rig.playbook("bringup", *policies, args=["--limit", "bare-0001"]).changed == 0


def test_proxy_settings_reach_the_hosts_and_their_password_reaches_no_log(make_rig):
    rig = make_rig(cluster=False, bare_hosts=1)
    rig.fault("bare-0001", "no-headers")
    prefix, seen = rig.lab.bin / "on-host", rig.folder / "seen"
    prefix.write_text(prefix.read_text().replace("\n", f'\necho "$2 $https_proxy $PIP_CERT" >>{seen}\n', 1))
    settings = {"https_proxy": "http://me:hunter2@proxy.invalid:3128", "PIP_CERT": "/etc/ca.pem"}
    (rig.lab.folder / "group_vars").mkdir()
    rig.write("lab/group_vars/all.yml", {"ttfleet_download_env": settings})

    run = rig.playbook("bringup", manifest("driver"), args=["-vvv"])

    for command in ("apt-get", "/opt/ttfleet/tt-smi-6.8.0/bin/python"):
        assert f"{command} {settings['https_proxy']} /etc/ca.pem" in seen.read_text()
    assert "hunter2" not in run.output


def test_take_over_within_one_drain(make_rig):
    rig = make_rig(nodes=2)
    for node in ("tt-0001", "tt-0002"):
        rig.fault(node, "dkms")
        rig.add_pod(f"on-{node}", node, opens=True)
    rig.playbook("migrate_dkms", args=["--limit", "tt-0002"], migrate_dkms_version="2.8.0", ok=False)

    rig.playbook("migrate_dkms", args=["--limit", "tt-0002"])
    rig.rollout(manifest("driver", takeOver=True), manifest("firmware"), args=["--limit", "tt-0001"])

    assert (rig.versions("tt-0001"), rig.versions("tt-0002")) == (NEW, OLD)
    assert (rig.cordons()[0], list(rig.pods())) == ({"tt-0001": 1}, ["on-tt-0002"])
    assert not [*rig.lab.folder.glob("hosts/*/var/lib/dkms/*"), *rig.lab.folder.glob("hosts/*/usr/src/tenstorrent-*")]
    assert rig.node("tt-0001")["metadata"]["labels"]["driver.tenstorrent.com/install-mode"] == "container"


@pytest.mark.parametrize("on_host", [False, True], ids=["on the control node", "on the host"])
def test_a_new_certificate_makes_a_driver_due_with_no_drain(make_rig, on_host):
    rig, policy = make_rig(cluster=False, bare_hosts=1), manifest("driver", version="2.7.0")
    folder = rig.lab.machine("bare-0001").root if on_host else rig.folder
    paths = {f"ttfleet_signing_{part}": f"{'' if on_host else folder}/mok.{part}" for part in ("key", "cert")}
    (folder / "mok.key").write_text("key")
    for certificate in ("first", "second"):
        (folder / "mok.cert").write_text(certificate)
        rig.rollout(policy, ttfleet_signing_on_host=on_host, **paths)
    (module,) = rig.lab.folder.glob("hosts/*/lib/modules/*/ttfleet/tenstorrent.ko")
    assert (b"second".hex() in module.read_text(), rig.happened("bare-0001", "rmmod")) == (True, [])


def test_a_key_from_a_secret_signs_the_module_and_is_left_nowhere(make_rig):
    rig = make_rig(nodes=1)
    machine = rig.lab.machine("tt-0001")
    machine.write("/sys/module/module/parameters/sig_enforce", "Y")
    machine.write("/sys/firmware/efi/mok", "certificate")
    policy = manifest("driver", signing={"secretRef": {"name": "mok", "namespace": "default"}})
    assert "spec.signing.secretRef: Secret default/mok must exist" in rig.rollout(policy, ok=False).output
    rig.kubectl(
        "create", "secret", "generic", "mok", "--from-literal=tls.key=hunter2", "--from-literal=tls.crt=certificate"
    )

    run = rig.rollout(policy, args=["-vvv"])

    assert rig.versions("tt-0001") == NEW_DRIVER
    assert not any(text in run.output for text in ("hunter2", base64.b64encode(b"hunter2").decode()))
    assert not any(b"hunter2" in path.read_bytes() for path in rig.host_files())


def test_a_reboot_needs_leave_a_full_drain_and_a_new_boot_id(make_rig):
    rig = make_rig(nodes=2)
    for node in ("tt-0001", "tt-0002"):
        rig.fault(node, "needs-reboot")
    rig.fault("tt-0002", "reboot-ignored")
    rig.add_pod("web", "tt-0001", device=False)

    run = rig.rollout(manifest("firmware", upgrade=GO_ON), ok=False)

    assert "a reboot may start the new firmware" in run.row("tt-0001")
    assert (list(rig.pods()), rig.is_cordoned("tt-0001")) == (["web"], False)

    run = rig.rollout(manifest("firmware", upgrade={**GO_ON, "allowReboot": True}), ok=False, ttfleet_reboot_timeout=3)

    assert (rig.versions("tt-0001")[1], rig.pods(), rig.is_cordoned("tt-0001")) == ("19.8.0.0", {}, False)
    assert "RebootFailed the host did not reboot" in run.row("tt-0002")
    for node in ("tt-0001", "tt-0002"):
        assert len(rig.happened(node, "write-begins")) == 2
        assert [event["args"][0] for event in rig.happened(node, "systemctl")].count("reboot") == 1


def test_a_damaged_node_is_labelled_never_rebooted_and_written_again_first(make_rig):
    rig = make_rig(nodes=1)
    rig.fault("tt-0001", "flash-corrupts")
    firmware = manifest("firmware", upgrade={"allowReboot": True})

    rig.rollout(firmware, ok=False)

    assert (rig.node("tt-0001")["metadata"]["labels"]["ttfleet.io/do-not-reboot"], rig.is_cordoned("tt-0001")) == (
        "true",
        True,
    )
    assert not rig.happened("tt-0001", "reset")
    rig.fault("tt-0001", "flash-corrupts", clear=True)
    rig.rollout(manifest("driver"), firmware)
    assert [event["event"] for event in rig.happened("tt-0001", "rmmod", "reset")] == ["reset", "rmmod"]
    assert (rig.versions("tt-0001"), rig.is_cordoned("tt-0001")) == (NEW, False)
    assert "ttfleet.io/do-not-reboot" not in rig.node("tt-0001")["metadata"]["labels"]
