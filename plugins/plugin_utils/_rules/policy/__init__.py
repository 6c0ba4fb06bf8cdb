"""A policy: its fields, their checks and their defaults."""
