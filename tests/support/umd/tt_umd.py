"""Stands in front of the vendor's tt_umd, with simulated chips. The types and the descriptor's parser stay real.

The folder $UMD_CHIPS has descriptor.yaml. With the file `hang` a discovery does not end, and `opened` logs each one.
`resets` logs the device numbers of each reset, which fails with the file `reset-fails`.
"""

import importlib
import os
import sys
import time
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import create_autospec

sys.path.remove(str(Path(__file__).parent))
del sys.modules[__name__]
real = importlib.import_module(__name__)

FOLDER = Path(os.environ["UMD_CHIPS"])


def _device(descriptor, chip):
    firmware, device = create_autospec(real.FirmwareInfoProvider), create_autospec(real.TTDevice)
    for name in (name for name in dir(real.FirmwareInfoProvider) if name.startswith("get_")):
        getattr(firmware, name).return_value = None
    core = real.CoreCoord(0, 8, real.CoreType.ETH, real.CoordSystem.LOGICAL)
    firmware.get_eth_link_status_per_core.return_value = [(core, True)]
    firmware.get_dram_training_status.return_value = [real.DramTrainingStatus.SUCCESS, real.DramTrainingStatus.FAIL]
    firmware.get_vcore.return_value, firmware.get_dram_speed.return_value = 800, 0xFFFFFFFF
    if chip == 1:
        firmware.get_dram_training_status.side_effect = RuntimeError("the chip has gone")
    device.get_firmware_info_provider.return_value = firmware
    device.get_soc_descriptor.return_value = SimpleNamespace(translate_coord_to=lambda core, _: core)
    device.is_remote.return_value = descriptor.is_chip_remote(chip)
    return device


def _discover(_):
    with (FOLDER / "opened").open("a") as log:
        print(os.getpid(), file=log)
    while (FOLDER / "hang").exists():
        time.sleep(0.05)
    descriptor = real.ClusterDescriptor.create_from_yaml_content((FOLDER / "descriptor.yaml").read_text())
    return descriptor, {chip: _device(descriptor, chip) for chip in descriptor.get_all_chips()}


def _reset(numbers):
    with (FOLDER / "resets").open("a") as log:
        print(*numbers, sep=",", file=log)
    return not (FOLDER / "reset-fails").exists()


real.WarmReset = create_autospec(real.WarmReset)
real.WarmReset.warm_reset.side_effect = _reset
real.TopologyDiscovery = SimpleNamespace(discover=_discover)
