"""Kubernetes objects, as the plain values that the rules read."""
