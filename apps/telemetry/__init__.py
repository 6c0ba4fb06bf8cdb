"""The telemetry exporter in a pod, and the optional collector that opens the devices."""
