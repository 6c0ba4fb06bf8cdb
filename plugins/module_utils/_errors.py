"""Errors whose message is written for the user. Entry points show them without a traceback."""

from __future__ import annotations


class FleetError(Exception):
    """Something went wrong that the user can act on."""


class InputError(FleetError):
    """A policy, an option or a download is wrong."""


class HostError(FleetError):
    """Work on a host failed. `reason` overrides the node's default failure reason."""

    def __init__(self, message: str, *, reason: str = "", changed: bool = False) -> None:
        super().__init__(message)
        self.reason = reason
        self.changed = changed


class ArtifactNeededError(HostError):
    """The host lacks a source or a bundle, and none was sent."""

    def __init__(self, message: str) -> None:
        super().__init__(message)
        self.artifact_needed = True
