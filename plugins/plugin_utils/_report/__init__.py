"""A rollout as one HTML page."""
