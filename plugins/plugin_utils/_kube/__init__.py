"""The Kubernetes API. Objects stay plain JSON; the kubernetes package brings only credentials and transport."""
