"""Driver sources, firmware bundles and tools, from the vendor or from a mirror."""
