"""What can be made to go wrong on a simulated host."""

FAULTS = {
    "no-headers": "the running kernel's headers are gone",
    "build-fails": "the driver does not compile",
    "load-fails": "no driver version loads but the one loaded now",
    "load-ignored": "rmmod and insmod exit 0 and do nothing",
    "device-held": "a process outside any pod holds a device",
    "dkms": "DKMS owns the driver",
    "flash-fails": "tt-flash fails before it writes",
    "flash-skips": "tt-flash exits 0 and writes nothing",
    "flash-corrupts": "what tt-flash writes does not read back",
    "reset-fails": "tt-flash's own reset fails after a good write",
    "chip-lost": "one chip does not return from a reset",
    "unreachable": "Ansible cannot connect",
    "slow-build=SECONDS": "the build takes that long",
    "slow-load=SECONDS": "the load takes that long",
    "slow-flash=SECONDS": "the write takes that long",
}
