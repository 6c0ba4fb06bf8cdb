"""Wires up the ranks of a job: an OpenPMIx server for each, and the webhook that tells their pods of it."""
