"""The fabric agent: a host's topology over the vendor's gRPC interface, and in its NodeTopology."""
