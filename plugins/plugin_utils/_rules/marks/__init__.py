"""The labels and annotations that ttfleet writes on a node."""
