"""What the tests do to a guest, and ask of it."""

from ansible_collections.ttfleet.tenstorrent.apps.lab._guest import emulator
from ansible_collections.ttfleet.tenstorrent.apps.lab._guest.guest import Guest

CARDS = ("0000:00:10.0", "0000:00:11.0")


class HandledGuest(Guest):
    @property
    def driver(self):
        return self.sh("cat /sys/module/tenstorrent/version 2>/dev/null || true")

    @property
    def firmware(self):
        return self.sh("cat /sys/class/tenstorrent/*/tt_fw_bundle_ver").split()

    @property
    def boots_from(self):
        """The folder of the copy that modprobe would load."""
        return self.sh("modinfo -n tenstorrent").rpartition("/")[0].split("/", 4)[4]

    @property
    def is_down(self):
        return self._process.poll() is not None

    def power_cycle(self):
        self.sh("sync")
        emulator.tell(self.lab, "stop")  # which flushes the disk
        self.stop()
        self.boot()

    def install_by_hand(self, version):
        module = f"/opt/sources/tenstorrent-{version}/prebuilt/{self.kernel}"
        self.sh(f"install -D {module} /lib/modules/{self.kernel}/extra/tenstorrent.ko; depmod; modprobe tenstorrent")

    def add_newer_kernel(self):
        self.sh(f"mv /opt/newer-kernel /lib/modules/{self.image.kernels[1]}")

    def hold_device(self):
        return self.sh("sleep 3000 </dev/tenstorrent/0 >/dev/null 2>&1 & echo $!")
