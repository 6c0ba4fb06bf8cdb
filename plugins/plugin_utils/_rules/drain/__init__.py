"""Emptying a node: which pods must leave, and the steps that evict them."""
