"""The state machine, and the only place that decides a node's next step."""
