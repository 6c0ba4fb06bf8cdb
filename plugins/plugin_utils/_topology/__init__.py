"""Topology on the control node and in pods: descriptors, the mesh that hosts form, and its labels."""
