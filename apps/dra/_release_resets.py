"""Resets a device whose claim has been released, so that the next workload finds it clean."""

from __future__ import annotations

import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from ...plugins.module_utils._errors import HostError
from ...plugins.module_utils._host import flash_record, resets
from ...plugins.module_utils._host.devices import BIND_SECONDS, read_devices, running_firmware
from ...plugins.module_utils._host.firmware_checks import is_galaxy
from ...plugins.module_utils._host.holders import PIDS, use_count
from ...plugins.module_utils._host.system import wait_until
from .._service import Service
from ._allocator import Allocator

_RETRY_SECONDS = 600  # a reset that is repeated at a sick chip can take more of them
_PATIENCE_SECONDS = 30  # the kubelet gives a call 45
_RESET = "import sys, tt_umd; sys.exit(not tt_umd.WarmReset.warm_reset(list(map(int, sys.argv[1:]))))"


class ReleaseResets:
    def __init__(self, service: Service, allocator: Allocator) -> None:
        self._service, self._host, self._allocator = service, service.host, allocator
        self._lock = threading.RLock()
        self._not_before = 0.0

    @contextmanager
    def held_off(self) -> Iterator[None]:
        """Keep resets from running. The wait ends, or a hung reset would use up the threads that answer the kubelet."""
        if not self._lock.acquire(timeout=_PATIENCE_SECONDS):
            raise HostError("a released device of this node is still being reset")
        try:
            yield
        finally:
            self._lock.release()

    def finish(self) -> None:
        """Wait for a reset that is under way, and begin no other. It would end with the container."""
        self._lock.acquire()

    def catch_up(self) -> None:
        """Reset what is owed one and is free. The rest stays owed, until the chips that are cabled to it are free."""
        with self._service.surviving("reset"), self.held_off():
            addresses = self._allocator.to_reset()
            if not addresses or self._host.busy or time.monotonic() < self._not_before:
                return
            with self._host.device_lock(0) as lock:
                if numbers := self._resettable(addresses):
                    self._reset(addresses, numbers, lock)

    def _resettable(self, addresses: list[str]) -> list[int]:
        """The devices' numbers; empty unless it is safe now. A sick chip is left to a repair."""
        host, flash = self._host, flash_record.load(self._host, writer_may_live=False)
        devices = read_devices(host)
        if is_galaxy(devices):
            raise HostError("a Galaxy is reset only as a whole, so no device is reset when its claim is released")
        own = [device for device in devices if device.address in addresses]
        numbers = [device.number for device in own if device.number is not None and not device.blank]
        if len(numbers) < len(addresses) or (flash and flash.needs_rewrite):
            return []
        # Drivers before 2.5.0 list no holders, so there any user may be one of these chips'.
        listings = [host.read(f"{PIDS}/{number}/pids") for number in numbers]
        return [] if any(listings) or (None in listings and use_count(host)) else numbers

    def _reset(self, addresses: list[str], numbers: list[int], lock: int) -> None:
        """Reset through UMD, in a process of its own that keeps the lock. A timeout would cut the reset short."""
        host = self._host
        with resets.announced(host):
            readable = list(filter(running_firmware(host).get, addresses))
            command = [sys.executable, "-P", "-c", _RESET, *map(str, numbers)]
            done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, pass_fds=[lock])
            is_back = not done.returncode and wait_until(
                lambda: all(map(running_firmware(host).get, readable)), BIND_SECONDS
            )
        still = set(self._allocator.unclean).difference(addresses)
        self._allocator.unclean = still if is_back else {*still, *addresses}
        if not is_back:
            self._not_before = time.monotonic() + _RETRY_SECONDS
            said = (done.stderr or done.stdout).decode(errors="replace").strip().rpartition("\n")[2]
            raise HostError(f"the reset of {', '.join(addresses)} failed: {said[:300] or 'they did not come back'}")
        self._allocator.note_reset(addresses)
        self._service.log("info", "reset the devices that were released", addresses=addresses)
