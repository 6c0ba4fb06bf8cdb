"""The telemetry exporter. It also runs on bare hosts, with Python 3.10 and prometheus-client alone."""
