"""The guest: a real Debian under QEMU, with emulated cards."""
