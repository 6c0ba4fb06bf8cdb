"""The driver on a real kernel, by playbook over SSH."""

import pytest
from support.builders import manifest


def driver(version, **spec):
    return manifest("driver", version=version, **spec)


def test_upgrade_downgrade_and_parameters(guest, control):
    guest.install_by_hand("2.7.0")

    # With no pipelining, as by default, ssh gives sudo a terminal. The process for the swap must outlive that.
    run = control.rollout(driver("2.8.0"), args=["-vvv"], ansible_pipelining=False, kmd_parameters={"power_policy": 0})

    assert run.output.count("modules/kmd_activate.py") == 1
    assert (guest.driver, guest.boots_from) == ("2.8.0", "ttfleet")
    assert guest.sh("cat /sys/module/tenstorrent/parameters/power_policy; stat -c %a /dev/tenstorrent/*").split() == [
        "0",
        "666",
        "666",
    ]

    control.rollout(driver("2.7.0"))

    assert guest.sh("cat /sys/module/tenstorrent/version /sys/module/tenstorrent/parameters/power_policy").split() == [
        "2.7.0",
        "0",
    ]


@pytest.mark.slow
def test_a_held_device_is_refused_and_its_holder_named(guest, control):
    guest.install_by_hand("2.7.0")
    pid = guest.hold_device()

    assert f"pid {pid} (sleep)" in control.rollout(driver("2.8.0"), ok=False).row("guest")
    assert (guest.driver, guest.sh(f"cat /proc/{pid}/comm")) == ("2.7.0", "sleep")

    control.rollout(driver("2.8.0", upgrade={"forceUnload": True}))
    assert guest.driver == "2.8.0"


@pytest.mark.parametrize(
    ("version", "cause"),
    [("2.9.0", "Input/output error"), pytest.param("2.9.1", "does not bind 0000:00:11.0", marks=pytest.mark.slow)],
)
def test_a_bad_release_is_rolled_back_for_the_next_boot_too(guest, control, version, cause):
    guest.install_by_hand("2.7.0")

    row = control.rollout(driver(version), ok=False).row("guest")

    assert "Failed RolledBack" in row
    assert cause in row
    assert "out of service" not in row
    assert guest.sh(
        "cat /sys/module/tenstorrent/version; modinfo -F version tenstorrent; ls /dev/tenstorrent"
    ).split() == ["2.7.0", "2.7.0", "0", "1"]


def test_a_module_that_the_kernel_would_reject_is_refused_before_the_unload(guest, control):
    guest.install_by_hand("2.7.0")
    guest.sh("echo 1 >/sys/module/module/parameters/sig_enforce")  # now nothing could bring 2.7.0 back

    assert "loads only signed modules, and there is no key" in control.rollout(driver("2.8.0"), ok=False).row("guest")

    request = "req -x509 -newkey rsa:2048 -nodes -subj /CN=test-key -keyout key.pem -out cert.pem"
    control.start("openssl", *request.split()).wait()
    run = control.rollout(driver("2.8.0"), ok=False, ttfleet_signing_key="key.pem", ttfleet_signing_cert="cert.pem")

    assert "The signing key is not enrolled: run `mokutil --import" in run.row("guest")
    assert guest.driver == "2.7.0"
    assert guest.sh(f"modinfo -F signer /var/cache/tt-kmd/{guest.kernel}/2.8.0/tenstorrent.ko") == "test-key"
    assert guest.run("grep -rl 'PRIVATE KEY' /run /tmp /var/lib/ttfleet /var/cache/tt-kmd /home /var/log").stdout == ""


@pytest.mark.slow
@pytest.mark.parametrize("by", ["the next run", "the kernel hook"])
def test_a_kernel_installed_later_boots_with_the_driver(guest, control, image, by):
    control.rollout(driver("2.8.0"))
    guest.add_newer_kernel()

    if by == "the next run":
        guest.hold_device()  # it disturbs nobody
        control.rollout(driver("2.8.0"))
    else:
        guest.sh(f"run-parts --regex ttfleet --arg {image.kernels[1]} /etc/kernel/postinst.d")
    guest.choose_kernel(image.kernels[1])
    guest.power_cycle()

    assert (guest.sh("uname -r"), guest.driver) == (image.kernels[1], "2.8.0")
    assert control.rollout(driver("2.8.0")).changed == 0
