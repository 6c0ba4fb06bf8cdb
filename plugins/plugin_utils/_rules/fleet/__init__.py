"""Which nodes there are, which policy has each, and which go together."""
