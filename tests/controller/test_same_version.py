"""A node at the right version is still wrong if its source, signing key or bundle is not the policy's."""

from ansible_collections.ttfleet.tenstorrent.apps.lab import _mirror
from ansible_collections.ttfleet.tenstorrent.apps.lab._sim.machine import KERNEL
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.objects.pods import DEFAULT_NAMESPACE
from support.builders import manifest
from support.controller import Controller

NODE, VERSION = "tt-0001", "2.7.0"


def patched_source(rig, patch):
    path = rig.folder / f"{patch}.tar.gz"
    path.write_bytes(_mirror.archive({"Makefile": "", "dkms.conf": f"PACKAGE_VERSION={VERSION}", "module.c": patch}))
    return {"url": str(path)}


def give_key(rig, certificate):
    metadata, data = {"name": "mok", "namespace": DEFAULT_NAMESPACE}, {"tls.key": "key", "tls.crt": certificate}
    rig.apply({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": data})


def test_a_patched_source_is_loaded_once_and_a_new_key_signs_it_with_no_drain(make_rig):
    rig = make_rig(nodes=1)
    module = rig.lab.folder / "hosts" / NODE / f"lib/modules/{KERNEL}/ttfleet/tenstorrent.ko"
    first = manifest("driver", version=VERSION, source=patched_source(rig, "one"))
    assert rig.plan(first)[NODE]["wave"] == 1
    rig.rollout(first)
    assert (rig.plan(first)[NODE]["wave"], len(rig.happened(NODE, "rmmod"))) == (None, 1)

    controller = Controller(rig)
    give_key(rig, "the first certificate")
    signing = {"secretRef": {"name": "mok"}}
    rig.apply(manifest("driver", version=VERSION, source=patched_source(rig, "two"), signing=signing))
    controller.until(lambda: len(rig.happened(NODE, "rmmod")) == 2, "the second source")
    controller.reaches("driver", {NODE: "Done/Ready"})

    signed = module.read_bytes()
    give_key(rig, "the second certificate")
    controller.until(lambda: module.read_bytes() != signed, "the new signature")
    controller.reaches("driver", {NODE: "Done/Ready"})
    assert (len(rig.happened(NODE, "rmmod")), rig.cordons()[0]) == (2, {NODE: 2})


def test_another_bundle_is_written_once_and_so_is_the_releases_own_after_it(make_rig):
    rig = make_rig(nodes=1, instant=True)
    patched = rig.folder / "patched.fwbundle"
    patched.write_bytes(_mirror.firmware_bundle("19.8.0", ("NEBULA_X1",)))
    controller = Controller(rig)

    for drains, fields in enumerate(({}, {"bundleURL": str(patched)}, {}), start=1):
        rig.apply(manifest("firmware", **fields))
        controller.until(lambda drains=drains: rig.cordons()[0] == {NODE: drains}, f"drain {drains}")
        controller.reaches("firmware", {NODE: "Done/FlashSucceeded"})
        controller.settles()
        assert rig.cordons()[0] == {NODE: drains}


def test_a_playbook_plans_and_writes_another_bundle_once(make_rig):
    rig = make_rig(cluster=False, bare_hosts=1)
    patched = rig.folder / "patched.fwbundle"
    patched.write_bytes(_mirror.firmware_bundle("19.8.0", ("NEBULA_X1",)))
    policy = manifest("firmware", bundleURL=str(patched))
    rig.rollout(manifest("firmware"))
    writes = len(rig.happened("bare-0001", "write-begins"))

    assert rig.plan(policy)["bare-0001"]["wave"] == 1
    rig.rollout(policy)

    assert len(rig.happened("bare-0001", "write-begins")) == 2 * writes
    assert rig.plan(policy)["bare-0001"]["wave"] is None
