"""The Jobs by which the controller works on a node: their orders, manifests and outcomes."""
