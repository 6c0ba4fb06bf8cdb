"""Nodes that take their turn together, by upgradePolicy.groupBy."""
