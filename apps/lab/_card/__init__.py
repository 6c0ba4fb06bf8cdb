"""An emulated PCI card, on which the vendor's own driver and tools run."""
