"""The lab: a real control plane on loopback, and simulated hosts."""
