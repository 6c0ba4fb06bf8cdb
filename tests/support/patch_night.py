"""One night's work for a mixed fleet: a driver, firmware, a patch and a reboot."""

from .builders import manifest
from .lab import NEW

BOTH, SLURM, PLAIN = "tt-0001", "bare-0001", "bare-0002"
KERNEL = "6.11.0-9-generic"


def policies(parallel):
    rules = {"upgrade": {"maxParallel": parallel}, "drain": {"timeoutSeconds": 20, "waitForCompletion": {}}}
    command = ["apt-get", "install", f"linux-image-{KERNEL}", f"linux-headers-{KERNEL}", "-{{ 7 * 7 }}$(id)"]
    patch = manifest("maintenance", command=command, reboot="IfRequired", allNodes=True, **rules)
    rules["drain"] = {"timeoutSeconds": 20}
    return manifest("driver", **rules), manifest("firmware", **rules), patch


def assert_done_once(rig, slurm, jobs):
    for machine in rig.lab.machines():
        name, reboots = (
            machine.name,
            [one for one in rig.happened(machine.name, "systemctl") if "reboot" in one["args"]],
        )
        (patch,) = rig.happened(name, "apt-get")
        assert (patch["args"][-1], machine.kernel, len(reboots)) == ("-{{ 7 * 7 }}$(id)", KERNEL, 1), name
        assert rig.versions(name) == (NEW if machine.chips else (None,))
        assert not any(one["holders"] for one in rig.happened(name, "rmmod", "write-begins", "reset", "apt-get"))
    for name, job in jobs.items():
        assert (slurm.has_finished(job), slurm.told(name), slurm.node(name)) == (True, ["DRAIN", "RESUME"], "open")
    nodes = rig.kubectl("get", "nodes", "-o", "jsonpath={..metadata.name}").split()
    assert (rig.cordons()[0], any(map(rig.is_cordoned, nodes)), rig.slots()) == (dict.fromkeys(nodes, 1), False, {})
