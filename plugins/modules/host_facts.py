#!/usr/bin/python
from __future__ import annotations

DOCUMENTATION = r"""
module: host_facts
short_description: Read a host's Tenstorrent devices, driver and firmware
description:
  - Reads sysfs, procfs and ttfleet's own records. It opens no device, so it is safe beside any workload.
  - Only chips on the PCI bus are seen. Of an n300's second chip it gives what tt-smi last said.
options:
  programs:
    description: Also try the compiler, make, tt-smi and tt-flash, on a host that has a device.
    type: bool
    default: false
  tt_flash:
    description: The flasher that O(programs) tries.
    type: str
    default: tt-flash
  certificate:
    description: The path of a signing certificate on the host, to identify.
    type: str
  remember:
    description: Keep a record of the chips on the host, so that one that leaves the bus is missed. It is no change.
    type: bool
    default: false
author: The ttfleet developers
extends_documentation_fragment:
  - ttfleet.tenstorrent._host
"""

EXAMPLES = r"""
- name: Read the host
  ttfleet.tenstorrent.host_facts:

- name: Show the loaded driver
  ansible.builtin.debug:
    var: ansible_facts.ttfleet.driver.loaded
"""

RETURN = r"""
ansible_facts:
  description: Under the key C(ttfleet).
  returned: success
  type: dict
  contains:
    hostname: {description: The kernel's host name., type: str}
    kernel: {description: The running kernel's release., type: str}
    headers: {description: Whether that kernel's headers are installed., type: bool}
    unsupported: {description: Why no driver can be installed here. Usually empty., type: str}
    boot_id: {description: Changes with each boot., type: str}
    kubelet: {description: Whether the host runs a kubelet., type: bool}
    busy: {description: Whether a driver swap or a flash or a repair is under way., type: bool}
    driver:
      description:
        - The C(loaded) version, the one C(installed) for the next boot, and the C(cached) builds.
        - Whether that copy is C(ours) and C(signed), and the devices that an unfinished swap left C(unbound).
        - In C(loaded_source) and C(installed_source) the SHA-256 of the archive behind each, or empty if unknown,
          and in C(custom_source) whether that was named in place of the release's.
        - In C(certificate) the SHA-256 fingerprint of the one that signed the installed module.
        - In C(failed_version) the version of the last swap, if that failed.
        - In C(ban) the setting that would keep the next boot from loading it. Usually empty.
        - In C(own_copy), whether any module of ttfleet's is installed for the running kernel.
        - The module's C(use_count), the C(parameters) that ttfleet set, and the C(newer_kernels) with their driver.
        - In C(dkms) the paths that show that DKMS owns it, and in C(package) the package behind that.
      type: dict
    devices:
      description:
        - The cards that are ttfleet's. Each has C(address), C(architecture), C(board), C(firmware),
          C(remote_firmware), C(serial) and C(asic_id), or null.
        - C(number) is N in C(/dev/tenstorrent/N), or null if no driver is bound.
        - Only a chip whose readings cannot be true has C(blank), which is V(all ones) or V(zeros).
      type: list
      elements: dict
    other_cards:
      description: The cards that are left alone, each with C(address), C(architecture), C(board) and C(reason).
      type: list
      elements: dict
    stalled:
      description: The addresses of the chips that are blank, or whose heartbeat stands still.
      type: list
      elements: str
    known:
      description: In C(addresses) the most chips that the host has had, and in C(readable) those that showed readings.
      type: dict
    links:
      description: The PCIe links that are down, narrow or slow, each with C(address), C(sign) and C(detail).
      type: list
      elements: dict
    repair:
      description: The last repair, or null. It has the actions that were C(tried), and C(notes) on those that failed.
      type: dict
    maintenance:
      description: In C(done) the last ids of a MaintenancePolicy that the host has done.
      type: dict
    reboot_required: {description: Whether the host asks for a reboot., type: bool}
    slurm:
      description: Null unless it is a node of Slurm. Its C(name), C(state), C(reason) and C(jobs), or an C(error).
      type: dict
    hugepages: {description: Why the pages that the host is set up for cannot be used. Usually empty., type: str}
    broker: {description: Whether tt-device-mcp's broker is installed and may reboot the host., type: bool}
    holders:
      description: The processes with a device open, each with C(pid), C(command), C(pod) and C(pod_uid).
      type: list
      elements: dict
    bundle:
      description:
        - The bundle that ttfleet last wrote, or null.
        - Its C(readback) version and C(sha256), and in C(custom) whether it was named in place of the release's.
      type: dict
    flash:
      description:
        - The last flash by ttfleet, or null.
        - Its C(state) is V(running), V(verified), V(refused), V(unverified), V(damaged) or V(interrupted).
      type: dict
    stopped_services:
      description: What M(ttfleet.tenstorrent.services) has stopped and not yet started again.
      type: list
      elements: str
    tt_smi: {description: The version of tt-smi that ttfleet installed. Empty if none., type: str}
certificate:
  description: The SHA-256 fingerprint of O(certificate).
  returned: if that file exists
  type: str
programs:
  description: What is wrong with the host's programs.
  returned: with O(programs), if the host has a device
  type: dict
  contains:
    lacking: {description: Each package that a build needs and the host lacks. It says what for., type: dict}
    broken: {description: Each of tt-smi and tt-flash that does not run. It says why., type: dict}
"""

from dataclasses import asdict

from ..module_utils import _module
from ..module_utils._host import certificates, known_chips, programs
from ..module_utils._host.devices import read_devices

_OPTIONS = {
    "programs": {"type": "bool", "default": False},
    "tt_flash": {"type": "str", "default": "tt-flash"},
    "certificate": {"type": "str"},
    "remember": {"type": "bool", "default": False},
}


def look(task: _module.Task) -> dict[str, object]:
    result: dict[str, object] = {"changed": False}
    if task.params["remember"] and not task.check_mode:
        known_chips.remember(task.host)
    if task.params["programs"] and read_devices(task.host):
        result["programs"] = asdict(programs.examine(task.host, task.params["tt_flash"]))
    if (path := task.params["certificate"]) and task.host.is_file(path):
        result["certificate"] = certificates.identity(task.host.path(path).read_bytes())
    return result


def main() -> None:
    _module.run(_OPTIONS, look)


if __name__ == "__main__":
    main()
